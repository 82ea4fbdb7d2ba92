"""HCL on the labels of teachers: a model learns little from its own."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor

from mmhcl.errors import InputError
from mmhcl.history import HistoricalModel
from mmhcl.losses.utils import masked_mean
from mmhcl.prediction import Prediction
from mmhcl.registry import METHODS
from mmhcl.teachers import PseudoLabels
from mmhcl.views import Batch

from .base import Method, average, require_history

if TYPE_CHECKING:
    from mmhcl.seg.models.dense import DenseModel


@METHODS.register_module()
class TaughtHCL(Method):
    """HCL with the labels that a ``TeacherHook`` hands over.

    The teachers are HisST's history: its weight h falls where the model firmly disagrees with
    them. Without ``hisst``, their labels are learnt by cross-entropy at h's largest value.
    HisNCE contrasts with the models of the history hooks on one crop of a batch, which holds
    enough places at a fraction of the cost.

    Args:
        mix: Config of a view that mixes the crops and their labels, or None.
        dice: Config of a :class:`ClassDiceLoss`, or None. h is low on thin classes, which the
            model tends to miss, so HisST alone lets them fade.
        hisnce_probability: The part of the batches that HisNCE runs on. Each costs a forward
            pass of history.
    """

    def __init__(
        self,
        mix: dict | None = None,
        dice: dict | None = None,
        hisnce_probability: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.hisnce_probability = hisnce_probability
        self.mix = None if mix is None else MODELS.build(mix)
        self.dice = None if dice is None else MODELS.build({'type': 'ClassDiceLoss', **dice})
        self.labels: PseudoLabels | None = None

    def forward(
        self, model: DenseModel, history: Mapping[str, HistoricalModel], batch: Batch
    ) -> dict[str, Tensor]:
        if self.labels is None:
            raise InputError('TaughtHCL has no labels. Add a TeacherHook to custom_hooks.')
        labels = self.labels.cut(batch)
        if self.mix:
            batch, labels = self.mix(batch, labels, self.labels.shares)
        first = batch.first()
        contrasts = self.hisnce and first.rngs[0].random() < self.hisnce_probability
        past = [historical(first.images) for historical in history.values() if contrasts]
        current = model(self.augment(batch) if self.augment else batch.images)

        terms = self._label_terms(model, current, batch, labels)
        if contrasts:
            require_history(past, 'HisNCE')
            current = Prediction(current.logits[:1], current.features[:1])
            terms.update(average([self.instance_terms(current, old, first) for old in past]))
        return terms

    def _label_terms(
        self, model: DenseModel, current: Prediction, batch: Batch, labels: Tensor
    ) -> dict[str, Tensor]:
        # Labels are finer than the head, and thin classes need some of that.
        size = list(map(min, (2 * side for side in current.logits.shape[2:]), labels.shape[1:]))
        labels = F.interpolate(labels[:, None].float(), size, mode='nearest-exact').long()
        logits, valid = model.resize(current.logits, size), batch.valid_at(size)
        if self.hisst:
            taught = torch.full_like(logits, -math.inf).scatter_(1, labels, 0.0)
            terms = self.category_terms(logits, taught, batch, labels.flatten())
        else:
            losses = F.cross_entropy(logits, labels[:, 0], reduction='none')
            terms = dict(loss_labels=0.5 * masked_mean(losses, valid))
        if self.dice:
            terms['loss_dice'] = self.dice(logits, labels[:, 0], valid)
        return terms
