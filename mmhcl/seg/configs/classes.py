"""The names and colours of a model's classes."""

import colorsys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from mmengine import Config

from mmhcl.errors import InputError
from mmhcl.seg.configs.dataloaders import build_without_data, dataset_configs
from mmhcl.seg.models.segmentors import build_segmentor


def class_info(cfg: Config, checkpoint_meta: Mapping | None = None, model: Any = None) -> dict:
    """The ``classes`` and ``palette``: from the checkpoint, else the config, else made up.

    Their number is that of ``model``, the config's segmentor, which is built if it isn't given.
    """
    meta = checkpoint_meta or {}
    sources = [
        meta.get('dataset_meta'),
        dict(classes=meta.get('CLASSES'), palette=meta.get('PALETTE')),  # mmseg 0.x
        *_config_metainfos(cfg),
    ]
    infos = [source for source in sources if isinstance(source, Mapping)]
    namings = [names for info in infos if (names := class_names(info))]
    model = build_segmentor(cfg.model) if model is None else model
    count = getattr(model, 'num_classes', None) or (len(namings[0]) if namings else None)
    if count is None:
        raise InputError("Cannot tell the model's classes: set num_classes in its decode_head.")
    count = max(count, 2)  # one sigmoid channel tells two classes apart

    # People often leave a head wider than their dataset needs.
    fitting = [names for names in namings if len(names) <= count]
    names = min(fitting, key=lambda names: len(names) < count, default=[])
    colours = next(filter(None, (_palette(info, names or count) for info in infos)), [])
    if len(names) == 1 and getattr(model, 'out_channels', None) == 1:  # what the sigmoid finds
        names, colours = ['background', *names], [[0, 0, 0], *colours] if colours else []
    return dict(
        classes=names + [f'class_{index}' for index in range(len(names), count)],
        palette=colours + distinct_colours(count)[len(colours) :],
    )


def config_palettes(cfg: Config, classes: list[str]) -> list[list[list[int]]]:
    """The colours that the config's datasets have for these classes, whatever a checkpoint says."""
    infos = [info for info in _config_metainfos(cfg) if isinstance(info, Mapping)]
    return [colours for info in infos if (colours := _palette(info, classes))]


def class_names(metainfo: Mapping) -> list[str]:
    classes = metainfo.get('classes')
    return [str(name) for name in classes] if isinstance(classes, list | tuple | np.ndarray) else []


def _config_metainfos(cfg: Config) -> Iterator[Any]:
    datasets = [dataset for _, dataset in dataset_configs(cfg)]
    for dataset in datasets:
        yield build_without_data(dataset).metainfo
    if not datasets:  # beside a dataloader, a variable that it doesn't use means nothing
        yield cfg.get('metainfo')
        yield build_without_data(dict(type=cfg.get('dataset_type'))).metainfo


def _palette(info: Mapping, classes: list[str] | int) -> list[list[int]] | None:
    """The colours that ``info`` has for these classes, or for so many without names."""
    try:
        colours = np.array(info.get('palette'), dtype=np.int64)
    except (TypeError, ValueError, OverflowError):
        return None
    if colours.shape[1:] != (3,) or colours.min() < 0 or colours.max() > 255:
        return None
    if isinstance(classes, int):
        return colours.tolist() if len(colours) == classes else None
    names = class_names(info)
    if names != classes and len(names) == len(colours) and set(classes) <= set(names):
        colours = colours[[names.index(name) for name in classes]]  # a subset of a dataset's
    return colours.tolist() if len(colours) == len(classes) else None


def distinct_colours(count: int) -> list[list[int]]:
    golden = (5**0.5 - 1) / 2
    shades = (
        (index * golden % 1, 0.9 - index % 2 * 0.3, 1 - index % 3 * 0.2) for index in range(count)
    )
    return [[round(255 * part) for part in colorsys.hsv_to_rgb(*shade)] for shade in shades]
