"""The contrast in the code of HCL's authors, which is between classes and not instances."""

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from .utils import full_precision, masked_mean

RELIABILITY = dict(type='ClampedReliability')


@MODELS.register_module()
class ClassContrastLoss(nn.Module):
    """Eq. 10's term for every pair of two places with one label, summed, over all pairs.

    Args:
        temperature: t in the equation.
        loss_weight: A factor on the result.
        reliability: Config of the module that gives r from a historical model's logits.
            With None, r is 1.
        num_places: How many places of a batch a method samples for this loss.
    """

    def __init__(
        self,
        temperature: float = 0.07,
        loss_weight: float = 0.1,
        reliability: dict | None = RELIABILITY,
        num_places: int = 1024,
    ) -> None:
        super().__init__()
        if temperature <= 0 or num_places < 2:
            raise ValueError('temperature must be positive, and num_places at least 2')
        self.temperature, self.loss_weight, self.num_places = temperature, loss_weight, num_places
        self.reliability = MODELS.build(reliability or dict(type='UniformReliability'))

    def forward(self, queries: Tensor, keys: Tensor, labels: Tensor, reliability: Tensor) -> Tensor:
        """Compute the loss.

        Args:
            queries: (N, D) embeddings from the current model.
            keys: (N, D) embeddings of the same places from a historical one, without gradient.
            labels: (N,) the places' pseudo-labels.
            reliability: (N,) values of r. A place with r = 0 is in no pair.
        """
        with torch.autocast(queries.device.type, enabled=False):
            queries = F.normalize(full_precision(queries), dim=1)
            keys = F.normalize(keys.detach().to(queries.dtype), dim=1)
            reliability = reliability.detach().to(queries.dtype)
            pairs = (reliability[:, None] * reliability != 0).fill_diagonal_(False)
            logits = queries @ keys.T / self.temperature + reliability.log()
            losses = -logits.masked_fill(~pairs, -1e30).log_softmax(1)
            return self.loss_weight * masked_mean(losses * (labels[:, None] == labels), pairs)
