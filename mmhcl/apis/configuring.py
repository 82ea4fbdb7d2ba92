"""From a user's config and images to the config of a whole run."""

import copy
import math
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mmengine import Config
from mmengine.registry import HOOKS, MODELS

from mmhcl.engine.backends import are_local, inherited_backends
from mmhcl.engine.launch import dist_settings
from mmhcl.errors import InputError, building
from mmhcl.hooks.pictures import PICTURES
from mmhcl.images.finding import UnreadableImage, find_images
from mmhcl.io.wording import cause
from mmhcl.recipes import POLY, RECIPES
from mmhcl.seg.configs.classes import class_info
from mmhcl.seg.configs.files import read_config_file
from mmhcl.seg.configs.mirroring import training_mirror
from mmhcl.seg.configs.reading import (
    image_pipeline,
    import_custom_modules,
    train_pipeline,
    training_crop,
    training_scales,
)
from mmhcl.seg.data.reader import ImageReader
from mmhcl.seg.models.freezing import frozen_in_training
from mmhcl.teaching.evidence.framing import WHOLE_SCALES

from .source import Source

DEFAULT_CROP = (512, 512)
DEFAULT_SCALES = (0.8, 1.5)  # around the scale that the model is tested at
SCALE_LIMITS = (0.75, 1.6)  # a short run can't rehearse a wider range
BATCH_PIXELS = 100_000  # small crops come in larger batches, up to 8
SMALL_FOLDER = 100  # batches' worth of pixels; a larger folder gets a longer run in proportion
MAX_STRETCH = 10  # but at most this many times the recipe's length


def load_recipe(method: str | os.PathLike) -> dict[str, Any]:
    """A built-in recipe, or one from a config file. See :mod:`mmhcl.recipes`."""
    if method in RECIPES:
        return copy.deepcopy(RECIPES[str(method)])
    if not Path(method).is_file():
        raise InputError(
            f'Unknown method {str(method)!r}. Choose from {", ".join(RECIPES)}, '
            'or give the path of a recipe file.'
        )
    try:
        cfg = read_config_file(method)
    except Exception as error:  # a config is a program
        raise InputError(f'Cannot read the recipe {method}: {cause(error)}') from error
    if 'method' not in cfg:
        raise InputError(f'The recipe {method} has no method = dict(type=...).')
    import_custom_modules(cfg, Path(method))
    return {**copy.deepcopy(RECIPES['hcl']), 'custom_hooks': [], **cfg.to_dict()}


def configure_run(
    model: Source,
    dataset: Mapping[str, Any],
    recipe: Mapping[str, Any],
    iters: int | None,
    seed: int,
) -> Config:
    """Choose the crop, batch and schedule. ``dataset`` holds ``images`` and any masks."""
    source, pipeline = model.cfg, image_pipeline(model.cfg)
    count, shape = _survey(dataset['images'], pipeline, dataset.get('tiles'))
    crop = _choose_crop(source, shape)
    scales = tuple(np.clip(training_scales(source) or DEFAULT_SCALES, *SCALE_LIMITS).tolist())
    hooks = [dict(hook) for hook in recipe['custom_hooks']]
    for hook in hooks:
        kind = HOOKS.get(hook['type']) if isinstance(hook['type'], str) else hook['type']
        if getattr(kind, 'takes_source_view', False):
            known = scales if training_scales(source) else (1.0, 1.0)
            hook.setdefault('view', dict(crop_size=crop, scale_range=known))
    batch = int(np.clip(round(BATCH_PIXELS / math.prod(crop)), 4, 8))
    if math.prod(crop) > 1024 * 768:
        batch = 2
    if iters is None:
        batches = count * math.prod(shape) / (batch * math.prod(crop))
        iters = round(recipe['iters'] * float(np.clip(batches / SMALL_FOLDER, 1, MAX_STRETCH)))
    if recipe.get('whole_images') and (whole := _whole_view(source, shape, crop, batch)):
        (crop, batch), scales = whole, WHOLE_SCALES
    optimizer = dict(recipe['optimizer'])
    if optimizer.get('lr') is None:
        optimizer['lr'] = _choose_learning_rate(model)

    backends = inherited_backends(source)  # a tracker gets no user's image unasked
    imports = [name for name in (*_imports(source), *_imports(recipe)) if name in sys.modules]
    settings = dict(
        default_scope=source.default_scope,
        custom_imports=dict(imports=list(dict.fromkeys(['mmhcl', *imports]))),
        model=dict(
            type='AdaptiveSegmentor',
            segmentor=source.model,
            source_checkpoint=str(model.checkpoint),
            method=recipe['method'],
            view=dict(
                crop_size=crop, scale_range=scales, **training_mirror(train_pipeline(source))
            ),
        ),
        train_dataloader=dict(
            batch_size=max(math.ceil(batch / int(os.environ.get('WORLD_SIZE', 1))), 2),
            num_workers=0,
            dataset=dict(
                type='TargetImages',
                **dataset,
                pipeline=pipeline,
                metainfo=class_info(source, model.meta),
            ),
        ),
        train_cfg=dict(type='AdaptLoop', max_iters=iters, history_amp=True),
        optim_wrapper=dict(type='OptimWrapper', optimizer=optimizer),
        param_scheduler=recipe.get('param_scheduler', [POLY]),
        custom_hooks=hooks,
        default_hooks=dict(
            logger=dict(type='LoggerHook', interval=20, log_metric_by_epoch=False),
            checkpoint=dict(type='AtomicCheckpointHook', interval=100),
            pictures=dict(
                type='LivePicturesHook', num_windows=PICTURES if are_local(backends) else 0
            ),
            report=dict(type='ReportHook'),
            export=dict(type='ExportHook'),
        ),
        log_processor=dict(by_epoch=False),
        # With a name, it would be shared with an earlier run, and write to that one's folder.
        visualizer=dict(type='Visualizer', vis_backends=backends),
        randomness=dict(seed=seed),
    )
    if frozen := frozen_in_training(source):
        settings['model']['frozen'] = frozen
    if dist_cfg := dist_settings(source):
        settings['env_cfg'] = dict(dist_cfg=dist_cfg)
    if imports:  # so that the run's config finds the user's modules from wherever it lies
        folders = [*source.get('import_folders', []), *recipe.get('import_folders', [])]
        settings['import_folders'] = list(dict.fromkeys(folders))
    return Config(copy.deepcopy(settings))


def crop_size(cfg: Config) -> tuple[int, ...]:
    """The crop of a run's config, before any limits."""
    with building('model.view'):
        return MODELS.build({'type': 'RandomCropView', **cfg.model.view}).crop_size


def describe(cfg: Config) -> str:
    """What was chosen, in a sentence."""
    view, optimizer = cfg.model.view, cfg.optim_wrapper.optimizer
    if not cfg.train_cfg.max_iters:
        return 'Nothing is trained.'
    return (
        f'Chose {cfg.train_cfg.max_iters} iterations, batch {cfg.train_dataloader.batch_size}, '
        f'crop {view.crop_size[0]}x{view.crop_size[1]}, scale {view.scale_range[0]} to '
        f"{view.scale_range[1]} times the test pipeline's, and {optimizer.type} at "
        f'{optimizer.lr:.2g}.'
    )


def _survey(images: str, pipeline: list[dict], tiles: bool | None) -> tuple[int, tuple[int, ...]]:
    """The number of images, and the typical size that the model sees them at."""
    files, reader = find_images(images), ImageReader(pipeline, tiles=tiles)
    shapes = []
    for index in np.random.default_rng(0).permutation(len(files)):
        try:
            image = reader.read(files[index])
        except UnreadableImage:  # the dataset names it
            continue
        shapes.append(image.pixels.shape[:2])
        if image.is_tile or len(shapes) == 15:
            break
    return len(files), sorted(shapes or [DEFAULT_CROP], key=math.prod)[len(shapes) // 2]


def _choose_crop(source: Config, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The source's own crop, shrunk where it would be mostly padding."""
    test_cfg = source.model.get('test_cfg') or {}
    if test_cfg.get('mode') == 'slide':  # such a model may take no other size
        return tuple(test_cfg['crop_size'])
    crop = training_crop(source) or DEFAULT_CROP
    return tuple(min(a, max(math.ceil(b / 32) * 32, 64)) for a, b in zip(crop, shape, strict=True))


def _whole_view(
    source: Config, shape: tuple[int, ...], crop: tuple[int, ...], batch: int
) -> tuple[tuple[int, ...], int] | None:
    """The size and number of whole images, if two cost no more than the batch of crops.

    A model that is tested on whole images leans on their layout, which crops would train away.
    """
    preprocessor = source.model.get('data_preprocessor') or {}
    is_padded = any((preprocessor.get('test_cfg') or {}).values())
    slides = (source.model.get('test_cfg') or {}).get('mode') == 'slide'
    count = batch * math.prod(crop) // math.prod(shape)
    if slides or is_padded or count < 2 or np.less(shape, crop).any():
        return None
    return shape, count


def _choose_learning_rate(model: Source) -> float:
    """Adam moves each weight by about its rate, so the rate follows the weights' size."""
    rate = 0.0025 * model.weight_size
    trained_with = (model.cfg.get('optim_wrapper') or {}).get('optimizer') or {}
    if 'Adam' in str(trained_with.get('type')) and trained_with.get('lr'):
        rate = min(rate, trained_with['lr'])
    return float(f'{rate:.2g}')


def _imports(cfg: Any) -> list[str]:
    imports = (cfg.get('custom_imports') or {}).get('imports') or []
    return [imports] if isinstance(imports, str) else list(imports)
