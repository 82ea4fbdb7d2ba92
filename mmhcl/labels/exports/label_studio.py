"""Label Studio's JSON and JSON-MIN: tasks, whose regions are in percent of the image."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmhcl.errors import InputError
from mmhcl.io.wording import abridge

from .areas import polygon, read_strokes, region
from .brushes import decode_opacity, painted
from .drawings import NO_AREA, Drawing, Note, Shape, Size
from .records import class_name, field, numbers, quote, stated_size, within

_PICTURE = re.compile(r'(?i)\.(jpe?g|png|bmp|gif|webp|tiff?)($|[?&#])')
_GEOMETRY = {'rle', 'imageDataURL', 'points', 'x', 'vertices'}
_FILLED = Note('rectangles, filled')
_BOXES_TAG = '_rectangles'  # ends the tag's name under which its COCO importer boxes each polygon
_TURN = np.linspace(0, 2 * np.pi, 360, endpoint=False)


class Task(NamedTuple):
    id: str
    images: tuple[str, ...]
    regions: list[dict] | None  # None until somebody has submitted it


def fits(document: Any) -> bool:
    tasks = document if isinstance(document, list) else [document]
    marks = [{'data', 'annotations'}, {'data', 'id'}, {'image', 'id'}, {'annotation_id', 'id'}]
    return any(isinstance(task, dict) and one <= task.keys() for task in tasks for one in marks)


def read(path: Path, document: Any) -> Iterator[Drawing]:
    for task in read_tasks(document):
        if task.regions is not None:
            with within(f'task {task.id}'):
                sizes = [stated_size(r, 'original_height', 'original_width') for r in task.regions]
                if len(stated := set(filter(None, sizes))) > 1:
                    raise InputError('its regions were drawn on images of different sizes.')
            size = stated.pop() if stated else None
            yield Drawing(path, task.images, partial(_draw, task), size, not task.regions)


def read_tasks(document: Any) -> Iterator[Task]:
    for number, task in enumerate(document if isinstance(document, list) else [document], start=1):
        id_ = str(field(task, 'id', default=number))
        with within(f'task {id_}'):
            data = field(task, 'data', dict, task)
            texts = {key: value for key, value in data.items() if isinstance(value, str)}
            images = [
                text for key, text in texts.items() if key == 'image' or _PICTURE.search(text)
            ]
            if not images:
                raise InputError('it does not name one image.')
            yield Task(id_, tuple(images), _short_regions(task) if data is task else _regions(task))


def _short_regions(task: dict) -> list[dict] | None:
    """JSON-MIN lists them under the name of each tag."""
    values = [(tag, one) for tag, value in task.items() if isinstance(value, list) for one in value]
    regions = [one for one in _without_boxes(values) if _has_area(one)]
    if any(map(_names, regions)):  # a tag of labels repeats the regions of a tag of shapes
        return [one for one in regions if _names(one) or not _is_repeated(one, regions)]
    return regions if regions or task.get('annotation_id') else None


def _has_area(value: Any) -> bool:
    return isinstance(value, dict) and bool(_GEOMETRY & value.keys())


def _without_boxes(tagged: list[tuple[str, Any]]) -> list:
    others = [one for tag, one in tagged if not tag.endswith(_BOXES_TAG)]
    if len(others) < len(tagged) and not any(isinstance(one, dict) for one in others):
        raise InputError(
            'it has only the boxes of an imported COCO file, which are no outlines. '
            'Draw polygons, or delete the boxes.'
        )
    return others


def _is_repeated(bare: dict, regions: list[dict]) -> bool:
    return any(bare.items() < other.items() for other in regions)


def _regions(task: dict) -> list[dict] | None:
    """Those of its one annotation. Its `predictions` and `drafts` are no labels."""
    annotations = field(task, 'annotations', list, None) or field(task, 'completions', list, [])
    done = [annotation for annotation in annotations if not _is_skipped(annotation)]
    done = [annotation for annotation in done if annotation.get('ground_truth')] or done
    if not done:
        return None
    if len(done) > 1:
        raise InputError(f'it has {len(done)} annotations. Keep one, or make one the ground truth.')
    # A region's outline and its class may be two results, with one id.
    regions: dict[str, dict] = defaultdict(dict)
    images = set()
    tagged = [(str(field(r, 'from_name', default='')), r) for r in field(done[0], 'result', list)]
    for number, result in enumerate(_without_boxes(tagged)):
        if field(result, 'type', default='') == 'relation':
            continue
        value, id_ = field(result, 'value', dict), str(field(result, 'id', default=f'#{number}'))
        if any(regions[id_].get(key, value[key]) != value[key] for key in value):
            id_ = f'#{number}'  # a script has given several regions one id
        regions[id_] |= {key: result[key] for key in result if key.startswith('original_')} | value
        if _has_area(value):
            images.add(str(result.get('to_name')))
        elif str(result.get('type')).endswith('labels') and result['type'] != 'labels':
            raise InputError(f'its result {number + 1} has a class, but no outline.')
    if len(images) > 1:
        raise InputError(f'its regions lie on several images: {abridge(sorted(images))}.')
    return [one for one in regions.values() if _has_area(one)]


def _is_skipped(annotation: Any) -> bool:
    return any(field(annotation, key, default=False) for key in ('was_cancelled', 'skipped'))


def _names(value: dict) -> list:
    lists = [field(value, key, list, []) for key in value if key.endswith('labels')]
    return [name for names in lists for name in names]


def _draw(task: Task, size: Size) -> Iterator[Shape | Note]:
    percent = np.array(size[::-1]) / 100
    for number, value in enumerate(task.regions or (), start=1):
        with within(f'task {task.id}, region {number}'):
            if 'x' in value and not {'height', 'radiusX'} & value.keys():  # a key point
                yield NO_AREA
                continue
            if len(names := set(map(class_name, _names(value)))) != 1:
                raise InputError(f'it needs one label, but has {quote(sorted(names))}.')
            name = names.pop()
            if 'rle' in value:
                yield region(name, painted(decode_opacity(field(value, 'rle', list), size)), size)
            elif 'imageDataURL' in value:
                picture = field(value, 'imageDataURL', str).rpartition(',')[2]
                yield region(name, painted(read_strokes(picture)), size)
            elif 'points' in value:
                yield polygon(name, numbers(value['points'], -1, 2) * percent, size)
            elif 'x' in value:
                yield polygon(name, _turned_outline(value, percent), size)
                if 'radiusX' not in value:
                    yield _FILLED
            else:
                raise InputError('it is a vector, which mmhcl does not read. Draw a polygon.')


def _turned_outline(value: dict, percent: np.ndarray) -> np.ndarray:
    """An ellipse turns about its centre, and a rectangle about its first corner, in pixels."""
    if 'radiusX' in value:
        keys, unit = ('radiusX', 'radiusY'), np.stack([np.cos(_TURN), np.sin(_TURN)], 1)
    else:
        keys, unit = ('width', 'height'), np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    place, extent = (numbers([field(value, key) for key in two], 2) for two in ('xy', keys))
    angle = math.radians(numbers([field(value, 'rotation', default=0)], 1)[0])
    cos, sin = math.cos(angle), math.sin(angle)
    return place * percent + (unit * extent * percent) @ [[cos, sin], [-sin, cos]]
