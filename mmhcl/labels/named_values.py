"""The values of label files, as a table of classes names them. Names decide, not ids."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from mmhcl.errors import InputError
from mmhcl.io.documents import plain
from mmhcl.io.wording import abridge

from .class_tables import Entry
from .label_files import BLACK, TRANSPARENT, VOC_BORDER, Colour, Value
from .label_space import (
    IGNORE_IDS,
    NO_CLASS,
    UNPAINTED,
    LabelSpace,
    class_key,
    is_background,
)
from .label_values import Reading, Survey, classes_of_numbers, holder, values_in
from .legends import Legend
from .unknown_names import advise_on_names

_UNLABELLED = ('unlabeled', 'unlabelled')
_VOID = ('ignore', 'ignored', 'void', *_UNLABELLED)
# VOC's colours, which LabelMe gives its ids: an id's bits are dealt out to red, green and blue.
_VOC_IDS = {
    tuple(sum((id_ >> 3 * bit + band & 1) << 7 - bit for bit in range(3)) for band in range(3)): id_
    for id_ in range(256)
}


@dataclass(frozen=True)
class NamedValues:
    """What a table calls each value of some files.

    Attributes:
        names: None for a value that it doesn't list, and several for one that it lists again.
        is_sure: Whether the files are known to follow it, rather than the config.
        by_colour: Whether it names them by their colours, rather than their ids.
        fault: Why it can't name them at all.
        are_shapes: Whether the files hold the names themselves, and the ids are only ours.
    """

    legend: Legend
    survey: Survey
    space: LabelSpace
    names: Mapping[Value, list[str]]
    is_sure: bool
    by_colour: bool = False
    fault: str = ''
    are_shapes: bool = False

    def read(self) -> Reading:
        """The class of each value."""
        if self.fault:
            raise InputError(self.fault)
        found = {value: self._class(value) for value in sorted(self.names, key=str)}
        if unknown := [value for value, index in found.items() if index is None]:
            raise InputError(self._describe_unknown(unknown))
        return {value: index for value, index in found.items() if index is not None}

    def matches(self) -> Reading:
        """The class of each value that has the name of one. None, if the table is not of these."""
        if not self.is_sure and not all(self.names.values()):
            return {}
        found = {value: self._match(names[0]) for value, names in self.names.items() if names}
        return {value: index for value, index in found.items() if index is not None}

    def _match(self, name: str) -> int | None:
        if (index := self.space.index_of(name)) is None:
            return None
        # By its id, the config may ignore a class, and a label map may merge it with another.
        by_id = self.space.from_file.get(self.space.ids[index], index)
        return by_id if by_id == NO_CLASS or self.space.remapped else index

    def _class(self, value: Value) -> int | None:
        names, space = self.names[value], self.space
        path, table = holder(self.survey, value.__eq__), self.legend.path
        if len(names) != 1:
            fault = f'gives to {" and ".join(names)}' if names else 'does not list'
            number = value.number if value.number is not None else _grey(value)
            is_id = number is not None and not self.by_colour
            what = f'the id {number}' if is_id else f'the colour RGB {value.shown}'
            raise InputError(f'{path} holds {what}, which {table} {fault}.')
        (name,) = names
        if (match := self._match(name)) is not None:
            return match
        listed = {class_key(entry.name) for entry in self.legend.entries}
        free = [index for index, one in enumerate(space.names) if class_key(one) not in listed]
        # A class that was renamed is known by its colour, unless any tool might have picked that.
        is_stock = set(value.shown) <= {0, 64, 128, 192, 255}
        is_telling = self.by_colour and (not is_stock or class_key(name) in ('background', *_VOID))
        for index in free:
            if is_telling and space.palette and tuple(space.palette[index]) == value.shown:
                return index
        is_blank = value.shown in (BLACK, TRANSPARENT) or value.number == 0
        if is_background(name) or (plain(name) in _UNLABELLED and is_blank and 0 in free):
            # Of two classes, only the other gets painted.
            return 0 if len(space.names) == 2 and free == [0] else UNPAINTED
        return NO_CLASS if plain(name) in _VOID else None

    def _describe_unknown(self, values: list[Value]) -> str:
        space, path = self.space, holder(self.survey, values[0].__eq__)
        unknown = {class_key(self.names[value][0]): self.names[value][0] for value in values[::-1]}
        is_listed = {entry.name for entry in self.legend.entries}.__contains__
        held = sorted(filter(is_listed, {names[0] for names in self.names.values()}))
        advice = "\nIf its ids are those of the config's dataset, pass --label-format ids."
        ids = {index: v.number for v, index in self.matches().items() if index != NO_CLASS}
        are_other_ids = any(id_ not in (None, space.ids[i]) for i, id_ in ids.items())
        if self.by_colour or self.are_shapes or are_other_ids:
            advice = ''
        table = '' if self.are_shapes else f', by {self.legend.path}'
        return (
            f'{path} holds {self.names[values[0]][0]!r}{table}, but no class has that name. '
            f'{advise_on_names(sorted(unknown.values()), held, space)}{advice}'
        )


def name_values(
    legend: Legend, survey: Survey, space: LabelSpace, label_format: str = 'auto'
) -> NamedValues | None:
    """Look up the values of files of one kind. None where the table has nothing to say of them."""
    values = values_in(survey)
    colours = _names_by((entry, entry.colour) for entry in legend.entries if entry.colour)
    if colours and label_format in ('auto', 'colours') and _covers(colours, values, legend):
        colours = {BLACK: ['background'], VOC_BORDER: ['void']} | colours
        names = {v: colours.get(BLACK if v.shown == TRANSPARENT else v.shown, []) for v in values}
        is_sure = legend.claim != 'doubtful' or all(names.values())
        return NamedValues(legend, survey, space, names, is_sure, by_colour=True)
    if label_format == 'colours' or space.given == 'ids':
        return None
    return _by_ids(legend, survey, space, label_format)


def _covers(colours: Mapping[Colour, list[str]], values: set[Value], legend: Legend) -> bool:
    """Whether these are the values of colour masks, and not ids that lie beside the table."""
    painted = {value.shown for value in values} - {BLACK, VOC_BORDER}
    if next(iter(values)).number is None:
        return not painted or any(one in colours or len(set(one)) > 1 for one in painted)
    if next(iter(values)).colour is None and legend.entries[0].id is not None:
        return False
    return bool(painted) and painted <= colours.keys()


def _by_ids(legend: Legend, survey: Survey, space: LabelSpace, label_format: str) -> NamedValues:
    entries = legend.entries
    numbers, are_stored = _numbers(values_in(survey), legend, label_format)
    # One that only repeats the model's classes may as well give their indices in the model.
    repeats = [class_key(entry.name) for entry in entries] == [*map(class_key, space.names)]
    has_claim = legend.claim == 'certain' or (legend.claim == 'likely' and not repeats)
    is_of_colours = entries[0].id is None and entries[0].colour is not None
    is_sure = legend.claim == 'named' or (has_claim and are_stored and not is_of_colours)
    first, fault = 0, ''
    if entries[0].id is None and not (is_of_colours or repeats):
        first, fault = _first_id(legend, set(numbers.values()), space)
    ids = _names_by((e, first + at if e.id is None else e.id) for at, e in enumerate(entries))
    ids = dict(sorted(({0: ['background']} | ids).items()))
    ids.pop(-1, None)

    # The table's own classes tell whether 255 is the foreground of a binary mask.
    indices: dict = dict.fromkeys(IGNORE_IDS, NO_CLASS) | {id_: at for at, id_ in enumerate(ids)}
    if set(numbers.values()) <= indices.keys():
        own = LabelSpace([names[0] for names in ids.values()], [*ids], indices, [])
        held = {path: {numbers[value] for value in one} for path, one in survey.items()}
        try:
            indices = dict(classes_of_numbers(held, own, label_format))
        except InputError as error:
            fault = fault or f'By {legend.path}: {error}'
    listed = dict(enumerate(ids.values())) | {NO_CLASS: ['void']}
    names = {v: listed[indices[n]] if n in indices else [] for v, n in numbers.items()}
    named = NamedValues(legend, survey, space, names, is_sure, fault=fault)
    if is_sure and label_format == 'auto' and (disputed := _shown_otherwise(named)):
        raise InputError(
            f'{holder(survey, disputed.__contains__)} gives different classes by its indices, as '
            f"{legend.path} names them, and by the model's colours. Choose with --label-format "
            'ids or --label-format colours.'
        )
    return named


def _numbers(values: set[Value], legend: Legend, label_format: str) -> tuple[dict, bool]:
    """The id of each value, and whether the files store it, rather than a colour for it."""
    greys = {value: _grey(value) for value in values}
    levels = set(greys.values())
    if next(iter(values)).number is None:
        if None not in levels:
            return greys, True
        return {value: _VOC_IDS.get(value.shown, greys[value]) for value in values}, False
    # A program that shrinks PNGs turns greys into a palette, with indices of its own.
    ids = {entry.id for entry in legend.entries} - {None} or set(range(len(legend.entries) + 1))
    are_ids = len(levels) == len(values) and levels <= {0, 255, *ids}
    is_binary = levels == {0, 255} and 255 not in ids
    if label_format == 'grey' or (label_format == 'auto' and are_ids and not is_binary):
        return greys, True
    return {value: value.number for value in values}, True


def _shown_otherwise(named: NamedValues) -> set[Value]:
    """The values of palette files that show the model's colour for another class."""
    owners = {tuple(colour): index for index, colour in enumerate(named.space.palette or ())}
    shown = {v for v in named.names if v.number is not None and v.colour and _grey(v) is None}
    if any(v.shown not in owners for v in shown) or all(
        _VOC_IDS.get(v.shown) == v.number for v in shown
    ):
        return set()
    return {v for v, index in named.matches().items() if owners.get(v.shown, index) != index}


def _first_id(legend: Legend, held: set[int], space: LabelSpace) -> tuple[int, str]:
    """The id of the first line in a list of names, and any doubt about it."""
    names, classes = (
        [class_key(entry.name) for entry in legend.entries],
        [*map(class_key, space.names)],
    )
    if legend.entries[0].name == '__ignore__':  # as LabelMe numbers it
        return -1, ''
    if names[0] in ('background', *_VOID):
        return 0, ''
    is_last_held = len(names) in held or (len(names) == 1 and not held.isdisjoint(IGNORE_IDS))
    if names == classes[1:] and classes[0] == 'background':
        return 1, ''
    if names[0] in classes and classes[0] not in names and is_last_held:
        return 1, ''
    lacks_background = 'background' in classes and 'background' not in names
    if names[0] in classes and not (is_last_held or lacks_background or 0 not in space.ids):
        return 0, ''
    return 0, (
        f'{legend.path} does not say which id its first line, {legend.entries[0].name!r}, has in '
        f'masks of the classes {abridge(space.names, 20)}. Write each id before its name, as in '
        f'"1 {space.names[-1]}". If the ids are the config\'s, pass --label-format ids.'
    )


def _names_by(pairs: Iterable[tuple[Entry, Any]]) -> dict[Any, list[str]]:
    names: dict[Any, list[str]] = defaultdict(list)
    for entry, key in pairs:
        if entry.name not in names[key]:
            names[key].append(entry.name)
    return dict(names)


def _grey(value: Value) -> int | None:
    colour = BLACK if value.shown == TRANSPARENT else value.shown
    return colour[0] if len(set(colour)) == 1 else None
