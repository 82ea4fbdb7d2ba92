"""QuPath's GeoJSON: a file for each image, with objects in its pixels at full resolution."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mmhcl.errors import InputError

from .areas import check_inside, polygon
from .drawings import NO_AREA, Drawing, Note, Shape, Size
from .records import class_name, field, numbers, quote, within

SLACK = 0.1  # the file has no size, so only this tells that the image has been shrunk or cut
_UNCLASSIFIED = Note('objects without a class, left out')
_NUCLEUS = Note("nuclei, in their cell's class")
_WITHOUT_AREA = ('Point', 'MultiPoint', 'LineString', 'MultiLineString')


def fits(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else document
    return isinstance(first, dict) and first.get('type') in ('Feature', 'FeatureCollection')


def read(path: Path, document: Any) -> Iterator[Drawing]:
    if not isinstance(document, list):
        if field(document, 'crs', default=None):
            raise InputError("it has a `crs`, so it is in a map's coordinates, and not in pixels.")
        is_one = document.get('type') == 'Feature'
        document = [document] if is_one else field(document, 'features', list)
    objects = [*_objects(document)]
    if objects and not any(name for name, _ in objects):
        raise InputError('none of its objects has a `classification`. Give them classes in QuPath.')
    yield Drawing(path, (), partial(_draw, objects), is_empty=not objects)


def _objects(features: list) -> Iterator[tuple[str | None, dict]]:
    """Each feature and its class, with children after their parents."""
    for number, feature in enumerate(features, start=1):
        with within(f'object {number}'):
            properties = field(feature, 'properties', dict, {})
            if properties.get('objectType') != 'root':
                yield _class(properties.get('classification')), feature
            yield from _objects(field(properties, 'childObjects', list, []))


def _class(classification: Any) -> str | None:
    if classification is None:
        return None
    if isinstance(classification, dict):
        parts = field(classification, 'names', list, None) or [field(classification, 'name')]
    else:
        parts = classification if isinstance(classification, list) else [classification]
    name = ': '.join(map(class_name, parts))
    return {'Ignore*': 'ignore', 'Region*': None}.get(name, name)  # both are built into QuPath


def _draw(objects: list[tuple[str | None, dict]], size: Size) -> Iterator[Shape | Note]:
    for number, (name, feature) in enumerate(objects, start=1):
        with within(f'object {number}'):
            yield from _areas(name, field(feature, 'geometry'), size) if name else [_UNCLASSIFIED]
            if name and feature.get('nucleusGeometry'):
                yield _NUCLEUS


def _areas(name: str, geometry: Any, size: Size) -> Iterator[Shape | Note]:
    kind, plane = field(geometry, 'type', str), field(geometry, 'plane', dict, {})
    if plane.get('z') or plane.get('t'):
        raise InputError(f'it lies in the plane {quote(plane)} of a stack, and not in the first.')
    if kind == 'GeometryCollection':
        for part in field(geometry, 'geometries', list):
            yield from _areas(name, part, size)
    elif kind in ('Polygon', 'MultiPolygon'):
        coordinates = field(geometry, 'coordinates', list)
        for part in [coordinates] if kind == 'Polygon' else coordinates:
            if not (isinstance(part, list) and part):
                raise InputError(f'expected the rings of a polygon, not {quote(part)}.')
            outline, *holes = rings = [numbers(ring, -1, 2) for ring in part]
            check_inside(np.concatenate(rings), size, SLACK)
            yield polygon(name, outline, size, holes)
    elif kind in _WITHOUT_AREA:
        yield NO_AREA
    else:
        raise InputError(f'{quote(kind)} is no type of geometry.')
