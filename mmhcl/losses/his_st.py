"""Historical contrastive category discrimination."""

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from .utils import class_logits, masked_mean


@MODELS.register_module()
class HisSTLoss(nn.Module):
    """Eq. 16: ``-h log p(y)`` with ``h = 1 - sigmoid(|p - p_history|_1)``, averaged over places.

    Args:
        loss_weight: A factor on the result.
    """

    def __init__(self, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    @staticmethod
    @torch.no_grad()
    def consistency(logits: Tensor, history_logits: Tensor) -> Tensor:
        """The (N,) weights h, from 0.119 where two predictions share nothing to 0.5."""
        now, then = (_places_last(class_logits(z)).softmax(1) for z in (logits, history_logits))
        return torch.sigmoid(-(now - then).abs().sum(1))[0]

    def forward(
        self,
        logits: Tensor,
        history_logits: Tensor,
        labels: Tensor | None = None,
        valid: Tensor | None = None,
    ) -> Tensor:
        """Compute the loss.

        Args:
            logits: (N, C) from the current model. With C = 1 they are a sigmoid's.
            history_logits: (N, C) from a historical model. They take no gradient.
            labels: (N,) pseudo-labels y, by default the current model's most likely classes.
            valid: (N,) booleans, true for the places that count; by default all do.
        """
        if logits.ndim != 2 or logits.shape != history_logits.shape:
            raise ValueError(
                'expected two (N, C) tensors of logits, '
                f'not {tuple(logits.shape)} and {tuple(history_logits.shape)}'
            )
        logits = class_logits(logits)
        if labels is None:
            labels = logits.argmax(1)
        losses = F.cross_entropy(_places_last(logits), labels[None], reduction='none')[0]
        weights = self.consistency(logits, history_logits)
        return self.loss_weight * masked_mean(weights * losses, valid)


def _places_last(logits: Tensor) -> Tensor:
    """(N, C) as (1, C, N). On the CPU, a softmax over a short last axis is many times slower."""
    return logits.T[None].contiguous()
