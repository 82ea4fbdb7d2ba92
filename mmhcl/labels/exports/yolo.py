"""YOLO's polygons: a text file for each image, painted as Ultralytics does."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np

from mmhcl.errors import InputError
from mmhcl.images.headers import read_header
from mmhcl.io.documents import read_document, read_text, whole_number
from mmhcl.labels.class_tables import Entry, read_class_table
from mmhcl.labels.legends import Legend, is_named_like_legend

from .areas import window
from .drawings import Drawing, Export, Shape, Size
from .records import class_name, field, numbers, pairs_of, quote, within

MAX_TEXT_BYTES = 10**8
YAML = ('.yaml', '.yml')
_OTHER_TEXTS = re.compile(r'(?i)readme.*|licen[cs]e|train|val(id(ation)?)?|test|default')
_DATA = re.compile(r'(?i)data(set)?\.ya?ml')
_ROW = re.compile(r'\s*\d+(\.0+)?([ \t,;]+-?[\d.]+(e-?\d+)?){4}')

Classes = tuple[Path, Mapping[int, str]]  # a table, and the name of each id in it


def read(export: Export) -> Iterator[Drawing]:
    texts = [path for path in export.files if path.suffix.lower() == '.txt']
    texts = [p for p in texts if not (_OTHER_TEXTS.fullmatch(p.stem) or is_named_like_legend(p))]
    if not any(map(_starts_with_row, texts)):
        return
    classes_in = cache(partial(_classes, export))
    for path in texts:
        draw = partial(_draw, path, classes_in)
        # Label Studio writes an empty file for an image that nobody has opened.
        is_empty = not _text(path).strip()
        yield Drawing(path, (), draw, _size_of_copy(path, export), is_empty, is_seen=False)


def _starts_with_row(path: Path) -> bool:
    with suppress(InputError):  # it may be about anything
        return bool(_ROW.match(_text(path)))
    return False


def _text(path: Path) -> str:
    with within(path):
        return read_text(path, MAX_TEXT_BYTES)


def _size_of_copy(path: Path, export: Export) -> Size | None:
    """That of the image in the export, which Roboflow may have cropped or padded."""
    *folders, _ = path.relative_to(export.root.parent).parts
    beside = export.root.parent.joinpath(*('images' if n == 'labels' else n for n in folders))
    copies = [beside / f'{path.stem}{suffix}' for suffix in ('.jpg', '.jpeg', '.png')]
    sizes = [read_header(copy).upright_size for copy in copies if os.access(copy, os.R_OK)]
    return sizes[0] if len(sizes) == 1 and all(sizes[0]) else None


def _classes(export: Export, folder: Path) -> Classes:
    table = export.table or _find_table(export, folder)
    names: dict[int, str] = {}
    for place, entry in enumerate(table.entries):
        if names.setdefault(place if entry.id is None else entry.id, entry.name) != entry.name:
            raise InputError(f'{table.path} gives the id {entry.id} to two classes.')
    return table.path, names


def _find_table(export: Export, folder: Path) -> Legend:
    if export.given.suffix.lower() in YAML:
        return _read_data(export.given)
    depth = len(folder.relative_to(export.root).parts)
    for above in (*[folder, *folder.parents][: depth + 3], export.given.parent):
        found = sorted(path for path in above.glob('[dD]*') if _DATA.fullmatch(path.name))
        tables = [_read_data(path) for path in found]
        if len({table.entries for table in tables}) > 1:
            raise InputError(f'{tables[0].path} and {tables[1].path} differ. Keep one.')
        if tables:
            return tables[0]
        if os.path.isfile(listed := above / 'classes.txt'):  # Label Studio's
            return Legend(listed, tuple(read_class_table(listed)))
    raise InputError(
        'no data.yaml or classes.txt names its classes. Put one in its folder or the one above, '
        'or name it with --label-map.'
    )


def _read_data(path: Path) -> Legend:
    with within(path):
        document = read_document(path)
        if not isinstance(names := field(document, 'names'), list | dict):
            raise InputError(f'its `names` must be a list or a mapping, not {quote(names)}.')
        if 'kpt_shape' in document:
            raise InputError('it is of key points. Export polygons, for segmentation.')
        if whole_number(document.get('nc', len(names))) != len(names):
            raise InputError(f'`nc` is {quote(document["nc"])}, but `names` has {len(names)}.')
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        entries = tuple(Entry(class_name(name), whole_number(id_)) for id_, name in pairs)
        if any(entry.id is None for entry in entries):
            raise InputError('the keys of its `names` must be ids, as in "0: road".')
    return Legend(path, entries)


def _draw(path: Path, classes_in: Callable[[Path], Classes], size: Size) -> Iterator[Shape]:
    for number, line in enumerate(read_text(path, MAX_TEXT_BYTES).splitlines(), start=1):
        if not line.strip():
            continue
        (table, names), (first, *values) = classes_in(path.parent), line.split()
        with within(f'line {number}'):
            if (id_ := whole_number(first)) is None or id_ not in names:
                raise InputError(f'{quote(first)} is the id of no class in {table}.')
            if len(values) == 4:
                raise InputError(
                    f'it is a box, which does not say which pixels are {names[id_]!r}. Draw it as '
                    'a polygon, and export for segmentation.'
                )
            points = pairs_of(numbers(values, -1))
            if (abs(points - 0.5) > 0.6).any():
                raise InputError("its coordinates must be fractions of the image's sides, 0 to 1.")
            if len(points) < 3:
                raise InputError('a polygon needs three points.')
            yield _paint(names[id_], points * size[::-1], size)


def _paint(name: str, points: np.ndarray, size: Size) -> Shape:
    corner, part = window(points, size)
    pixels = (points.astype(int) - corner).astype(np.int32)
    mask = cv2.fillPoly(np.zeros(part, np.uint8), [pixels], 1)
    return Shape(name, corner[1], corner[0], mask.view(bool), points)
