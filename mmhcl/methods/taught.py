"""HCL on the labels of teachers: a model learns little from its own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor

from mmhcl.errors import InputError
from mmhcl.history import HistoricalModel
from mmhcl.losses.utils import masked_mean
from mmhcl.registry import METHODS
from mmhcl.teachers import PseudoLabels
from mmhcl.views import Batch

from .base import Method, average

if TYPE_CHECKING:
    from mmhcl.seg.dense import DenseModel


@METHODS.register_module()
class TaughtHCL(Method):
    """HisST on the labels that a ``TeacherHook`` hands over, and HisNCE as ever.

    Without ``hisst``, the labels are learnt by cross-entropy at HisST's largest weight.

    Args:
        mix: Config of a view that mixes the crops and their labels, or None.
    """

    def __init__(self, mix: dict | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mix = None if mix is None else MODELS.build(mix)
        self.labels: PseudoLabels | None = None

    def forward(
        self, model: DenseModel, history: Mapping[str, HistoricalModel], batch: Batch
    ) -> dict[str, Tensor]:
        if self.labels is None:
            raise InputError('TaughtHCL has no labels. Add a TeacherHook to custom_hooks.')
        labels = self.labels.cut(batch)
        if self.mix:
            batch, labels = self.mix(batch, labels, self.labels.shares)
        past, current = self.predict(model, history, batch)
        terms = (
            average([self.instance_terms(current, old, batch) for old in past])
            if self.hisnce
            else {}
        )

        # Labels are finer than the head, and thin classes need some of that.
        size = [
            min(2 * a, b) for a, b in zip(current.logits.shape[2:], labels.shape[1:], strict=True)
        ]
        labels = F.interpolate(labels[:, None].float(), size, mode='nearest-exact')[:, 0].long()
        current, *past = (p._replace(logits=model.resize(p.logits, size)) for p in (current, *past))
        if self.hisst:
            flat = labels.flatten()
            return terms | average([self.category_terms(current, old, batch, flat) for old in past])
        losses = F.cross_entropy(current.logits, labels, reduction='none')
        return terms | dict(loss_labels=0.5 * masked_mean(losses, batch.valid_at(size)))
