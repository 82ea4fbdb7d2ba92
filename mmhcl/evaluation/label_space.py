"""The classes that are scored, and how a model's classes and a file's ids reach them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from mmhcl.evaluation.cityscapes import LABEL_IDS

#: The class of a pixel that is not scored, and of a prediction that the labels have no class for.
NO_CLASS = -1

#: Ids that mean "ignore" in 8-bit and 16-bit files, unless a class has them.
IGNORE_IDS = (255, 65535)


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
    """

    names: Sequence[str]
    ids: Sequence[int]
    from_file: Mapping[int, int]
    from_model: Sequence[int]
    palette: Sequence[Sequence[int]] | None = None
    remapped: bool = False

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
