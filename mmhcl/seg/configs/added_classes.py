"""The stock config of a model that is given further classes."""

import copy
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from typing import Any

from mmengine import Config
from mmseg.models.losses.utils import get_class_weight

from mmhcl.errors import InputError
from mmhcl.io.wording import warn
from mmhcl.labels.label_space import class_key
from mmhcl.seg.adapters import final_head
from mmhcl.seg.configs.classes import class_info, distinct_colours
from mmhcl.seg.configs.dataloaders import SPLITS, build_without_data, has_own_listing
from mmhcl.seg.configs.steps import type_name
from mmhcl.seg.models.widening import AddedClasses, check_widenable


def add_classes(names: Sequence[str], cfg: Config, meta: Mapping, model: Any) -> AddedClasses:
    """These after the classes of the config's ``model``, in colours that it doesn't use."""
    check_widenable(model)
    info, head = class_info(cfg, meta, model), final_head(model)
    classes, palette, known = info['classes'], info['palette'], len(info['classes'])
    for name in names:
        if same := [one for one in classes if class_key(one) == class_key(name)]:
            fault = f'the model has the class {same[0]!r}'
            fault = 'it is given twice' if classes.index(same[0]) >= known else fault
            raise InputError(f'Cannot add the class {name!r}: {fault}.')
        if len(classes) == head.ignore_index:
            raise InputError(
                f"Cannot add the class {name!r}: its index, {len(classes)}, is the head's "
                'ignore_index. Ignore by a higher one, in the config and in the labels.'
            )
        classes = [*classes, name]
    unused = [one for one in distinct_colours(len(classes)) if one not in palette]
    threshold = float(head.threshold) if head.out_channels == 1 else None
    return AddedClasses(classes, [*palette, *unused[: len(names)]], known, threshold)


def widen_config(narrow: Config, added: AddedClasses) -> Config:
    """With wider heads, and datasets that have the names."""
    cfg = copy.deepcopy(narrow)
    # A cascade's earlier stages stay, since the last one reads their classes.
    for head in (_listed(cfg.model.decode_head)[-1], *_listed(cfg.model.get('auxiliary_head'))):
        is_of_edges = type_name(head) == 'STDCHead'
        if max(head.get('num_classes', added.known), 2) == added.known and not is_of_edges:
            _widen_head(head, added)
    info = dict(classes=tuple(added.classes), palette=[*map(list, added.palette)])
    datasets = [one for split in SPLITS for one in _datasets(cfg.get(f'{split}_dataloader'))]
    for dataset in datasets:
        _name_classes(dataset, info)
    if not datasets or isinstance(cfg.get('metainfo'), Mapping):
        cfg.metainfo = {**(cfg.get('metainfo') or {}), **info}
    cfg.added_classes = asdict(added)
    return cfg


def _widen_head(head: dict, added: AddedClasses) -> None:
    was_sigmoid = head.get('out_channels', head.get('num_classes')) == 1
    head['num_classes'] = len(added.classes)
    for key in ('out_channels', 'threshold'):
        head.pop(key, None)
    for loss in _listed(head.get('loss_decode')):
        if was_sigmoid and type_name(loss) == 'CrossEntropyLoss':
            loss['use_sigmoid'] = False
        if loss.get('loss_type') == 'binary':  # Lovasz's
            loss['loss_type'] = 'multi_class'
        for key in ('class_weight', 'alpha'):
            given: Any = get_class_weight(loss.get(key))
            if hasattr(given, '__len__') and (weights := [*map(float, given)]):
                # A sigmoid's one weight is that of its foreground.
                weights = [1.0, *weights] if len(weights) == 1 else weights
                loss[key] = weights + [statistics.mean(weights)] * len(added.names)


def _name_classes(dataset: dict, info: dict) -> None:
    """A dataset's class takes only a subset of its own names, so it may have to make way."""
    before, metainfo = build_without_data(dataset), {**(dataset.get('metainfo') or {}), **info}
    if build_without_data({**dataset, 'metainfo': metainfo}).instance is not None:
        dataset['metainfo'] = metainfo
        return
    is_stock = type(before.instance).__module__.startswith('mmseg.')
    has_code = before.handles_samples or before.added_steps or has_own_listing(dataset)
    plain = dict(dataset, type='BaseSegDataset', metainfo=metainfo)
    plain.update(img_suffix=before.suffixes[0], seg_map_suffix=before.suffixes[1])
    plain.update(reduce_zero_label=bool(before.item.get('reduce_zero_label')))
    lists_plainly = not is_stock or 'load_data_list' not in vars(type(before.instance))
    is_plain = before.instance is not None and not (has_code or before.item.get('label_map'))
    if is_plain and lists_plainly and build_without_data(plain).instance is not None:
        dataset.update(plain)
    else:
        _warn_of_dataset(type_name(dataset) if dataset.get('type') else 'without a type')


@cache  # said once, not for each split
def _warn_of_dataset(kind: str) -> None:
    warn(
        f"The config's dataset {kind} has its own classes or code, and is left as it is. "
        "To train or test on the new classes with mmseg's tools, add them to its METAINFO."
    )


def _datasets(node: Any) -> Iterator[dict]:
    """Those inside a dataloader, and inside any wrappers."""
    for parent in _listed(node):
        for child in _listed(parent.get('dataset') or parent.get('datasets')):
            is_wrapper = child.get('dataset') or child.get('datasets')
            yield from _datasets(child) if is_wrapper else [child]


def _listed(value: Any) -> list[dict]:
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if isinstance(item, dict)]
