"""LabelMe's JSON files, one for each image, painted as LabelMe's own converters do."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from mmhcl.errors import InputError

from .areas import read_strokes, window
from .drawings import NO_AREA, Drawing, Note, Shape, Size
from .records import class_name, field, numbers, quote, stated_size, within

LINE_WIDTH, POINT_RADIUS = 10, 5
_THICKENED = Note(f'points and lines, {LINE_WIDTH} pixels wide as in LabelMe')
# The number of points in each type of shape, or -1 for any.
_POINTS = dict(
    polygon=-1, oriented_rectangle=4, rectangle=-1, circle=2, line=2, linestrip=-1, point=1, mask=2
)


def fits(document: Any) -> bool:
    return isinstance(document, dict) and not {'shapes', 'imagePath'}.isdisjoint(document)


def read(path: Path, document: dict) -> Iterator[Drawing]:
    shapes, size = (
        field(document, 'shapes', list),
        stated_size(document, 'imageHeight', 'imageWidth'),
    )
    image = PureWindowsPath(field(document, 'imagePath', str, path.name))
    # People rename an image and its file, and `imagePath` stays as it was.
    names = [image.name] if image.stem == path.stem else [path.name, image.name]
    images = tuple(str(path.parent / name) for name in names)
    yield Drawing(path, images, partial(_draw, shapes), size, is_empty=not shapes, is_layered=True)


def _draw(shapes: list, size: Size) -> Iterator[Shape | Note]:
    for number, shape in enumerate(shapes, start=1):
        with within(f'shape {number}'):
            name, kind = (
                class_name(field(shape, 'label')),
                field(shape, 'shape_type', str, 'polygon'),
            )
            if kind not in _POINTS:
                raise InputError(
                    f'its `shape_type`, {quote(kind)}, is none of {", ".join(_POINTS)}.'
                )
            points = numbers(field(shape, 'points'), _POINTS[kind], 2)
            if len(points) < dict(polygon=3, point=1).get(kind, 2):
                yield NO_AREA
            elif kind == 'mask':
                yield _paste(name, points, read_strokes(field(shape, 'mask', str)) > 0, size)
            else:
                yield _paint(name, kind, points, size)
                if kind in ('line', 'linestrip', 'point'):
                    yield _THICKENED


def _paint(name: str, kind: str, points: np.ndarray, size: Size) -> Shape:
    if kind in ('circle', 'point'):
        radius = math.dist(*points) if kind == 'circle' else POINT_RADIUS
        points = points[0] + [[-radius], [radius]]
    elif kind == 'rectangle':
        points = np.stack([points.min(0), points.max(0)])
    corner, (height, width) = window(points, size, margin=LINE_WIDTH)
    pen, xy = ImageDraw.Draw(picture := Image.new('L', (width, height))), points - corner
    if kind in ('line', 'linestrip'):
        pen.line(xy.ravel().tolist(), fill=1, width=LINE_WIDTH)
    else:
        tools: dict = dict(circle=pen.ellipse, point=pen.ellipse, rectangle=pen.rectangle)
        tools.get(kind, pen.polygon)(xy.ravel().tolist(), outline=1, fill=1)
    outline = points if kind == 'polygon' else None
    return Shape(name, corner[1], corner[0], np.asarray(picture) > 0, outline)


def _paste(name: str, box: np.ndarray, mask: np.ndarray, size: Size) -> Shape:
    """The box holds the first pixel and the last. Moving it may have rounded them apart."""
    corner, (height, width) = window(box, size)
    first, last = box.astype(int)
    if abs(last - first + 1 - mask.shape[::-1]).max() > 1:
        raise InputError(f'its mask of {mask.shape[1]}x{mask.shape[0]} does not fill its `points`.')
    picture = Image.new('1', (width, height))
    picture.paste(Image.fromarray(mask), tuple((first - corner).tolist()))
    return Shape(name, corner[1], corner[0], np.array(picture.convert('L')) > 0)
