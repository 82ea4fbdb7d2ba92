"""What a user's MMSegmentation config says, found without touching the data that it names."""

import colorsys
import copy
import inspect
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mmengine import Config
from mmengine.utils import import_modules_from_strings
from mmseg.registry import DATASETS

from mmhcl.errors import InputError
from mmhcl.io.wording import cause, tell
from mmhcl.seg.configs.pipelines import for_images_only, type_name, without_augmentation


def load_config(path: str | os.PathLike, cfg_options: Mapping | None = None) -> Config:
    """Read a config, apply ``cfg_options``, and import its ``custom_imports``."""
    path = Path(path)
    if not path.is_file():
        fault = 'is a folder, not a file' if path.is_dir() else 'does not exist'
        raise InputError(f'The config {path} {fault}.')
    if path.suffix not in ('.py', '.json', '.yaml', '.yml'):
        raise InputError(
            f'The config {path} is not a .py, .json or .yaml file. '
            'The config comes first, then the checkpoint.'
        )
    try:
        cfg = Config.fromfile(str(path), import_custom_modules=False)
    except Exception as error:  # a config is a program
        raise InputError(f'Cannot read the config {path}: {cause(error)}') from error
    try:
        cfg.merge_from_dict(dict(cfg_options or {}))
    except Exception as error:
        raise InputError(f'Cannot apply {cfg_options} to {path}: {cause(error)}') from error

    if not isinstance(cfg.get('model'), dict) or 'type' not in cfg.model:
        raise InputError(f'The config {path} has no model = dict(type=...).')
    for pipeline in [*_test_pipelines(cfg), _train_pipeline(cfg)]:
        if not all(isinstance(step, Mapping) for step in pipeline):
            raise InputError(f'In the config {path}, {pipeline} is not a list of dict(type=...).')
    import_custom_modules(cfg, path)
    cfg.default_scope = cfg.get('default_scope') or 'mmseg'
    if cfg.model.get('data_preprocessor') is None and cfg.get('data_preprocessor') is not None:
        cfg.model.data_preprocessor = copy.deepcopy(cfg.data_preprocessor)
    if 'data' in cfg and 'img_norm_cfg' in cfg and cfg.model.get('data_preprocessor') is None:
        raise InputError(
            f'The config {path} is for MMSegmentation 0.x. Migrate it to 1.x, where img_norm_cfg '
            "becomes the model's data_preprocessor. The checkpoint can stay as it is."
        )
    return cfg


def image_pipeline(cfg: Config) -> list[dict]:
    """The test-time image transforms, with nothing that reads labels or packs."""
    for pipeline in _test_pipelines(cfg):
        if pipeline:
            return for_images_only(pipeline)
    if pipeline := _train_pipeline(cfg):
        steps = for_images_only(without_augmentation(pipeline))
        names = ', '.join(map(type_name, steps))
        tell(f'The config has no test pipeline; from its training pipeline, images get {names}.')
        return steps
    return [dict(type='LoadImageFromFile')]


def class_info(cfg: Config, checkpoint_meta: Mapping | None = None) -> dict:
    """The ``classes`` and ``palette``: from the checkpoint, else the config, else made up."""
    meta = checkpoint_meta or {}
    sources = [
        meta.get('dataset_meta'),
        dict(classes=meta.get('CLASSES'), palette=meta.get('PALETTE')),  # mmseg 0.x
        *_config_metainfos(cfg),
    ]
    infos = [source for source in sources if isinstance(source, Mapping)]
    namings = [names for info in infos if (names := _names(info.get('classes')))]
    count = _num_classes(cfg.model.get('decode_head')) or (len(namings[0]) if namings else None)
    if count is None:
        raise InputError("Cannot tell the model's classes: set num_classes in its decode_head.")
    count = max(count, 2)  # one sigmoid channel tells two classes apart

    numbered = [f'class_{index}' for index in range(count)]
    classes = next((names for names in namings if len(names) == count), numbered)
    palettes = (_palette(info, classes) for info in infos)
    return dict(classes=classes, palette=next(filter(None, palettes), _distinct_colours(count)))


def training_crop(cfg: Config) -> tuple[int, int] | None:
    """The (h, w) that the model was trained on, if the config tells."""
    sizes = [step.get('crop_size') for step in _train_pipeline(cfg)]
    sizes.append((cfg.model.get('data_preprocessor') or {}).get('size'))
    sizes += [cfg.get('crop_size'), (cfg.model.get('test_cfg') or {}).get('crop_size')]
    for size in filter(None, sizes):
        height, width = (size, size) if isinstance(size, int) else size[-2:]
        return int(height), int(width)
    return None


def training_scales(cfg: Config) -> tuple[float, float] | None:
    """The least and greatest factor by which training rescaled the images, if the config tells."""
    for step in _train_pipeline(cfg):
        if step.get('ratio_range'):
            return float(step['ratio_range'][0]), float(step['ratio_range'][1])
    return None


def reduces_zero_label(cfg: Config, checkpoint_meta: Mapping | None = None) -> bool:
    """Whether label 0 means 'ignore' in the model's dataset, and its classes start at 1."""
    dataset = main_dataset(cfg)
    if dataset.get('reduce_zero_label') is not None:
        return bool(dataset['reduce_zero_label'])
    for pipeline in [*_test_pipelines(cfg), _train_pipeline(cfg)]:
        for step in pipeline:
            if step.get('reduce_zero_label') is not None:
                return bool(step['reduce_zero_label'])
    for cls in getattr(dataset_class(dataset), '__mro__', ()):
        parameter = inspect.signature(cls.__init__).parameters.get('reduce_zero_label')
        if parameter is not None:
            return parameter.default is True
    return bool(((checkpoint_meta or {}).get('dataset_meta') or {}).get('reduce_zero_label'))


def main_dataset(cfg: Config) -> dict:
    """The test dataset's config, inside any wrappers; else the validation or the training one's."""
    return next(_datasets(cfg), {})


def dataset_class(dataset: Mapping) -> Any:
    """The class that a dataset's config names, if it is registered."""
    kind = dataset.get('type')
    return DATASETS.get(kind) if isinstance(kind, str) else kind


def import_custom_modules(cfg: Config, path: Path) -> None:
    if not cfg.get('custom_imports'):
        return
    # An installed command, unlike `python train.py`, has no project folder on its path.
    folders = [os.getcwd(), str(path.absolute().parent), *cfg.get('import_folders', [])]
    cfg.import_folders = list(dict.fromkeys(folders))
    sys.path.extend(folder for folder in dict.fromkeys(folders) if folder not in sys.path)
    try:
        import_modules_from_strings(**cfg.custom_imports)
    except Exception as error:
        raise InputError(
            f'Cannot import the custom_imports of {path}: {cause(error.__context__ or error)}. '
            'Run from the folder that holds the module, or add that folder to PYTHONPATH.'
        ) from error


def _nested_datasets(cfg: Config, split: str) -> list[dict]:
    """A dataloader's dataset, then the first one inside each wrapper."""
    chain = []
    node = cfg.get(f'{split}_dataloader')
    while node:
        if isinstance(node, list | tuple):
            node = node[0]
        node = node.get('dataset') or node.get('datasets')
        if node:
            chain.append(node[0] if isinstance(node, list | tuple) else node)
    return chain


def _datasets(cfg: Config) -> Iterator[dict]:
    for split in ('test', 'val', 'train'):
        yield from _nested_datasets(cfg, split)[-1:]


def _dataloader_pipeline(cfg: Config, split: str) -> list[dict]:
    # A wrapper such as MultiImageMixDataset goes on from its dataset's pipeline.
    chain = reversed(_nested_datasets(cfg, split))
    return [step for dataset in chain for step in dataset.get('pipeline') or []]


def _test_pipelines(cfg: Config) -> list[list[dict]]:
    """In order of trust: a dataloader's is what mmseg's ``tools/test.py`` runs."""
    named = [cfg.get(f'{name}_pipeline') or [] for name in ('test', 'val', 'tta')]
    return [_dataloader_pipeline(cfg, 'test'), _dataloader_pipeline(cfg, 'val'), *named]


def _train_pipeline(cfg: Config) -> list[dict]:
    return _dataloader_pipeline(cfg, 'train') or cfg.get('train_pipeline') or []


def _config_metainfos(cfg: Config) -> Iterator[Any]:
    for dataset in _datasets(cfg):
        yield dataset.get('metainfo')
        yield getattr(dataset_class(dataset), 'METAINFO', None)
    yield cfg.get('metainfo')
    yield getattr(dataset_class(dict(type=cfg.get('dataset_type'))), 'METAINFO', None)


def _num_classes(head: Any) -> int | None:
    """Of the last head in a cascade, or of the innermost heads, as in K-Net."""
    if isinstance(head, Mapping):
        return head.get('num_classes') or _num_classes(list(head.values()))
    if isinstance(head, list | tuple):
        return next(filter(None, map(_num_classes, reversed(head))), None)
    return None


def _names(classes: Any) -> list[str]:
    is_sequence = isinstance(classes, list | tuple | np.ndarray)
    return [str(name) for name in classes] if is_sequence else []


def _palette(info: Mapping, classes: list[str]) -> list[list[int]] | None:
    try:
        colours = np.array(info.get('palette'), dtype=np.int64)
    except (TypeError, ValueError):
        return None
    if colours.ndim != 2 or colours.shape[1] != 3 or colours.min() < 0 or colours.max() > 255:
        return None
    names = _names(info.get('classes'))
    if names != classes and len(names) == len(colours) and set(classes) <= set(names):
        colours = colours[[names.index(name) for name in classes]]  # a subset of a dataset's
    return colours.tolist() if len(colours) == len(classes) else None


def _distinct_colours(count: int) -> list[list[int]]:
    golden = (5**0.5 - 1) / 2
    shades = (
        (index * golden % 1, 0.9 - index % 2 * 0.3, 1 - index % 3 * 0.2) for index in range(count)
    )
    return [[round(255 * part) for part in colorsys.hsv_to_rgb(*shade)] for shade in shades]
