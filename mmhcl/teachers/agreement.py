"""How well two sets of labels agree."""

from __future__ import annotations

import torch
from torch import Tensor


def confusions(first: Tensor, second: Tensor, valid: Tensor, classes: int) -> Tensor:
    """One (classes, classes) table of counts for each of N pairs of (N, H, W) label maps."""
    tables = [
        torch.bincount(a[keep].long() * classes + b[keep], minlength=classes**2)
        for a, b, keep in zip(first, second, valid, strict=True)
    ]
    return torch.stack(tables).view(-1, classes, classes).cpu().double()


def kappa(table: Tensor) -> float:
    """Cohen's kappa, in percent. A model that says one class everywhere scores 0."""
    total = table.sum().clamp_min(1)
    chance = (table.sum(0) * table.sum(1)).sum() / total**2
    return float(100 * (table.trace() / total - chance) / (1 - chance).clamp_min(1e-9))


def mean_iou(table: Tensor, counted: Tensor) -> float:
    """The mean IoU, in percent, over the ``counted`` classes. A lost class scores 0."""
    union = table.sum(0) + table.sum(1) - table.diagonal()
    return float(100 * (table.diagonal() / union.clamp_min(1))[counted].mean().nan_to_num(0))
