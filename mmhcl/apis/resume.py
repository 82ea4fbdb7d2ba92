"""A run resumes under its stored config. What the user gives is merged in, and must change nothing.

Nothing is planned again, so a run outlives changes to its recipe and to the planning.
"""

import copy
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from mmengine import Config
from mmengine.dist import get_world_size

from mmhcl.engine.run_config import RETIRED_RECIPES
from mmhcl.errors import InputError
from mmhcl.hooks.checkpoint import last_saved_run
from mmhcl.io.checkpoint import file_sha256
from mmhcl.io.paths import PathLike, user_path
from mmhcl.io.settings import find_change, flatten
from mmhcl.io.wording import say
from mmhcl.recipes import RECIPES
from mmhcl.seg.configs.reading import image_pipeline

from .arguments import AdaptOptions
from .run_folder import RunFolder
from .source import Source


def current_method(asked: AdaptOptions, folder: RunFolder) -> PathLike:
    """A recipe's name or file. A retired name serves only to resume its run."""
    if (successor := RETIRED_RECIPES.get(str(method := asked.method))) is None:
        return method if method in RECIPES else user_path(method)
    if not (asked.resume and folder.config.exists()):
        raise InputError(f'--method {method} is retired, since it can do harm. Use {successor}.')
    say(f'{method} is retired. A run of it that has no labels yet starts again as {successor}.')
    return successor


def recipe_record(method: str | os.PathLike, recipe: Mapping[str, Any]) -> str | dict:
    """What a run remembers of ``--method``: a built-in recipe's name, or a file's settings."""
    if method in RECIPES:
        return str(method)
    return {key: recipe[key] for key in RECIPES['default'] if key in recipe}


def resumed_config(folder: RunFolder, source: Source, dataset: Mapping, recipe: Any) -> Config:
    """The stored config, with the inputs and the :func:`recipe_record` that are given now."""
    cfg = folder.read_config()
    cfg.model.segmentor = copy.deepcopy(source.cfg.model)
    cfg.model.source_checkpoint = str(source.checkpoint)
    cfg.train_dataloader.dataset.update(dataset, pipeline=image_pipeline(source.cfg))
    cfg.optim_wrapper.type = 'OptimWrapper'  # precision follows the present machine
    cfg.optim_wrapper.pop('loss_scale', None)
    with suppress(Exception):  # the launch tells of a missing or damaged checkpoint
        saved = torch.load(str(last_saved_run(folder.work_dir)), 'meta', weights_only=True)
        total = saved['mmhcl']['hooks']['run']['identity']['total batch size']
        cfg.train_dataloader.batch_size = max(total // get_world_size(), 1)

    if 'recipe' in cfg:  # the first release's runs don't name theirs
        cfg.recipe = recipe
    return cfg


def check_same_run(folder: RunFolder, cfg: Config) -> None:
    """Stop, and name the difference, if ``cfg`` isn't the run in ``folder``."""
    if change := find_change(*(flatten(one.to_dict()) for one in (folder.read_config(), cfg))):
        raise InputError(
            f'Cannot resume the run in {folder.path}: {change}. '
            'Give the same model, images and options, or --overwrite.'
        )


def check_same_inputs(folder: RunFolder, checkpoint: PathLike, fingerprint: str) -> None:
    """Stop unless the finished run in ``folder`` had this checkpoint and these images."""
    record = folder.read_record()
    if record['source_sha256'] != file_sha256(checkpoint):
        raise InputError(f'The run in {folder.path} had another source checkpoint.')
    if record['images_fingerprint'] != fingerprint:
        raise InputError(f'The run in {folder.path} had other images.')
