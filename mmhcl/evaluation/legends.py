"""CVAT's ``labelmap.txt``, which names the colours of the masks that it comes with."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mmhcl.errors import InputError
from mmhcl.evaluation.label_files import TRANSPARENT, Colour, Value
from mmhcl.evaluation.label_space import NO_CLASS, LabelSpace
from mmhcl.io.documents import read_text
from mmhcl.io.paths import PathLike, user_path
from mmhcl.io.wording import abridge, fold, tell, warn

NAME = 'labelmap.txt'
# label:color_rgb:parts:actions
_LINE = re.compile(r'(.*?\S)\s*: *([0-9]{1,3}) *, *([0-9]{1,3}) *, *([0-9]{1,3}) *(:.*)?')
_VOID = ('ignore', 'ignored', 'void', 'unlabeled', 'unlabelled')


def is_background(name: str) -> bool:
    return _plain(name) in ('background', 'bg')


@dataclass(frozen=True)
class Legend:
    """The names that a file gives each colour."""

    path: Path
    names: Mapping[Colour, list[str]]

    def covers(self, values: set[Value]) -> bool:
        """Whether these are the values of colour masks, and not ids that lie beside it."""
        colours = [value.colour for value in values if value.colour not in (None, (0, 0, 0))]
        if any(value.number is None for value in values):
            return any(colour in self.names or len(set(colour or ())) > 1 for colour in colours)
        return bool(colours) and all(colour in self.names for colour in colours)

    def read(self, survey: Mapping[Path, set[Value]], space: LabelSpace) -> dict[Value, int]:
        """The class of each value that the files hold."""
        tell(f"Reading the labels' colours by {self.path}.")
        holders = {value: path for path, values in reversed([*survey.items()]) for value in values}
        return {value: self._class(value.colour, path, space) for value, path in holders.items()}

    def _class(self, colour: Colour | None, holder: Path, space: LabelSpace) -> int:
        colour = (0, 0, 0) if colour is None or colour == TRANSPARENT else colour
        names = self.names.get(colour, ['background'] if colour == (0, 0, 0) else [])
        if len(names) != 1:
            fault = f'gives to {" and ".join(names)}' if names else 'does not list'
            raise InputError(f'{holder} holds the colour RGB {colour}, which {self.path} {fault}.')
        (name,) = names
        listed = {_plain(one) for names in self.names.values() for one in names}
        free = [index for index, one in enumerate(space.names) if _plain(one) not in listed]
        candidates = (
            [index for index, one in enumerate(space.names) if one == name],
            [index for index, one in enumerate(space.names) if _plain(one) == _plain(name)],
            [index for index in free if is_background(name) and is_background(space.names[index])],
            [index for index in free if space.palette and tuple(space.palette[index]) == colour],
        )
        if matches := next(filter(None, candidates), None):
            # The config may ignore a class, by its id.
            return space.from_file.get(space.ids[matches[0]], matches[0])
        if is_background(name) and len(space.names) == 2 and free == [0]:
            return 0  # of two classes, only the other gets painted
        if is_background(name) or _plain(name) in _VOID:
            warn(f'No class is called {name!r}; those pixels of the labels are ignored.')
            return NO_CLASS
        raise InputError(
            f'{holder} holds {name!r}, by {self.path}, but the classes to score are '
            f'{abridge(space.names, 20)}. Rename it there (to "void", to ignore it), or give a '
            '--label-map that names it under `classes`.'
        )


def find_legend(labels: PathLike) -> Legend | None:
    """The legend in the folder of the labels, or beside it."""
    root = Path(os.path.abspath(user_path(labels)))
    root = root if os.path.isdir(root) else root.parent
    path = next(filter(os.path.isfile, (root / NAME, root.parent / NAME)), None)
    legend = read_legend(path) if path else None
    if path and not legend:
        warn(f'{path} lists no colours as name:R,G,B, and is not used.')
    return legend


def read_legend(path: Path) -> Legend | None:
    """None for another tool's file of that name, which gives no colours."""
    try:
        lines = [' '.join(line.split()) for line in read_text(path).splitlines()]
    except InputError as error:
        raise InputError(f'{path}: {error}') from None
    names: dict[Colour, list[str]] = {}
    faulty = []
    for number, line in enumerate(lines, start=1):
        if not line or line.startswith('#'):
            continue
        match = _LINE.fullmatch(line)
        if match and max(colour := (int(match[2]), int(match[3]), int(match[4]))) < 256:
            if match[1] not in names.setdefault(colour, []):
                names[colour].append(match[1])
        else:
            faulty.append(f'line {number} ({line[:60]!r})')
    if names and faulty:
        raise InputError(f'{path}: expected name:R,G,B:: on {abridge(faulty, 3)}.')
    return Legend(path, names) if names else None


def _plain(name: str) -> str:
    return fold(re.sub('[_-]', ' ', name))
