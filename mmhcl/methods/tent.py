"""Tent (Wang et al., ICLR 2021)."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from mmhcl.losses.utils import entropy, masked_mean
from mmhcl.prediction import Prediction
from mmhcl.registry import METHODS
from mmhcl.seg.models.dense import DenseModel
from mmhcl.views import Batch

from .base import Method


@METHODS.register_module()
class Tent(Method):
    """Minimise entropy through the norm layers' scales and shifts, under batch statistics."""

    def __init__(self, dropout: bool = False, **kwargs: Any):
        super().__init__(dropout=dropout, **kwargs)

    def freeze(self, model: DenseModel) -> None:
        model.requires_grad_(False)
        for layer in model.modules():
            if isinstance(layer, _NormBase | nn.GroupNorm | nn.LayerNorm):
                layer.requires_grad_(True)

    def objective(
        self, model: DenseModel, current: Prediction, past: Sequence[Prediction], batch: Batch
    ) -> dict[str, Tensor]:
        valid = batch.valid_at(current.logits.shape[2:])
        return dict(loss_entropy=masked_mean(entropy(current.logits), valid))
