"""What the values in a set of label files mean, by the config's ids and colours.

One file seldom tells: 255 is foreground in a binary mask and "ignore" elsewhere, and a palette
PNG may speak by its indices or by its colours. So every reading is tried on the whole set. Those
that fit must agree, or the user is asked to choose.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mmhcl.errors import InputError
from mmhcl.io.wording import ranges, tell

from .cityscapes import LABEL_IDS, LABEL_IDS_ENDING
from .label_files import BLACK, TRANSPARENT, VOC_BORDER, Colour, Value
from .label_space import IGNORE_IDS, NO_CLASS, UNPAINTED, LabelSpace

Survey = Mapping[Path, set[Value]]  # the values that each file holds
Reading = dict[Value, int]  # the class of each value, or NO_CLASS, or UNPAINTED


def values_in(survey: Survey) -> set[Value]:
    return set().union(*survey.values())


def has_label_ids(path: Path) -> bool:
    return path.stem.endswith(LABEL_IDS_ENDING)


def space_of(path: Path, space: LabelSpace) -> LabelSpace:
    """Cityscapes' label ids overlap its train ids, so only a file's name tells them apart."""
    if not has_label_ids(path) or space.remapped:
        return space
    if list(space.ids) == list(range(len(LABEL_IDS))):
        tell(f"Converting Cityscapes' label ids to train ids, as in {path.name}.")
        return space.with_cityscapes_label_ids()
    if max(space.ids) > len(LABEL_IDS):
        return space
    raise InputError(
        f"By its name, {path} holds Cityscapes' label ids, but the classes to score are not "
        "Cityscapes' 19. Use the labelTrainIds files, or a --label-map with a `remap` section."
    )


def choose_reading(survey: Survey, space: LabelSpace, label_format: str) -> Reading:
    """The one that fits the files, which are all of one kind."""
    values = values_in(survey)
    fitting, faults = {}, []
    formats = _plausible_formats(values, label_format)
    if 'colours' in formats and space.other_palettes:
        space = _choose_palette(survey, space)
    for name in formats:
        try:
            fitting[name] = _read_as(name, survey, space, label_format)
        except InputError as fault:
            faults.append(fault)
    if not fitting:
        raise faults[0]

    (name, reading), *others = fitting.items()
    for other_name, other in others:
        # A palette gives the ignore index any colour, often that of the background.
        disputed = {v for v in values if reading[v] != other[v] and v.number not in IGNORE_IDS}
        disputed -= {v for v in disputed if (reading[v], other[v]) == (space.background, UNPAINTED)}
        if disputed:
            raise InputError(
                f'{holder(survey, disputed.__contains__)} gives different classes when read as '
                f'{name} and as {other_name}. Choose with --label-format {name} or '
                f'--label-format {other_name}.'
            )
    return reading


def _choose_palette(survey: Survey, space: LabelSpace) -> LabelSpace:
    """The checkpoint's palette or the config's, whichever lists the most of the colours."""
    fitting = []
    for palette in (space.palette or (), *space.other_palettes):
        with suppress(InputError):
            classes = _classes_of_colours(survey, replace(space, palette=palette))
            fitting.append((len(classes.keys() & map(tuple, palette)), classes, palette))
    if not fitting:
        return space
    most, classes, palette = max(fitting, key=lambda one: one[0])
    for other in (other for count, other, _ in fitting if count == most):
        if disputed := {
            value for value in values_in(survey) if other[value.shown] != classes[value.shown]
        }:
            raise InputError(
                f'{holder(survey, disputed.__contains__)} gives different classes by the palette '
                'of the checkpoint and by that of the config. Put a labelmap.txt beside the '
                'labels, with a line name:R,G,B for each class.'
            )
    return replace(space, palette=palette)


def _plausible_formats(values: set[Value], label_format: str) -> list[str]:
    """The readings to try; the first one's fault is reported if none fits."""
    colours = {value.colour for value in values if value.colour is not None}
    greys = ['grey'] if all(len(set(colour)) == 1 for colour in colours) else []
    if not colours:
        return ['colours'] if label_format == 'colours' else ['ids']
    if label_format in ('colours', 'grey'):
        return [label_format]
    if next(iter(values)).number is None:
        return [*greys, 'colours'] if label_format == 'auto' else ['grey']
    if label_format == 'binary':
        return ['ids', *greys]
    blank_palette = len(colours) == 1 < len(values)
    return ['ids'] if label_format == 'ids' or blank_palette else ['ids', 'colours', *greys]


def _read_as(name: str, survey: Survey, space: LabelSpace, label_format: str) -> Reading:
    values = values_in(survey)
    if name == 'colours':
        by_colour = _classes_of_colours(survey, space)
        return {value: by_colour[value.shown] for value in values}
    numbers = {path: {_number(value, name) for value in held} for path, held in survey.items()}
    by_number = classes_of_numbers(numbers, space, label_format)
    return {value: by_number[_number(value, name)] for value in values}


def _number(value: Value, name: str) -> int | None:
    """A value as an id: the stored number, or else its level of grey, if it is grey."""
    if name == 'ids':
        return value.number
    colour = value.shown
    return colour[0] if name == 'grey' and len(set(colour)) == 1 else None


def holder(survey: Survey, is_wanted: Callable[[Value], bool]) -> Path:
    return next(path for path, values in survey.items() if any(map(is_wanted, values)))


def classes_of_numbers(
    numbers: Mapping[Path, set], space: LabelSpace, label_format: str
) -> Mapping[int | None, int]:
    for path, held in numbers.items():
        if None in held:
            raise InputError(f'{path} holds colours, not ids. Try --label-format colours.')
    if label_format == 'binary' or (label_format != 'ids' and _look_binary(numbers, space)):
        if len(space.ids) != 2:
            raise InputError(
                f'{next(iter(numbers))} is taken for a 0/255 binary mask, but there are '
                f'{len(space.ids)} classes to score. Use a --label-map from those to 0 and 1, or '
                '--label-format ids if 255 marks pixels to ignore.'
            )
        class_of = {0: 0} | dict.fromkeys((1, *IGNORE_IDS), 1)
    else:
        class_of = dict(space.from_file)
    for path, held in numbers.items():
        if unknown := held - class_of.keys():
            known = {id_ for id_, index in class_of.items() if index != NO_CLASS}
            raise InputError(
                f'{path} holds ids out of range: {ranges(unknown)}. The classes have the ids '
                f'{ranges(known)}. {_likely_cause(unknown, space)}'
            )
    return dict(class_of.items())


def _look_binary(numbers: Mapping[Path, set[int]], space: LabelSpace) -> bool:
    """Whether white is foreground. As "ignore", it would leave background and nothing else."""
    whites = {id_ for id_ in IGNORE_IDS if space.from_file[id_] == NO_CLASS}
    with_white = [path for path, held in numbers.items() if held & whites]
    with_ids = [path for path, held in numbers.items() if held - {0, *whites}]
    if not with_white or space.remapped:
        return False
    if len(space.ids) == 2 and with_ids and set(with_white).isdisjoint(with_ids):
        raise InputError(
            f'{with_white[0]} looks like a 0/255 mask, but {with_ids[0]} holds other ids. Pass '
            '--label-format binary if 255 is foreground, or --label-format ids if it is ignored.'
        )
    blank = all(held <= whites for held in numbers.values())
    return not with_ids and not (blank and len(space.ids) > 2)


def _likely_cause(unknown: set[int], space: LabelSpace) -> str:
    if len(space.ids) == 2 and len(unknown) > 3:
        return 'A binary mask with soft edges must be thresholded first.'
    if unknown == {len(space.ids)} and min(space.ids) == 0:
        return (
            'If 0 means "unlabelled", the config needs reduce_zero_label=True. If the last id '
            'does, map it to null in the `remap` section of a --label-map.'
        )
    return 'A --label-map can name further ids under `classes`, or ignore them under `remap`.'


def _classes_of_colours(survey: Survey, space: LabelSpace) -> dict[Colour, int]:
    if space.palette is None:
        raise InputError(
            f'{next(iter(survey))} is a colour mask, and the label map has no `palette` section.'
        )
    owners = defaultdict(list)
    for index, rgb in enumerate(space.palette):
        owners[tuple(rgb)].append(index)
    colours = {value.shown for values in survey.values() for value in values}
    unlisted = {VOC_BORDER: NO_CLASS, BLACK: UNPAINTED, TRANSPARENT: UNPAINTED}
    for colour in sorted(colours):
        if len(owners[colour]) == 1 or (not owners[colour] and colour in unlisted):
            continue
        if owners[colour]:
            fault = 'is shared by ' + ' and '.join(space.names[i] for i in owners[colour])
        elif owners[colour[::-1]]:
            fault = 'is in the palette only with red and blue swapped, as in a mask saved as BGR'
        else:
            fault = 'is not in the palette'
        path = holder(survey, lambda value: value.shown == colour)  # noqa: B023
        raise InputError(
            f'{path} holds the colour RGB {colour}, which {fault}. Use labels of '
            'class ids, or a --label-map with a `palette` section.'
        )
    return {colour: owners[colour][0] if owners[colour] else unlisted[colour] for colour in colours}
