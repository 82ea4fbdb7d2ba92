"""Label Studio's "Brush labels to PNG": a file for each region, named after the task's number."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from mmhcl.errors import InputError

from . import label_studio
from .areas import read_strokes, region
from .brushes import painted
from .drawings import Drawing, Export, Shape, Size
from .label_studio import Task
from .records import read_json, within

# Who drew it has no hyphen, and the tag is taken to have none. The label may.
NAME = re.compile(
    r'task-(?P<task>\d+)-annotation-(?P<annotation>\d+)-by-[^-]*-[^-]+-(?P<label>.+)-\d+\.png'
)
_ADVICE = (
    "Label Studio's PNG files don't name their images. Put the project's export as JSON or "
    'JSON-MIN beside them, or give that as the labels.'
)


def read(export: Export) -> Iterator[Drawing]:
    layers: dict[str, dict[Path, re.Match]] = defaultdict(dict)
    for path in export.files:
        if match := NAME.fullmatch(path.name):
            layers[match['task']][path] = match
    if not layers:
        return
    inside = _tasks([path for path in export.files if path.suffix.lower() == '.json'])
    known = inside or _tasks(sorted(export.given.parent.glob('*.json')))
    for id_, files in layers.items():
        if any(task.regions for task in inside[id_]):  # the JSON has these, and any polygons too
            continue
        first = next(iter(files))
        if len({match['annotation'] for match in files.values()}) > 1:
            raise InputError(f'{first}: task {id_} has several annotations. Keep those of one.')
        images = tuple(dict.fromkeys(image for task in known[id_] for image in task.images))
        draw = partial(_draw, {path: match['label'] for path, match in files.items()})
        yield Drawing(first, images, draw, advice='' if images else _ADVICE)


def _tasks(paths: list[Path]) -> dict[str, list[Task]]:
    tasks = defaultdict(list)
    for path in paths:
        with suppress(InputError):  # it may be about anything
            if label_studio.fits(document := read_json(path)):
                for task in label_studio.read_tasks(document):
                    tasks[task.id].append(task)
    return tasks


def _draw(labels: dict[Path, str], size: Size) -> Iterator[Shape]:
    for path, name in labels.items():
        with within(path.name):
            yield region(name, painted(read_strokes(path)), size)
