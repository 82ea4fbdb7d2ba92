"""What every format's reader takes, and what it gives."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmhcl.labels.legends import Legend

Size = tuple[int, int]  # height and width


@dataclass(frozen=True)
class Export:
    """The ``files`` under the folder ``root``, or one of them.

    Attributes:
        given: What the user has named, which may be the archive that ``root`` came from.
        table: The table of classes that the user has named.
    """

    root: Path
    files: Sequence[Path]
    given: Path
    table: Legend | None = None


class Shape(NamedTuple):
    """An area of one class, as a boolean ``mask`` of a window of the image."""

    name: str
    top: int
    left: int
    mask: np.ndarray
    outline: np.ndarray | None = None  # Nx2, of a polygon whose tool paints the line itself too


class Note(NamedTuple):
    """What became of one thing in a file, to be counted and told with the result."""

    text: str


NO_AREA = Note('points and lines, left out')


@dataclass(frozen=True, slots=True)
class Drawing:
    """What a file says of one image.

    Attributes:
        images: The names that the image may have. Without any, it is called like ``source``.
        draw: Its shapes in the file's order, for an image of a given size.
        size: That of the image in the tool, if it is known.
        is_empty: Whether it has no shape.
        is_seen: Whether it proves, even if it is empty, that somebody has looked at the image.
        is_layered: Whether the tool lets a shape hide an earlier one wholly.
        advice: For when no image has its name.
    """

    source: Path
    images: tuple[str, ...]
    draw: Callable[[Size], Iterable[Shape | Note]]
    size: Size | None = None
    is_empty: bool = False
    is_seen: bool = True
    is_layered: bool = False
    advice: str = ''
