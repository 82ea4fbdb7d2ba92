"""Two parts that any method can take: where labels come from, and what HisST compares with."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor

from mmhcl.errors import InputError
from mmhcl.prediction import Prediction
from mmhcl.seg.models.dense import DenseModel
from mmhcl.views import Batch

TEACHER_LABELS = dict(type='TeacherLabels')
LABEL_REFERENCE = dict(type='LabelReference')


class Targets(NamedTuple):
    """The current model's logits and their labels, on one grid."""

    logits: Tensor  # (N, C, h, w)
    labels: Tensor  # (N, h, w)


@MODELS.register_module()
class OwnLabels:
    """The classes that the current model picks, as in the paper."""

    are_given = False

    def prepare(self, batch: Batch) -> Batch:
        """The batch that the models see."""
        return batch

    def __call__(self, model: DenseModel, logits: Tensor, batch: Batch) -> Targets:
        return Targets(logits, model.decide(logits.detach()))


@MODELS.register_module()
class TeacherLabels(OwnLabels):
    """The labels that a ``TeacherHook`` has made.

    Args:
        mix: Config of a view that mixes the crops and their labels, or None.
    """

    are_given = True

    def __init__(self, mix: dict | None = None) -> None:
        self.mix = None if mix is None else MODELS.build(mix)

    def prepare(self, batch: Batch) -> Batch:
        if batch.labels is None:
            raise InputError('The method has no labels. Add a TeacherHook to custom_hooks.')
        if self.mix is None:
            return batch
        batch, labels = self.mix(batch, batch.labels, batch.shares)
        return replace(batch, labels=labels)

    def __call__(self, model: DenseModel, logits: Tensor, batch: Batch) -> Targets:
        assert batch.labels is not None
        # Labels are finer than the head, and thin classes need some of that.
        size = list(map(min, (2 * side for side in logits.shape[2:]), batch.labels.shape[1:]))
        labels = F.interpolate(batch.labels[:, None].float(), size, mode='nearest-exact')
        return Targets(model.resize(logits, size), labels[:, 0].long())


@MODELS.register_module()
class HistoryReference:
    """HisST's h compares the current model with each historical one, as in the paper."""

    reads_history = True

    def __call__(
        self, model: DenseModel, targets: Targets, past: Sequence[Prediction]
    ) -> list[Tensor]:
        return [model.resize(old.logits, targets.logits.shape[2:]) for old in past]


@MODELS.register_module()
class LabelReference:
    """The labels stand for history: h falls where the model firmly disagrees with them."""

    reads_history = False

    def __call__(
        self, model: DenseModel, targets: Targets, past: Sequence[Prediction]
    ) -> list[Tensor]:
        logits, labels = targets
        return [torch.full_like(logits, -math.inf).scatter_(1, labels[:, None], 0.0)]
