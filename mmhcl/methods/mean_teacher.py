"""Mean Teacher (Tarvainen and Valpola, NeurIPS 2017), without its supervised term."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mmhcl.losses.utils import masked_mean
from mmhcl.prediction import Prediction
from mmhcl.registry import METHODS
from mmhcl.seg.models.dense import DenseModel
from mmhcl.views import Batch

from .base import Method, require_history


@METHODS.register_module()
class MeanTeacher(Method):
    """Match, under noise, the probabilities of history: an EMA in the paper."""

    def objective(
        self, model: DenseModel, current: Prediction, past: Sequence[Prediction], batch: Batch
    ) -> dict[str, Tensor]:
        require_history(past, 'MeanTeacher')
        target = torch.stack([old.logits.softmax(1) for old in past]).mean(0)
        errors = (current.logits.softmax(1) - target).square().sum(1)
        return dict(loss_consistency=masked_mean(errors, batch.valid_at(errors.shape[1:])))
