"""Parsing the tables of classes that annotation tools, and people, put beside their masks."""

import csv
import re
from collections.abc import Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from mmhcl.errors import InputError
from mmhcl.io.documents import plain, read_document, read_text, whole_number

from .label_files import Colour

TEXTS, DOCUMENTS = ('.txt', '.csv', '.tsv'), ('.json', '.yaml', '.yml')
SUPERVISELY = 'obj_class_to_machine_color.json'
MAX_LINE = 1000

# What a column or a key may be called, the most telling first.
_NAMES = ('class name', 'label name', 'name', 'title', 'class', 'label', 'category')
_IDS = ('pixel value', 'value', 'class id', 'label id', 'id', 'class index', 'index', 'train id')
_COLOURS = (('r', 'g', 'b'), ('red', 'green', 'blue'), ('color',), ('colour',), ('rgb',), ('hex',))
_SECTIONS = ('id2label', 'label_map', 'classes', 'class_names', 'labels', 'names', 'categories')

_GAP = '[ ,;:=|]+'
_NUMBER = r'\d+(?:\.0+)?'
_RGB = '[ ,;]+'.join([_NUMBER] * 3)
_FIELDS = dict(
    name='(?P<name>.*?[^ ,;:=|])',
    id=f'(?P<id>-?{_NUMBER})',
    rgb=rf'(?P<rgb>[(\[]?{_RGB}[)\]]?|#[0-9a-fA-F]{{6}})',
    cvat=rf'(?P<name>.*?\S) ?: ?(?P<rgb>{_RGB}) ?(:.*)?',  # then parts and actions
)
_FORMS = [
    re.compile(_GAP.join(_FIELDS[field] for field in form.split()))
    for form in (
        *('cvat', 'id name rgb', 'id rgb name', 'name id rgb'),
        *('rgb name', 'name rgb', 'id name', 'name id'),
    )
]


class Entry(NamedTuple):
    """A class of a table. In a plain list it has neither an id nor a colour."""

    name: str
    id: int | None = None
    colour: Colour | None = None


def read_class_table(path: Path) -> list[Entry]:
    """The classes in the file's order; none if it is a document of something else."""
    try:
        if path.suffix.lower() not in DOCUMENTS:
            if not (entries := _from_text(read_text(path))):
                raise InputError('it lists no class.')
        else:
            entries = _from_document(read_document(path))
        if len({(entry.id is None, entry.colour is None) for entry in entries}) > 1:
            raise InputError('only some of its classes have an id, or a colour.')
    except (InputError, csv.Error) as error:
        raise InputError(f'The table of classes {path}: {error}') from None
    if path.name.lower() == SUPERVISELY:  # its "colours" are ids, three times over
        return [one._replace(id=one.colour[0]) if one.colour else one for one in entries]
    return entries


def _from_text(text: str) -> list[Entry]:
    lines = {}
    for number, line in enumerate(text.splitlines(), start=1):
        if len(line) > MAX_LINE:
            raise InputError(f'line {number} is longer than the limit of {MAX_LINE:,} characters.')
        if _bare(line) and not re.match('(?i)#(?![0-9a-f]{6}\\b)|sep=', _bare(line)):
            lines[f'line {number} ({line.strip()[:60]!r})'] = line
    for at, line in enumerate(lines.values()):
        delimiter = max(',;\t|', key=line.count)
        header = [_heading(cell) for cell in _cells(line, delimiter)]
        if set(header).isdisjoint(_NAMES) or re.search(r'(?<![^\s,;:"|])\d', line):
            continue
        rows = dict([*lines.items()][at + 1 :])  # what is above a header is a title
        if _ids(header) or _colour_columns(header):
            cells = {where: _cells(row, delimiter) for where, row in rows.items()}
            return [_entry(dict(zip_longest(header, cells[w], fillvalue='')), w) for w in rows]
        if at == 0:
            return _without_header(rows)
    return _without_header(lines)


def _without_header(lines: Mapping[str, str]) -> list[Entry]:
    """Lines that all have one of ``_FORMS``, or else only names."""
    rows = {where: _bare(line) for where, line in lines.items()}
    matches = [{where: form.fullmatch(row) for where, row in rows.items()} for form in _FORMS]
    best = max(matches, key=lambda found: sum(map(bool, found.values())))
    if all(best.values()):
        return [_entry(match.groupdict(), where) for where, match in best.items() if match]
    # A name may end in a number, as "zone 1" does.
    if not any(best.values()) or (best is matches[-1] and not next(iter(best.values()))):
        for where, row in rows.items():
            if re.search(r'\d ?[,;:|]|[,;:|] ?\d', row):
                raise InputError(f'{where} is no name, alone or with an id or a colour R,G,B.')
        names = [*rows.values()]
        return [Entry(name.strip()) for name in (names if names[1:] else names[0].split(','))]
    odd = next(where for where, match in best.items() if not match)
    usual = next(where for where, match in best.items() if match)
    raise InputError(f'{odd} does not have the form of {usual}.')


def _from_document(document: Any) -> list[Entry]:
    if isinstance(document, dict) and 'map' in document and whole_number(document['map']) is None:
        return []  # a label map of ours
    if isinstance(document, dict):
        sections = (document.get(key) for key in _SECTIONS)
        section = next((one for one in sections if _is_section(one)), None)
        document = document if section is None else section
    if isinstance(document, dict):
        return [_entry(_pair(key, value), f'the entry {key!r}') for key, value in document.items()]
    if not isinstance(document, list) or all(whole_number(one) is not None for one in document):
        return []
    return [_entry(_record(one), f'entry {at}') for at, one in enumerate(document, start=1)]


def _record(item: Any) -> dict[str, Any]:
    if not isinstance(item, dict):
        return dict(name=item)
    record = {_heading(key): value for key, value in item.items()}
    if 'shape' in record:  # Supervisely's, whose ids are those of its database
        record.pop('id', None)
    return record


def _is_section(value: Any) -> bool:
    """As opposed to the colour of a class that has a section's name."""
    is_colour = isinstance(value, list) and None not in map(whole_number, value) and _colour(value)
    return isinstance(value, list | dict) and not is_colour


def _pair(key: str, value: Any) -> dict[str, Any]:
    known = {'name' if whole_number(key) is None else 'id': key}
    if isinstance(value, dict):
        return known | _record(value)
    if whole_number(value) is not None:
        return dict(name=key, id=value)
    if 'id' in known and not isinstance(value, list):
        return dict(id=key, name=value)
    return dict(name=key, rgb=value)


def _entry(record: Mapping[str, Any], where: str) -> Entry:
    name = next((record[key] for key in _NAMES if key in record), None)
    if not _is_name(name):
        raise InputError(f'{where} names no class.')
    id_ = colour = None
    if columns := _ids(record):
        if len(ids := {whole_number(record[column]) for column in columns}) > 1:
            raise InputError(f'{where} has two ids: {" and ".join(columns)}. Keep one.')
        if (id_ := ids.pop()) is None:
            raise InputError(f'{where} has no whole number as its {columns[0]}.')
    if columns := _colour_columns(record):
        colour = _colour([record[column] for column in columns])
        if colour is None and id_ is None:
            raise InputError(f'{where} has no colour as R,G,B from 0 to 255, and no id.')
    return Entry(str(name).strip(), id_, colour)


def _is_name(value: Any) -> bool:
    return isinstance(value, str | int) and bool(str(value).strip())


def _ids(headings: Mapping | list) -> list[str]:
    found = [heading for heading in _IDS if heading in headings]
    return found[:1] if 'pixel value' in found else found


def _colour_columns(headings: Mapping | list) -> list[str]:
    return next(([*columns] for columns in _COLOURS if set(columns) <= set(headings)), [])


def _colour(parts: list) -> Colour | None:
    text = ' '.join(map(str, parts)).strip()
    if re.fullmatch('#?[0-9a-fA-F]{6}', text):
        levels: list[Any] = [*bytes.fromhex(text.lstrip('#'))]
    else:
        levels = [whole_number(level) for level in re.findall(r'[-.\d]+', text)]
    is_valid = len(levels) == 3 and all(level in range(256) for level in levels)
    return (levels[0], levels[1], levels[2]) if is_valid else None


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _heading(cell: str) -> str:
    """'ClassNames' is 'class name'."""
    words = plain(re.sub('(?<=[a-z])(?=[A-Z])', ' ', cell))
    return re.sub('(?<=class)es$|(?<=[^s])s$', '', words)


def _bare(line: str) -> str:
    """Without quotes, and the empty cells that a spreadsheet adds."""
    return ' '.join(line.replace('"', '').split()).strip(' ,;|')
