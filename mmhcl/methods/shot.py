"""SHOT-IM (Liang et al., ICML 2020)."""

from collections.abc import Sequence

from torch import Tensor

from mmhcl.losses.utils import entropy, masked_mean
from mmhcl.prediction import Prediction, places
from mmhcl.registry import METHODS
from mmhcl.seg.models.dense import DenseModel
from mmhcl.views import Batch

from .base import Method


@METHODS.register_module()
class SHOT(Method):
    """Maximise information under a frozen classifier: certain places, yet varied classes."""

    def freeze(self, model: DenseModel) -> None:
        model.classifier.requires_grad_(False)

    def objective(
        self, model: DenseModel, current: Prediction, past: Sequence[Prediction], batch: Batch
    ) -> dict[str, Tensor]:
        valid = batch.valid_at(current.logits.shape[2:]).flatten()
        logits = places(current.logits)
        shares = (logits.softmax(1) * valid[:, None]).sum(0) / valid.sum().clamp_min(1)
        return dict(
            loss_entropy=masked_mean(entropy(logits), valid),
            loss_diversity=(shares * shares.clamp_min(1e-8).log()).sum(),
        )
