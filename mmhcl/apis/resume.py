"""A run resumes under its stored config. What the user gives is merged in, and must change nothing.

Nothing is planned again, so a run outlives changes to its recipe and to the planning.
"""

import copy
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
from mmengine import Config
from mmengine.dist import get_world_size

from mmhcl.errors import InputError
from mmhcl.hooks.checkpoint import last_saved_run
from mmhcl.io.config_text import config_text
from mmhcl.recipes import RECIPES
from mmhcl.seg.configs.reading import image_pipeline

from .run_folder import RunFolder

# These may change: files move (their content is checked), and so do machines.
MOVABLE = {'source_checkpoint', 'images', 'ignore_mask', 'cache_dir'}
MOVABLE |= {'batch_size', 'num_workers', 'pin_memory', 'loss_scale', 'compile', 'history_amp'}
MOVABLE_LABELS = ('.labelled.labels', '.labelled.label_map', '.labelled.config')
RUNTIME = ('default_hooks', 'log_', 'visualizer', 'env_cfg', 'model_wrapper', 'optim_wrapper.type')


def recipe_record(method: str | os.PathLike, recipe: Mapping[str, Any]) -> str | dict:
    """What a run remembers of ``--method``: a built-in recipe's name, or a file's settings."""
    if method in RECIPES:
        return str(method)
    return {key: recipe[key] for key in RECIPES['default'] if key in recipe}


def resumed_config(folder: RunFolder, source: Config, dataset: Mapping, recipe: Any) -> Config:
    """The stored config, with the inputs and the :func:`recipe_record` that are given now."""
    cfg = folder.read_config()
    cfg.model.segmentor = copy.deepcopy(source.model)
    cfg.train_dataloader.dataset.update(dataset, pipeline=image_pipeline(source))
    cfg.optim_wrapper.type = 'OptimWrapper'  # precision follows the present machine
    cfg.optim_wrapper.pop('loss_scale', None)
    with suppress(Exception):  # the launch tells of a missing or damaged checkpoint
        saved = torch.load(str(last_saved_run(folder.work_dir)), 'meta', weights_only=True)
        total = saved['mmhcl']['hooks']['run']['identity']['total batch size']
        cfg.train_dataloader.batch_size = max(total // get_world_size(), 1)

    if 'recipe' in cfg:
        cfg.recipe = recipe
    # Runs of release 1f1b9e9 don't name their recipe, so it is told by what it set.
    elif isinstance(recipe, dict):
        olds = [*cfg.custom_hooks, *recipe['custom_hooks'][len(cfg.custom_hooks) :]]
        cfg.custom_hooks = [{**a, **b} for a, b in zip(olds, recipe['custom_hooks'], strict=False)]
        cfg.model.method = recipe['method']
        given = {key: value for key, value in recipe['optimizer'].items() if value is not None}
        cfg.optim_wrapper.optimizer.update(given)
    elif recipe == 'default':
        cfg.model.method.type = 'TaughtHCL'
    else:
        cfg.model.method.type = RECIPES[recipe]['method']['type']
        if not RECIPES[recipe]['iters']:  # source and adabn differ in their hooks alone
            cfg.custom_hooks = copy.deepcopy(RECIPES[recipe]['custom_hooks'])
    return cfg


def check_same_run(folder: RunFolder, cfg: Config) -> None:
    """Stop, and name the difference, if ``cfg`` isn't the run in ``folder``."""
    before, now = (dict(_leaves(one.to_dict())) for one in (folder.read_config(), cfg))
    for key in {**before, **now}:
        is_free = key.startswith(RUNTIME) or key.split('.')[-1] in MOVABLE
        is_free |= key.endswith(MOVABLE_LABELS)
        if before.get(key) != now.get(key) and not is_free:
            raise InputError(
                f'Cannot resume the run in {folder.path}: its {key} was '
                f'{before.get(key, "unset")}, not {now.get(key, "unset")}. '
                'Give the same model, images and options, or --overwrite.'
            )


def _leaves(value: Any, key: str = '') -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping | list | tuple) and value:
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, f'{key}.{name}'.lstrip('.'))
    else:
        yield key, config_text(dict(value=value)).removeprefix('value = ').strip()
