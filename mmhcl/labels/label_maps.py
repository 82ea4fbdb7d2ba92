"""Label maps: JSON or YAML files that score a model on another dataset's classes."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from mmhcl.errors import InputError
from mmhcl.io.documents import read_document, unique_keys, whole_number
from mmhcl.io.paths import user_path
from mmhcl.io.wording import fold

from .label_space import IGNORE_IDS, NO_CLASS, LabelSpace

FORMAT_VERSION = 1
_SECTIONS = ('format_version', 'map', 'classes', 'remap', 'palette')
_MAP_ALIASES = ('mapping', 'label_map')
_NO_CLASS_WORDS = ('null', '~', 'none', 'ignore')


def read_label_map(path: str | os.PathLike, model_classes: Sequence[str]) -> LabelSpace:
    """Read a label map for a model with these classes. docs/evaluate.md lists the forms."""
    try:
        return _label_space(_sections(read_document(user_path(path))), model_classes)
    except InputError as error:
        raise InputError(f'Label map {path}: {error}') from None


def _sections(document: Any) -> dict[str, Any]:
    """Bring the short forms into the full one."""
    if not isinstance(document, (list, dict)):
        raise InputError(
            'expected a list with the label id of each model class, as in [6, 5, 4], or a '
            'mapping from model class to label id, as in {"road": 0, "sky": 6}.'
        )
    if isinstance(document, list):
        return {'map': document}
    if not any(isinstance(value, (list, dict)) for value in document.values()):
        return {'map': document}
    sections = unique_keys(
        ('map' if fold(key) in _MAP_ALIASES else fold(key), value)
        for key, value in document.items()
    )
    for key in sections:
        if key not in _SECTIONS:
            raise InputError(
                f'unknown section {key!r}. The sections are {", ".join(_SECTIONS)}, and in '
                '`map` each model class has one label id.'
            )
    if whole_number(sections.get('format_version', FORMAT_VERSION)) != FORMAT_VERSION:
        raise InputError(
            f'format_version is {sections["format_version"]}; this mmhcl reads {FORMAT_VERSION}.'
        )
    if 'map' not in sections:
        raise InputError('it has no `map`, which gives the label id of each model class.')
    return sections


def _label_space(sections: Mapping[str, Any], model_classes: Sequence[str]) -> LabelSpace:
    names = _label_names(sections['classes']) if 'classes' in sections else None
    entries = _by_model_class(sections['map'], model_classes)
    targets = [
        _label_id(entry, names, f'model class {name!r}')
        for name, entry in zip(model_classes, entries, strict=True)
    ]
    if names is None:  # each label class is named after the model classes that it stands for
        names = {
            id_: ' + '.join(n for n, t in zip(model_classes, targets, strict=True) if t == id_)
            for id_ in targets
            if id_ is not None
        }
    if len(names) < 2:
        raise InputError(
            'it leaves fewer than two classes to score. 255 means "no class" here: for 0/255 '
            'masks, map the background to 0 and the foreground to 1.'
        )
    ids = sorted(names)
    class_of: dict[int | None, int] = {None: NO_CLASS} | {id_: i for i, id_ in enumerate(ids)}
    from_file = dict.fromkeys(IGNORE_IDS, NO_CLASS) | {id_: class_of[id_] for id_ in ids}
    if 'remap' in sections:
        for id_, entry in _by_id(sections['remap'], 'remap').items():
            from_file[id_] = class_of[_label_id(entry, names, f'id {id_} in `remap`')]
    return LabelSpace(
        names=[names[id_] for id_ in ids],
        ids=ids,
        from_file=from_file,
        from_model=[class_of[target] for target in targets],
        palette=_palette(sections['palette'], len(ids)) if 'palette' in sections else None,
        remapped='remap' in sections,
        given='names' if 'classes' in sections and 'remap' not in sections else 'ids',
    )


def _by_model_class(entries: Any, classes: Sequence[str]) -> list[Any]:
    if isinstance(entries, list):
        if len(entries) != len(classes):
            raise InputError(
                f'it lists {len(entries)} label ids, but the model has {len(classes)} classes: '
                f'{", ".join(classes)}.'
            )
        return entries
    if not isinstance(entries, dict):
        raise InputError(f'`map` must be a list or a mapping, not {entries!r}.')
    found = {}
    for key, entry in entries.items():
        index = _look_up(key, dict(enumerate(classes)))
        if index is None:
            raise InputError(
                f'the model has no class {key!r}. Keys are its classes, by index from 0 or by '
                f'name: {", ".join(classes)}.'
            )
        if index in found:
            raise InputError(f'model class {index} ({classes[index]}) is mapped twice.')
        found[index] = entry
    if missing := [name for index, name in enumerate(classes) if index not in found]:
        raise InputError(
            f'these model classes are not mapped: {", ".join(missing)}. Give each a label id, '
            'or null if the labels have no such class.'
        )
    return [found[index] for index in range(len(classes))]


def _by_id(entries: Any, section: str) -> dict[int, Any]:
    if isinstance(entries, list):
        return dict(enumerate(entries))
    if not isinstance(entries, dict):
        raise InputError(f'`{section}` must be a list or a mapping, not {entries!r}.')
    found = {}
    for key, entry in entries.items():
        id_ = whole_number(key)
        if id_ is None:
            raise InputError(f'the keys of `{section}` are label ids, and {key!r} is not one.')
        if id_ in found:
            raise InputError(f'id {id_} appears twice in `{section}`.')
        found[id_] = entry
    return found


def _label_names(entries: Any) -> dict[int, str]:
    names = _by_id(entries, 'classes')
    for id_, name in names.items():
        if not isinstance(name, (str, int)) or not str(name).strip():
            raise InputError(f'class {id_} in `classes` needs a name, not {name!r}.')
    return {id_: str(name).strip() for id_, name in names.items()}


def _label_id(entry: Any, names: Mapping[int, str] | None, owner: str) -> int | None:
    """The label id that ``entry`` stands for; None where it says that there is none."""
    if entry is None:
        return None
    if names is not None and (id_ := _look_up(entry, names)) is not None:
        return id_
    id_ = whole_number(entry)
    if id_ in (-1, *IGNORE_IDS) or fold(entry) in _NO_CLASS_WORDS:
        return None
    if names is None and id_ is not None and id_ >= 0:
        return id_
    if names is None:
        expected = 'a label id from 0 (names need a `classes` section)'
    else:
        expected = 'one of the label classes: ' + ', '.join(f'{i} {n}' for i, n in names.items())
    raise InputError(f'{owner} is mapped to {entry!r}. Expected null or {expected}.')


def _look_up(key: Any, names: Mapping[int, str]) -> int | None:
    """The class that has ``key`` as its number or its name."""
    matches = {id_ for id_, name in names.items() if name == str(key)}
    matches = matches or {id_ for id_, name in names.items() if fold(name) == fold(key)}
    matches |= {id_ for id_ in names if id_ == whole_number(key)}
    if len(matches) > 1:
        raise InputError(
            f'{key!r} could be any of the classes {sorted(matches)}. Write `map` as a list of '
            'label ids, and give the label classes distinct names that are not numbers.'
        )
    return matches.pop() if matches else None


def _palette(entries: Any, count: int) -> list[list[int]]:
    rows = entries if isinstance(entries, list) else []
    colours = [
        [whole_number(value) for value in row] if isinstance(row, list) else [] for row in rows
    ]
    valid = [[value for value in row if value is not None and 0 <= value < 256] for row in colours]
    if valid != colours or [len(row) for row in valid] != [3] * count:
        raise InputError(f'`palette` must list {count} colours, each [R, G, B] from 0 to 255.')
    return valid
