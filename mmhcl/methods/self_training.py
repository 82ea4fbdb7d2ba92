"""Pseudo-labelling (Lee, 2013), with the confidence threshold usual in segmentation."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from mmhcl.losses.utils import masked_mean
from mmhcl.prediction import Prediction, places
from mmhcl.registry import METHODS
from mmhcl.seg.models.dense import DenseModel
from mmhcl.views import Batch

from .base import Method


@METHODS.register_module()
class SelfTraining(Method):
    """Train on the model's own labels, where their probability reaches ``threshold``."""

    def __init__(self, threshold: float = 0.9, **kwargs: Any):
        super().__init__(**kwargs)
        self.threshold = threshold

    def objective(
        self, model: DenseModel, current: Prediction, past: Sequence[Prediction], batch: Batch
    ) -> dict[str, Tensor]:
        valid = batch.valid_at(current.logits.shape[2:]).flatten()
        logits = places(current.logits)
        confident = logits.detach().softmax(1).amax(1) >= self.threshold
        losses = F.cross_entropy(logits, model.decide(logits.detach()), reduction='none')
        return dict(
            loss_self_training=masked_mean(losses * confident, valid),
            confident=masked_mean(confident.float(), valid),
        )
