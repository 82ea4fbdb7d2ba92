"""Whether a teacher sees the target better than the source does, judged without labels.

A model that is out of its depth changes its mind when an image is mirrored and rescaled. No
teacher is trained, so none can have learnt to pass this test, and confidence plays no part.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mmhcl.views import Batch

from .agreement import confusions, kappa, mean_iou
from .teacher import SourceTeacher

OTHER_SCALE = 0.8
MIN_SHARE = 1e-3  # the IoU of a class that is rarer than this is noise


@dataclass
class Stability:
    """A teacher's labels on some crops, against its labels on another view of them."""

    table: Tensor  # (C, C) counts
    shares: Tensor  # (C,) mean probabilities

    @classmethod
    def of(cls, teacher: SourceTeacher, batches: Sequence[Batch]) -> Stability:
        tables, masses = [], []
        for batch in batches:
            logits = teacher(batch.images)
            other = teacher.model.resize(teacher(batch.images, OTHER_SCALE, True), logits.shape[2:])
            valid, decide = batch.valid_at(logits.shape[2:]), teacher.model.decide
            tables.append(confusions(decide(logits), decide(other), valid, logits.shape[1]).sum(0))
            masses.append((logits.softmax(1) * valid[:, None]).sum((0, 2, 3)).nan_to_num(0))
        mass = torch.stack(masses).sum(0)
        return cls(torch.stack(tables).sum(0), mass / mass.sum().clamp_min(1e-6))

    @property
    def classes(self) -> Tensor:
        return self.table.sum(1) > MIN_SHARE * self.table.sum()

    def gains_over(self, source: Stability) -> tuple[float, float]:
        """Points gained in kappa, which weighs pixels alike, and mIoU, which weighs classes."""
        counted = self.classes | source.classes
        return (
            kappa(self.table) - kappa(source.table),
            mean_iou(self.table, counted) - mean_iou(source.table, counted),
        )
