"""How the dataset in a user's config names and numbers its labels."""

import inspect
from collections.abc import Mapping
from typing import Any

from mmengine import Config

from mmhcl.evaluation.label_space import LabelSpace
from mmhcl.seg.configs.reading import class_info, dataset_class, main_dataset, reduces_zero_label


def label_suffixes(cfg: Config) -> list[tuple[str, str]]:
    """The dataset's ``(img_suffix, seg_map_suffix)``, if it has them."""
    dataset = main_dataset(cfg)
    image, label = _setting(dataset, 'img_suffix'), _setting(dataset, 'seg_map_suffix')
    return [(image or '', label)] if label else []


def dataset_label_space(cfg: Config, checkpoint_meta: Mapping) -> LabelSpace:
    """The model's classes, with the ids that they have in the dataset's label files."""
    dataset, info = main_dataset(cfg), class_info(cfg, checkpoint_meta)
    classes, reduces_zero = info['classes'], reduces_zero_label(cfg, checkpoint_meta)
    # A config may keep some of its dataset's classes, or reorder them; mmseg ignores the rest.
    stored = list(getattr(dataset_class(dataset), 'METAINFO', {}).get('classes') or ())
    chosen = list((dataset.get('metainfo') or {}).get('classes') or ())
    if chosen != stored and len(chosen) == len(classes) and set(chosen) <= set(stored):
        ids, ignored = [stored.index(name) for name in chosen], list(range(len(stored)))
    else:
        ids, ignored = list(range(len(classes))), []
    if reduces_zero:
        ids, ignored = [id_ + 1 for id_ in ids], [0, *(id_ + 1 for id_ in ignored)]

    space = LabelSpace.of_model(classes, info['palette'], ids, ignored)
    index = _ignore_index(cfg)
    if index is None:
        return space
    return space.ignoring(ids[index] if 0 <= index < len(ids) else index + reduces_zero)


def _ignore_index(cfg: Config) -> int | None:
    """The one that the config gives its metric, if it isn't the usual 255."""
    metrics = cfg.get('test_evaluator') or cfg.get('val_evaluator') or []
    for metric in [metrics] if isinstance(metrics, Mapping) else metrics:
        if metric.get('ignore_index', 255) != 255:
            return metric['ignore_index']
    return None


def _setting(dataset: Mapping, name: str) -> Any:
    """An argument of the dataset: the config's, else the default of its class or a base."""
    if name in dataset:
        return dataset[name]
    for cls in getattr(dataset_class(dataset), '__mro__', (object,))[:-1]:
        parameter = inspect.signature(cls.__init__).parameters.get(name)
        if parameter is not None and parameter.default is not parameter.empty:
            return parameter.default
    return None
