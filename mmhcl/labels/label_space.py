"""The classes that are scored, and how a model's classes and a file's ids reach them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from mmhcl.io.documents import plain

from .cityscapes import LABEL_IDS

#: The class of a pixel that is not scored, and of a prediction that the labels have no class for.
NO_CLASS = -1

#: Stands for the class of unpainted pixels, until all the labels have been seen.
UNPAINTED = -2

#: Ids that mean "ignore" in 8-bit and 16-bit files, unless a class has them.
IGNORE_IDS = (255, 65535)


def is_background(name: str) -> bool:
    return plain(name) in ('background', 'bg')


def class_key(name: str) -> str:
    """What all the spellings of a class's name share."""
    return 'background' if is_background(name) else re.sub('[ :#"]', '', plain(name))


@dataclass(frozen=True)
class LabelSpace:
    """Scored classes, numbered from 0.

    Attributes:
        names: Each class's name.
        ids: Each class's id in label files.
        from_file: The class, or ``NO_CLASS``, of every id that a label file may hold.
        from_model: The class, or ``NO_CLASS``, of each of the model's classes.
        palette: Each class's RGB colour in colour masks, if known.
        remapped: Whether the user has spelled out what the files' ids mean.
        given: Whether a label map has given the classes, by 'names' or by their 'ids' alone.
        other_palettes: Those of the config, where ``palette`` is the checkpoint's and differs.
    """

    names: Sequence[str]
    ids: Sequence[int]
    from_file: Mapping[int, int]
    from_model: Sequence[int]
    palette: Sequence[Sequence[int]] | None = None
    remapped: bool = False
    given: Literal['names', 'ids'] | None = None
    other_palettes: Sequence[Sequence[Sequence[int]]] = ()

    @property
    def background(self) -> int | None:
        """The class of that name."""
        return self.index_of('background')

    def index_of(self, name: str) -> int | None:
        """The class that is called so, however it is spelled."""
        for spell in (str, class_key):
            if spell(name) in (names := [*map(spell, self.names)]):
                return names.index(spell(name))
        return None

    @classmethod
    def of_model(
        cls,
        classes: Sequence[str],
        palette: Sequence[Sequence[int]] | None = None,
    ) -> LabelSpace:
        """The model's own classes, which files store as their indices."""
        indices = list(range(len(classes)))
        from_file = dict.fromkeys(IGNORE_IDS, NO_CLASS) | {index: index for index in indices}
        return cls(list(classes), indices, from_file, indices, palette)

    def for_model(self, count: int) -> LabelSpace:
        """The same classes, for a model that has ``count`` of its own, matched by index."""
        from_model = [index if index < len(self.names) else NO_CLASS for index in range(count)]
        return replace(self, from_model=from_model)

    def with_cityscapes_label_ids(self) -> LabelSpace:
        """The same classes, for files that hold label ids where this space expects train ids."""
        from_file = dict.fromkeys((*IGNORE_IDS, *range(-1, max(LABEL_IDS))), NO_CLASS)
        from_file.update({id_: self.from_file[train] for train, id_ in enumerate(LABEL_IDS)})
        return replace(self, from_file=from_file)
