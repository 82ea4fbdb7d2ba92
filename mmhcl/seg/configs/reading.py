"""What a user's MMSegmentation config says, found without touching the data that it names."""

import copy
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from mmengine import Config
from mmengine.utils import import_modules_from_strings

from mmhcl.errors import InputError
from mmhcl.io.paths import user_path
from mmhcl.io.wording import cause, tell
from mmhcl.seg.configs.dataloaders import dataloader_pipeline
from mmhcl.seg.configs.files import read_config_file
from mmhcl.seg.configs.overrides import check_options
from mmhcl.seg.configs.packages import require_packages, type_names
from mmhcl.seg.configs.pipelines import for_images_only, with_look_up, without_augmentation
from mmhcl.seg.configs.spelling import with_tuples, with_type_names
from mmhcl.seg.configs.steps import type_name

_STACK = ('mmseg', 'mmcv', 'mmengine', 'torch')
# The settings whose classes mmhcl builds.
_BUILT = ('model', 'data_preprocessor', '_dataloader', '_pipeline')
_STOCK_SEGMENTORS = ('EncoderDecoder', 'CascadeEncoderDecoder')
NO_NORMALISATION = (
    'has no data_preprocessor, so the normalisation of its images is unknown. Give the model '
    "data_preprocessor=dict(type='SegDataPreProcessor', mean=..., std=..., bgr_to_rgb=...). "
    'In MMSegmentation 0.x, these were in img_norm_cfg.'
)


def load_config(path: str | os.PathLike, cfg_options: Mapping | None = None) -> Config:
    """Read a config, apply ``cfg_options``, and import its ``custom_imports``."""
    path = user_path(path)
    if not os.path.isfile(path):
        fault = 'is a folder, not a file' if os.path.isdir(path) else 'does not exist'
        raise InputError(f'The config {path} {fault}.')
    if path.suffix not in ('.py', '.json', '.yaml', '.yml'):
        raise InputError(
            f'The config {path} is not a .py, .json or .yaml file. '
            'The config comes first, then the checkpoint.'
        )
    try:
        cfg = _read(path)
    except Exception as error:  # a config is a program
        raise InputError(f'Cannot read the config {path}: {cause(error)}') from error
    try:
        cfg.merge_from_dict(dict(cfg_options or {}))
    except Exception as error:
        raise InputError(f'Cannot apply {cfg_options} to {path}: {cause(error)}') from error

    if not isinstance(cfg.get('model'), dict) or 'type' not in cfg.model:
        raise InputError(f'The config {path} has no model = dict(type=...).')
    for pipeline in [*_test_pipelines(cfg), train_pipeline(cfg)]:
        if not isinstance(pipeline, list | tuple) or not all(
            isinstance(step, Mapping) for step in pipeline
        ):
            raise InputError(f'In the config {path}, {pipeline} is not a list of dict(type=...).')
    check_options(cfg, cfg_options or {})
    require_packages(cfg.model)
    import_custom_modules(cfg, path)
    cfg.default_scope = cfg.get('default_scope') or 'mmseg'
    for key in [key for key in cfg if str(key).endswith(_BUILT)]:
        cfg[key] = with_tuples(cfg[key])
    if cfg.model.get('data_preprocessor') is None and cfg.get('data_preprocessor') is not None:
        cfg.model.data_preprocessor = copy.deepcopy(cfg.data_preprocessor)
    _refuse_0x(cfg, path)
    return cfg


def image_pipeline(cfg: Config) -> list[dict]:
    """The test-time image transforms, with nothing that reads labels or packs."""
    for pipeline in _test_pipelines(cfg):
        if pipeline:
            return with_look_up(for_images_only(pipeline), cfg)
    if pipeline := train_pipeline(cfg):
        steps = for_images_only(without_augmentation(pipeline))
        names = ', '.join(map(type_name, steps))
        tell(f'The config has no test pipeline; from its training pipeline, images get {names}.')
        return with_look_up(steps, cfg)
    bands = len((cfg.model.get('data_preprocessor') or {}).get('mean') or ())
    if bands == 1:  # one mean may serve all bands, as it must on the onedl forks
        bands = (cfg.model.get('backbone') or {}).get('in_channels', 1)
    takes_a_picture = bands in (0, 1, 3)
    return [dict(type='LoadImageFromFile' if takes_a_picture else 'LoadRasterBandsFromFile')]


def training_crop(cfg: Config) -> tuple[int, int] | None:
    """The (h, w) that the model was trained on, if the config tells."""
    sizes = [step.get('crop_size') for step in train_pipeline(cfg)]
    sizes.append((cfg.model.get('data_preprocessor') or {}).get('size'))
    sizes += [cfg.get('crop_size'), (cfg.model.get('test_cfg') or {}).get('crop_size')]
    for size in filter(None, sizes):
        height, width = (size, size) if isinstance(size, int) else size[-2:]
        return int(height), int(width)
    return None


def training_scales(cfg: Config) -> tuple[float, float] | None:
    """The least and greatest factor by which training rescaled the images, if the config tells."""
    for step in train_pipeline(cfg):
        if step.get('ratio_range'):
            return float(step['ratio_range'][0]), float(step['ratio_range'][1])
    return None


def import_custom_modules(cfg: Config, path: Path) -> None:
    if not cfg.get('custom_imports'):
        return
    cfg.import_folders = _search_beside(path, cfg.get('import_folders', []))
    try:
        import_modules_from_strings(**cfg.custom_imports)
    except Exception as error:
        raise InputError(
            f'Cannot import the custom_imports of {path}: {cause(error.__context__ or error)}. '
            'Run from the folder that holds the module, or add that folder to PYTHONPATH.'
        ) from error


def _refuse_0x(cfg: Config, path: Path) -> None:
    """Its pipelines normalise and resize in ways of their own, and its model can't."""
    has_preprocessor = cfg.model.get('data_preprocessor') is not None
    steps = {name for pipeline in _test_pipelines(cfg) for name in type_names(pipeline)}
    if 'Collect' in steps or ('data' in cfg and 'img_norm_cfg' in cfg and not has_preprocessor):
        raise InputError(
            f'The config {path} is for MMSegmentation 0.x. Migrate it to 1.x, where img_norm_cfg '
            "becomes the model's data_preprocessor, and pipelines end in PackSegInputs. The "
            'checkpoint can stay as it is.'
        )
    if type_name(cfg.model) in _STOCK_SEGMENTORS and not has_preprocessor:
        raise InputError(f'The model of the config {path} {NO_NORMALISATION}')


def _read(path: Path) -> Config:
    """The config in the usual style, even if it is in the new one that imports its classes."""
    # mmengine imports a class at its first use, but looks for its module as it reads.
    _search_beside(path, [])
    read = read_config_file(path)
    modules: list[str] = []
    settings = {key: with_type_names(read[key], modules) for key in read.to_dict()}
    if own := [name for name in dict.fromkeys(modules) if name.partition('.')[0] not in _STACK]:
        imports = settings.setdefault('custom_imports', {}).get('imports') or []
        listed = [imports] if isinstance(imports, str) else imports
        settings['custom_imports']['imports'] = [*listed, *own]
    return Config(settings, read.text, read.filename, read.env_variables)


def _search_beside(path: Path, more: list[str]) -> list[str]:
    """An installed command, unlike `python train.py`, has no project folder on its path."""
    folders = list(dict.fromkeys([os.getcwd(), str(path.absolute().parent), *more]))
    sys.path.extend([folder for folder in folders if folder not in sys.path])
    return folders


def _test_pipelines(cfg: Config) -> list[list[dict]]:
    """In order of trust: a dataloader's is what mmseg's ``tools/test.py`` runs."""
    used = [dataloader_pipeline(cfg, split) for split in ('test', 'val')]
    if any(used):
        return used
    return [cfg.get(f'{name}_pipeline') or [] for name in ('test', 'val', 'tta')]


def train_pipeline(cfg: Config) -> list[dict]:
    return dataloader_pipeline(cfg, 'train') or cfg.get('train_pipeline') or []
