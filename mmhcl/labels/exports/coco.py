"""COCO's JSON for instances, as CVAT, Roboflow and Label Studio write it too."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_masks

from mmhcl.errors import InputError
from mmhcl.io.documents import whole_number

from .areas import check_inside, check_mask_size, polygon, region
from .drawings import Drawing, Note, Shape, Size
from .records import class_name, field, numbers, pairs_of, quote, stated_size, within

# pycocotools trusts its input, and would read past the end of a number that is cut off.
_RUNS = re.compile('(?:[P-o]{0,6}[0-O])+')


def fits(document: Any) -> bool:
    keys = {'images', 'annotations', 'categories'}
    return isinstance(document, dict) and len(keys & document.keys()) > 1


def read(path: Path, document: dict) -> Iterator[Drawing]:
    images, categories = _by_id(document, 'images'), _by_id(document, 'categories')
    outlines = defaultdict(list)
    for number, annotation in enumerate(field(document, 'annotations', list), start=1):
        with within(f'annotation {number}'):
            id_ = _look_up(annotation, 'image_id', images)
            if 'segments_info' in annotation:
                raise InputError("it is of COCO's panoptic format. Export instances, or masks.")
            category = categories[_look_up(annotation, 'category_id', categories)]
            name = class_name(field(category, 'name'))
            outlines[id_].append((number, name, annotation.get('segmentation', 'null')))
    for id_, image in images.items():
        with within(f'image {id_}'):
            name, size = field(image, 'file_name', str), stated_size(image, 'height', 'width')
        # Tools list every image of a project, whether anybody has opened it or not.
        draw = partial(_draw, outlines[id_])
        yield Drawing(path, (name,), draw, size, is_empty=not outlines[id_], is_seen=False)


def _id(value: Any) -> int | str:
    number = whole_number(value)
    return str(value) if number is None else number


def _by_id(document: dict, key: str) -> dict[int | str, dict]:
    found: dict[int | str, dict] = {}
    for number, record in enumerate(field(document, key, list), start=1):
        with within(f'entry {number} of `{key}`'):
            if found.setdefault(id_ := _id(field(record, 'id')), record) != record:
                raise InputError(f'its id, {id_}, is that of an earlier one.')
    return found


def _look_up(annotation: Any, key: str, known: Mapping) -> int | str:
    if (id_ := _id(field(annotation, key))) not in known:
        raise InputError(f'its `{key}`, {quote(id_)}, is not listed in the file.')
    return id_


def _draw(outlines: list[tuple[int, str, str]], size: Size) -> Iterator[Shape | Note]:
    for number, name, text in outlines:
        with within(f'annotation {number}'):
            segmentation = json.loads(text)
            if not segmentation or segmentation == [[]]:
                raise InputError(
                    'it has no `segmentation`, and a box does not say which pixels are '
                    f'{name!r}. Draw it as a polygon or a mask, and export for segmentation.'
                )
            if not isinstance(segmentation, list):
                yield region(name, _decode(segmentation, size), size)
                continue
            for part in segmentation if isinstance(segmentation[0], list) else [segmentation]:
                yield polygon(name, _outline(part, size), size)


def _outline(coordinates: Any, size: Size) -> np.ndarray:
    points = pairs_of(numbers(coordinates, -1))
    check_inside(points, size, slack=0.5)
    if (abs(points) <= 1).all() and (points % 1).any() and np.ptp(points, axis=0).all():
        raise InputError("its coordinates are fractions of the image, but COCO's are in pixels.")
    return points


def _decode(rle: Any, size: Size) -> np.ndarray:
    check_mask_size(numbers(field(rle, 'size'), 2).astype(int).tolist(), size)
    counts = field(rle, 'counts')
    damaged = InputError(f'the runs of its mask do not add up to {size[1]}x{size[0]} pixels.')
    if not isinstance(counts, str):
        runs = numbers(counts, -1)
        if runs.sum() != size[0] * size[1] or (runs < 0).any() or (runs % 1).any():
            raise damaged
        return np.repeat(np.arange(len(runs)) % 2 == 1, runs.astype(int)).reshape(size, order='F')
    if not _RUNS.fullmatch(counts):
        raise damaged
    try:
        mask = coco_masks.decode(dict(size=size, counts=counts))
    except ValueError:
        raise damaged from None
    if coco_masks.encode(mask)['counts'].decode() != counts:  # too few runs pass unnoticed
        raise damaged
    return mask.view(bool)
