"""Labels that are a model's own work, and so neither test nor teach it."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from pathlib import Path

import numpy as np

from mmhcl.images.finding import ImageFile
from mmhcl.io.seals import is_untouched
from mmhcl.io.wording import abridge

from .draft_files import MASKS, DraftFiles
from .label_space import NO_CLASS, LabelSpace
from .legends import is_background
from .tracing import is_tracing

#: Now and then, a person's label passes for a tracing of a good model's mask. With no record of a
#: draft, such labels are drafts only if they are at least this share of all.
MIN_TRACED = 0.1


class _Origin(Enum):
    PERSON = auto()
    DRAFT = auto()  # that mmhcl has handed out
    PREDICTION = auto()  # to the pixel
    TRACED_PREDICTION = auto()


class DraftFinder:
    """Is shown every label, and then tells which are untouched drafts."""

    def __init__(self, files: DraftFiles, space: LabelSpace) -> None:
        self._files, self._origins = files, dict[str, _Origin]()
        self._backgrounds = [i for i, name in enumerate(space.names) if is_background(name)]
        # The config may ignore a class, by its id. The last entry is for NO_CLASS.
        scored = [*(space.from_file.get(id_, i) for i, id_ in enumerate(space.ids)), NO_CLASS]
        self._from_model = np.array(scored, np.int16)[[*space.from_model, NO_CLASS]]

    def examine(
        self,
        file: ImageFile,
        path: Path,
        label: np.ndarray,
        region: tuple[slice, ...],
        predictions: Iterable[np.ndarray],
    ) -> bool:
        """Whether the HxW ``label``, which was read from ``path``, may be a draft.

        ``predictions`` are those of the models at hand, for the image's ``region``.
        """
        origin = self._origin(file, path, label, region, predictions)
        self._origins[file.name] = origin
        return origin != _Origin.PERSON

    @property
    def names(self) -> list[str]:
        """The images whose labels are drafts."""
        origins, kept = list(self._origins.values()), [_Origin.PERSON]
        if origins.count(_Origin.TRACED_PREDICTION) < MIN_TRACED * len(origins):
            kept.append(_Origin.TRACED_PREDICTION)
        return [name for name, origin in self._origins.items() if origin not in kept]

    @property
    def has_only_predictions(self) -> bool:
        """As when the masks of ``predict`` are given as labels, to compare a model with them."""
        return set(self._origins.values()) == {_Origin.PREDICTION}

    def _origin(
        self,
        file: ImageFile,
        path: Path,
        label: np.ndarray,
        region: tuple[slice, ...],
        predictions: Iterable[np.ndarray],
    ) -> _Origin:
        is_exported = _is_exported(path)
        if is_untouched(path, 'png'):
            return _Origin.DRAFT if is_exported else _Origin.PREDICTION
        # Models and people often agree that an image is empty, so that proves no copying.
        archived = (one for one in self._files.archived(file) if is_exported or np.ptp(one))
        if any(self._is_of(label, one) for one in (*self._files.copies(file), *archived)):
            return _Origin.DRAFT
        masks = [mask for mask in predictions if np.ptp(self._from_model[mask])]
        if any(np.array_equal(label[region], self._from_model[mask]) for mask in masks):
            return _Origin.PREDICTION
        if is_exported and any(self._is_of(label[region], mask) for mask in masks):
            return _Origin.TRACED_PREDICTION
        return _Origin.PERSON

    def _is_of(self, label: np.ndarray, mask: np.ndarray) -> bool:
        if label.shape != mask.shape:
            return False
        draft = self._from_model[mask]
        gaps = self._backgrounds or ([] if (label == NO_CLASS).any() else [0])
        return is_tracing(np.where(draft == NO_CLASS, draft, label), draft, [NO_CLASS, *gaps])


def describe_drafts(names: Sequence[str]) -> str:
    """What a user is told of the drafts that are left out."""
    return (
        f"Left out, as a model's uncorrected drafts: the labels of {abridge(names, 10)}. Correct "
        'them, or pass --reviewed if you have checked that they are right.'
    )


def _is_exported(path: Path) -> bool:
    """Whether a label has the form of CVAT's masks: in their folder, or a PNG of RGB colours."""
    with open(path, 'rb') as file:
        header = file.read(26)
    return MASKS in path.parts or (header[1:4] == b'PNG' and header[25] in (2, 6))
