"""The formats, and which of them an export has."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from mmhcl.errors import InputError
from mmhcl.io.wording import abridge, warn
from mmhcl.labels.legends import is_named_like_legend

from . import brush_pngs, coco, label_studio, labelme, qupath, yolo
from .drawings import Drawing, Export
from .records import read_json, within

_JSON = ('.json', '.geojson')
#: Each has ``fits(document)``, and ``read(path, document)`` for its drawings.
_JSON_FORMATS = (coco, labelme, qupath, label_studio)


def may_hold_shapes(path: Path) -> bool:
    return path.suffix.lower() in (*_JSON, '.txt') or bool(brush_pngs.NAME.fullmatch(path.name))


def read_drawings(export: Export) -> list[Drawing]:
    """None, if no file has any of the formats."""
    readers: list[Callable[[Export], Iterable[Drawing]]] = [_read_json, yolo.read, brush_pngs.read]
    return [drawing for read in readers for drawing in read(export)]


def _read_json(export: Export) -> Iterator[Drawing]:
    unknown = []
    for path in (path for path in export.files if path.suffix.lower() in _JSON):
        with within(path):
            document = read_json(path)
            found = next((one for one in _JSON_FORMATS if one.fits(document)), None)
            if found := found or (qupath if path.suffix.lower() == '.geojson' else None):
                yield from found.read(path, document)
            elif path == export.given:
                raise InputError('it is no export of COCO, LabelMe, Label Studio or QuPath.')
            elif not (is_named_like_legend(path) or path.name == 'notes.json'):  # beside YOLO's
                unknown.append(str(path))
    if unknown:
        warn(f'Passed over, as JSON of no known format: {abridge(unknown, 3)}.')
