"""Whether a teacher sees the target better than the source does, judged without labels.

A model that is out of its depth hesitates, and changes its mind when an image is mirrored and
rescaled. No teacher's weights are trained, so none can have learnt to pass either test.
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
STEADINESS_NOISE = 1.5  # points; a larger loss rules a teacher out, however sure it is
RIVAL = 0.6  # a teacher with less than this part of the best one's support would dilute it


@dataclass
class Behaviour:
    """How a teacher treats some crops of the target."""

    table: Tensor  # (C, C) counts of its labels against its labels on another view
    shares: Tensor  # (C,) mean probabilities
    margin: float  # mean lead of the likeliest class over the next, in percent

    @classmethod
    def of(cls, teacher: SourceTeacher, batches: Sequence[Batch]) -> Behaviour:
        tables, masses, leads = [], [], []
        for batch in batches:
            logits = teacher(batch.images)
            other = teacher.model.resize(teacher(batch.images, OTHER_SCALE, True), logits.shape[2:])
            valid, decide = batch.valid_at(logits.shape[2:]), teacher.model.decide
            tables.append(confusions(decide(logits), decide(other), valid, logits.shape[1]).sum(0))
            probabilities = (logits.softmax(1) * valid[:, None]).nan_to_num(0)
            first, second = probabilities.topk(2, dim=1).values.unbind(1)
            masses.append(probabilities.sum((0, 2, 3)).cpu())
            leads.append(float((first - second).sum()))
        mass = torch.stack(masses).sum(0)
        total = max(float(mass.sum()), 1e-6)
        return cls(torch.stack(tables).sum(0), mass / total, 100 * sum(leads) / total)

    @property
    def classes(self) -> Tensor:
        return self.table.sum(1) > MIN_SHARE * self.table.sum()

    def gains_over(self, source: Behaviour) -> dict[str, float]:
        """Points gained. Steadiness averages kappa, for pixels, and mIoU, for classes."""
        counted = self.classes | source.classes
        by_pixel = kappa(self.table) - kappa(source.table)
        by_class = mean_iou(self.table, counted) - mean_iou(source.table, counted)
        return dict(steadiness=(by_pixel + by_class) / 2, certainty=self.margin - source.margin)


def supported(gains: Sequence[dict[str, float]], min_support: float) -> list[int]:
    """The positions of the teachers that the evidence supports, the best first."""
    support = {
        index: gain['steadiness'] + gain['certainty']
        for index, gain in enumerate(gains)
        if gain['steadiness'] >= -STEADINESS_NOISE
    }
    bar = max(min_support, RIVAL * max(support.values(), default=0))
    return sorted((i for i in support if support[i] >= bar), key=lambda i: -support[i])
