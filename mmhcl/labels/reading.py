"""A set of label files, read by the table of classes that came with them, or by the config."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from mmhcl.errors import InputError
from mmhcl.io.wording import abridge, tell

from .label_files import Value, read_label_file
from .label_space import IGNORE_IDS, NO_CLASS, UNPAINTED, LabelSpace
from .label_values import (
    Reading,
    Survey,
    choose_reading,
    has_label_ids,
    holder,
    space_of,
    values_in,
)
from .legends import LegendFinder
from .named_values import NamedValues, name_values

LABEL_FORMATS = ('auto', 'ids', 'binary', 'colours', 'grey')
_WHITE = (255, 255, 255)


class Labels:
    """Label files, all checked up front, that are read as class indices of ``space``.

    ``legend`` gives the table of classes that came with a file, if any did. Files that may be
    ``partial`` can leave pixels out, as transparent or as the ignore index.

    Attributes:
        are_named: Whether tables have named all the values, so that the config had no say.
        remarks: What a reader of the result has to know of how they were read.
    """

    def __init__(
        self,
        paths: Iterable[Path],
        space: LabelSpace,
        label_format: str = 'auto',
        legend: LegendFinder | None = None,
        partial: bool = False,
    ):
        label_format, unpainted = parse_label_format(label_format)
        self.shapes: dict[Path, tuple[int, ...]] = {}
        kinds: dict[tuple, dict[Path, set[Value]]] = defaultdict(dict)
        self._partial, opaque = partial, set()
        for path in paths:
            file = read_label_file(path, partial)
            if file.unpainted is None:  # in the others, transparency tells what is unpainted
                opaque.add(path)
            self.shapes[path] = file.codes.shape
            kind = legend and legend(path), *file.kind, has_label_ids(path)
            kinds[kind][path] = set(file.values.values())

        readings, tables, self.are_named = [], [], True
        for (table, *_), survey in kinds.items():
            named = table and name_values(table, survey, space, label_format)
            reading, named = _read(survey, space, label_format, named)
            self.are_named &= named is not None
            tables += [str(table.path)] if named else []
            if guessed := _guessed_whites(reading, space, named):
                if partial and label_format == 'auto':
                    _refuse_guess({p: survey[p] for p in survey if p in opaque}, guessed, space)
                tell(f'Reading white in the labels as {space.names[min(guessed.values())]!r}.')
            readings.append((survey, reading))
        if tables:
            tell(f"Reading the labels' classes by {abridge(dict.fromkeys(tables), 2)}.")

        blank = class_of_unpainted(readings, space, unpainted)
        has_unpainted = any(UNPAINTED in reading.values() for _, reading in readings)
        self.remarks = [describe_unpainted(blank, space)] if has_unpainted else []
        self._readings: dict[Path, Reading] = {}
        for survey, reading in readings:
            settled = {v: blank if index == UNPAINTED else index for v, index in reading.items()}
            self._readings.update(dict.fromkeys(survey, settled))
        if all(set(reading.values()) == {NO_CLASS} for reading in self._readings.values()):
            raise InputError(
                f'Every pixel of {next(iter(self.shapes))} and any other labels is marked as '
                'ignored, so there is nothing to score.'
            )

    def read(self, path: Path) -> np.ndarray:
        """The HxW class indices of one of the files; ``NO_CLASS`` where it is ignored."""
        return read_label_file(path, self._partial).classes(self._readings[path])


def parse_label_format(text: str) -> tuple[str, str | None]:
    """The format, and what is said of unpainted pixels, as in ``'colours,unpainted=soil'``."""
    start, is_said, unpainted = text.partition('unpainted=')
    label_format = start.rstrip(', ') or 'auto'
    if label_format not in LABEL_FORMATS:
        raise InputError(
            f'Unknown label format {text!r}; choose from {", ".join(LABEL_FORMATS)} and '
            'unpainted=CLASS.'
        )
    return label_format, unpainted if is_said else None


def describe_unpainted(index: int, space: LabelSpace, share: str = '') -> str:
    """What has become of them: the class of this index."""
    fate = 'are ignored' if index == NO_CLASS else f'count as {space.names[index]!r}'
    return f'The unpainted pixels of the labels {share and f"({share}) "}{fate}.'


def _read(
    survey: Survey, space: LabelSpace, label_format: str, named: NamedValues | None
) -> tuple[Reading, NamedValues | None]:
    """The reading of files of one kind, and their table if it is by that."""
    is_told = label_format != 'auto' or space.given is not None
    if named and named.is_sure:
        try:
            return named.read(), named
        except InputError:
            # With names that are unknown here, the user may still vouch for the ids.
            if not is_told or named.by_colour:
                raise
    try:
        reading = choose_reading(survey, space_of(next(iter(survey)), space), label_format)
    except InputError:
        if named and (named.is_sure or named.matches()):
            return named.read(), named
        raise
    matches = named.matches() if named else {}
    disputed = {value for value, index in matches.items() if reading[value] != index}
    if not (named and disputed):
        return reading, None
    if named.is_sure or (space.given == 'names' and label_format == 'auto'):
        return named.read(), named
    if label_format != 'auto':
        return reading, None
    are_colours = any(v.number is None and len(set(v.shown)) > 1 for v in reading)
    table, own = named.legend.path, 'colours' if are_colours else 'ids'
    raise InputError(
        f'{holder(survey, disputed.__contains__)} gives different classes by {table} and by the '
        f'config. Pass --label-map {table} if the labels follow that table, or --label-format '
        f'{own} if they follow the config.'
    )


def _guessed_whites(reading: Reading, space: LabelSpace, named: NamedValues | None) -> Reading:
    """The values that are foreground only because the files look like binary masks."""
    if named and named.by_colour:
        return {}
    if named:
        ids, has_white = [entry.id for entry in named.legend.entries], False
    else:
        ids = [id_ for id_ in IGNORE_IDS if space.from_file[id_] != NO_CLASS]
        palettes = space.palette or (), *space.other_palettes
        has_white = any(_WHITE in map(tuple, palette) for palette in palettes)

    def is_guessed(value: Value) -> bool:
        if value.number is None:
            return value.shown == _WHITE and not has_white and 255 not in ids
        return value.number in IGNORE_IDS and value.number not in ids

    return {value: index for value, index in reading.items() if index >= 0 and is_guessed(value)}


def _refuse_guess(survey: Survey, guessed: Reading, space: LabelSpace) -> None:
    """A 0/255 mask could as well be strokes of background, with the rest unpainted."""
    for value in guessed.keys() & values_in(survey):
        raise InputError(
            f'In {holder(survey, value.__eq__)}, 255 could mean {space.names[guessed[value]]!r} '
            'or unpainted. Pass --label-format binary if it is the foreground, or '
            '--label-format ids if it is unpainted.'
        )


def class_of_unpainted(
    readings: Sequence[tuple[Survey, Reading]], space: LabelSpace, answer: str | None
) -> int:
    """Where the model has no background: no class, if the first class is painted like any other."""
    if answer is not None:
        index = space.index_of(answer)
        if index is None and answer != 'ignore':
            raise InputError(
                f'--label-format unpainted= takes ignore, or one of {abridge(space.names, 20)}; '
                f'not {answer!r}.'
            )
        return NO_CLASS if index is None else index
    painted = {index for _, reading in readings for index in reading.values()} - {NO_CLASS}
    if UNPAINTED not in painted:
        return NO_CLASS
    if space.background is not None:
        return space.background
    # Of two classes, only one usually gets painted, and that may be the first.
    likely = 1 if len(space.names) == 2 and 0 in painted else 0
    if likely in painted:
        return NO_CLASS
    survey, reading = next(one for one in readings if UNPAINTED in one[1].values())
    path = holder(survey, lambda value: reading[value] == UNPAINTED)
    name = space.names[likely]
    raise InputError(
        f'{path} has unpainted pixels, and no label paints {name!r}. Pass --label-format '
        f'{shlex.quote(f"unpainted={name}")} if they are of that class, or --label-format '
        'unpainted=ignore if they have none.'
    )
