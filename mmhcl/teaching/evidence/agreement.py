"""How well two sets of labels agree."""

import numpy as np
import torch
from torch import Tensor

from mmhcl.evaluation.scores import iou


def cross_table(first: Tensor, second: Tensor, valid: Tensor, classes: int) -> Tensor:
    """(classes, classes) counts of one label map, by row, against another."""
    counts = torch.bincount(first[valid].long() * classes + second[valid], minlength=classes**2)
    return counts.view(classes, classes).cpu().double()


def kappa(table: Tensor) -> float:
    """Cohen's kappa, in percent. A model that says one class everywhere scores 0."""
    total = table.sum().clamp_min(1)
    chance = (table.sum(0) * table.sum(1)).sum() / total**2
    return float(100 * (table.trace() / total - chance) / (1 - chance).clamp_min(1e-9))


def overlap(table: Tensor, counted: Tensor | None = None) -> float:
    """The mean IoU of the ``counted`` classes, by default the rows'. A lost class scores 0."""
    areas = torch.stack([table.diagonal(), table.sum(1), table.sum(0)])
    scores = iou(areas[:, areas[1] > 0 if counted is None else counted].numpy())
    return float(np.nan_to_num(scores).sum() / max(len(scores), 1))
