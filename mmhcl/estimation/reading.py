"""A model's predictions, scored by judges that stand in for the labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmhcl.evaluation.scores import class_areas, confusion_matrix, mean_iou

GRID = 90, 90  # the points of a window that are looked at


@dataclass(frozen=True)
class Reading:
    """Of N windows. A judge's ``class_areas`` are those expected if its belief were true."""

    names: Sequence[str]  # of each window's image
    classes: np.ndarray  # N x GRID, as predicted; negative where masked out
    areas: Mapping[str, np.ndarray]  # N x 3 x K, by judge
    backing: Mapping[str, np.ndarray]  # N x GRID: each judge's belief in the predicted class
    teaching: str | None = None  # what the model has learnt from: its 'own' labels, or a 'profile'
    #: L x 3 x K, on the labelled pixels of any labelled windows, with the 'labels' as a judge.
    checked: Mapping[str, np.ndarray] = field(default_factory=dict)

    def disagreement(self, other: 'Reading') -> float:
        """100 less the mIoU between two models. It is 100 if they saw other windows."""
        if self.names != other.names:
            return 100.0
        count = int(max(self.classes.max(), other.classes.max())) + 1
        table = confusion_matrix(self.classes, other.classes, count)
        return 100 - float(mean_iou(class_areas(table)))


def at_grid(maps: Tensor, mode: str = 'bilinear') -> Tensor:
    """(C, h, w) maps of a whole window, at its points."""
    return F.interpolate(maps[None].float(), GRID, mode=mode)[0]


def expected_areas(predicted: Tensor, belief: Tensor, pixels: Tensor) -> np.ndarray:
    """3 x K ``class_areas`` of a one-hot (K, h, w) prediction, under a belief about the truth.

    Each point stands for so many ``pixels``.
    """
    return (torch.stack([predicted * belief, belief, predicted]) * pixels).sum((2, 3)).cpu().numpy()


def teaching_of(meta: Mapping) -> str | None:
    """What a checkpoint has learnt from. One of an earlier release counts as the default's."""
    record = meta.get('mmhcl')
    if not isinstance(record, Mapping):
        return None
    return record.get('teaching', 'own' if record.get('adapted', True) else None)
