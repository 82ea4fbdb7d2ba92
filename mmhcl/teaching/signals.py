"""Ways to tell, without labels, whether a teacher sees the target better than the source does.

No teacher's weights are trained, so none can have learnt to pass them.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from mmengine.registry import MODELS
from torch import Tensor

from mmhcl.views import Batch

from .agreement import cross_table, kappa, overlap
from .teacher import SourceTeacher

OTHER_SCALE = 0.8
MIN_SHARE = 1e-3  # the IoU of a class that is rarer than this is noise


class Glance:
    """What a teacher makes of one batch of crops, at its head's resolution."""

    def __init__(self, teacher: SourceTeacher, batch: Batch) -> None:
        self.teacher, self.batch = teacher, batch
        self.logits = teacher(batch.images)  # (N, C, h, w)
        self.valid = batch.valid_at(self.logits.shape[2:])  # (N, h, w)

    @cached_property
    def probabilities(self) -> Tensor:
        """(N, C, h, w), and 0 where places are not valid."""
        return (self.logits.softmax(1) * self.valid[:, None]).nan_to_num(0)


class Signal:
    """One judge of teachers. A subclass sets ``name`` and writes :meth:`observe`."""

    name: str

    def observe(self, glance: Glance) -> Any:
        """A teacher's score on one batch, in percent, or whatever :meth:`gain` takes."""
        raise NotImplementedError

    def gain(self, teacher: Sequence[Any], source: Sequence[Any]) -> float:
        """The points by which a teacher's observations beat the source's."""
        return float(sum(teacher) - sum(source)) / len(source)


@MODELS.register_module()
class SteadinessSignal(Signal):
    """A model that is out of its depth changes its mind when an image is mirrored and rescaled.

    Agreement is the mean of kappa, for pixels, and mIoU, for classes.
    """

    name = 'steadiness'

    def observe(self, glance: Glance) -> Tensor:
        model, logits = glance.teacher.model, glance.logits
        other = glance.teacher(glance.batch.images, OTHER_SCALE, True)
        other = model.resize(other, logits.shape[2:])
        return cross_table(model.decide(logits), model.decide(other), glance.valid, logits.shape[1])

    def gain(self, teacher: Sequence[Tensor], source: Sequence[Tensor]) -> float:
        tables = [torch.stack(list(one)).sum(0) for one in (teacher, source)]
        counted = torch.stack([table.sum(1) > MIN_SHARE * table.sum() for table in tables]).any(0)
        after, before = (kappa(table) + overlap(table, counted) for table in tables)
        return (after - before) / 2


@MODELS.register_module()
class CertaintySignal(Signal):
    """A model that is out of its depth hesitates: its likeliest class has a small lead."""

    name = 'certainty'

    def observe(self, glance: Glance) -> Tensor:
        first, second = glance.probabilities.topk(2, dim=1).values.unbind(1)
        return torch.stack([(first - second).sum(), glance.valid.sum()]).cpu()

    def gain(self, teacher: Sequence[Tensor], source: Sequence[Tensor]) -> float:
        totals = (torch.stack(list(one)).sum(0) for one in (teacher, source))
        after, before = (100 * lead / count.clamp_min(1) for lead, count in totals)
        return float(after - before)
