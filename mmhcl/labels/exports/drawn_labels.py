"""The masks of an export, read by the names of their shapes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mmhcl.errors import InputError
from mmhcl.labels.class_tables import Entry
from mmhcl.labels.label_files import Value
from mmhcl.labels.label_space import NO_CLASS, UNPAINTED, LabelSpace
from mmhcl.labels.legends import Legend
from mmhcl.labels.named_values import NamedValues
from mmhcl.labels.reading import class_of_unpainted, describe_unpainted, parse_label_format

from .painted_masks import PaintedMasks


class DrawnLabels:
    """As ``Labels``, for shapes. Their names are read as those in a table of classes are."""

    def __init__(self, masks: PaintedMasks, space: LabelSpace, label_format: str = 'auto') -> None:
        first = next(iter(masks.held))
        label_format, unpainted = parse_label_format(label_format)
        if label_format != 'auto':
            raise InputError(
                f'--label-format {label_format} is for masks, but {first} holds named shapes.'
            )
        survey = {path: {Value(id_, None) for id_ in ids} for path, ids in masks.held.items()}
        listed = {0: 'background'} | {id_: name for name, id_ in masks.ids.items()}
        names = {value: [listed[value.number or 0]] for held in survey.values() for value in held}
        table = Legend(first, tuple(Entry(name, id_) for name, id_ in masks.ids.items()))
        reading = NamedValues(table, survey, space, names, is_sure=True, are_shapes=True).read()
        blank = class_of_unpainted([(survey, reading)], space, unpainted)
        if unpainted is not None:  # the user's word holds even where a class is called background
            reading[Value(0, None)] = UNPAINTED
        classes = [reading.get(Value(id_, None), NO_CLASS) for id_ in listed]
        self._classes = np.array([blank if c == UNPAINTED else c for c in classes], np.int16)
        if (self._classes == NO_CLASS).all():
            raise InputError(f'No pixel of {first} or any other label has a class.')
        self._masks, self.shapes = masks, masks.shapes
        self.remarks = [*_remarks(masks, space, int(self._classes[0]))]

    def read(self, path: Path) -> np.ndarray:
        """The HxW class indices of one of the masks; ``NO_CLASS`` where it is ignored."""
        return self._classes.take(self._masks.read(path))

    def read_strictly(self, path: Path) -> np.ndarray | None:
        """As ``PaintedMasks.read_strictly``."""
        ids = self._masks.read_strictly(path)
        return None if ids is None else self._classes.take(ids)


def _remarks(masks: PaintedMasks, space: LabelSpace, blank: int) -> Iterator[str]:
    def share(key: str) -> str:
        fraction = masks.pixels[key] / masks.pixels['all']
        return f'{fraction:.1%}' if fraction >= 0.001 else 'under 0.1%'

    if masks.pixels['unpainted']:
        yield describe_unpainted(blank, space, share('unpainted'))
    if masks.pixels['contested']:
        rule = 'as in LabelMe' if masks.is_layered else 'unless the other lies inside it'
        yield (
            f'Where shapes of different classes overlap ({share("contested")} of the pixels), the '
            f'later one in the export is on top, {rule}.'
        )
    if masks.notes:
        counts = '; '.join(f'{note.text} ({count:,})' for note, count in masks.notes.items())
        yield f'The labels also hold {counts}.'
