"""Historical contrastive instance discrimination."""

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from .utils import full_precision, masked_mean

RELIABILITY = dict(type='EntropyReliability')


@MODELS.register_module()
class HisNCELoss(nn.Module):
    """Eq. 10: ``-log(r+ exp(q.k+ / t) / sum_i r_i exp(q.k_i / t))``, averaged over queries.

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
        loss_weight: float = 1.0,
        reliability: dict | None = RELIABILITY,
        num_places: int = 256,
    ) -> None:
        super().__init__()
        if temperature <= 0:
            raise ValueError(f'temperature must be positive, not {temperature}')
        if num_places < 2:
            raise ValueError(f'num_places must be at least 2, not {num_places}')
        self.temperature = temperature
        self.loss_weight = loss_weight
        self.reliability = MODELS.build(reliability or dict(type='UniformReliability'))
        self.num_places = num_places

    def forward(self, queries: Tensor, keys: Tensor, reliability: Tensor | None = None) -> Tensor:
        """Compute the loss.

        Args:
            queries: (N, D) embeddings from the current model.
            keys: (M, D) embeddings from a historical model, M >= N. Row i is the positive of
                query i and a negative of every other query. Keys take no gradient.
            reliability: (M,) values of r, all equal by default. A key with r = 0 is no one's
                negative, and its query is dropped.
        """
        if queries.ndim != 2 or keys.shape[1:] != queries.shape[1:] or len(keys) < len(queries):
            raise ValueError(
                'expected (N, D) queries and (M, D) keys with M >= N, '
                f'not {tuple(queries.shape)} and {tuple(keys.shape)}'
            )
        if reliability is None:
            reliability = keys.new_ones(len(keys))
        if reliability.shape != keys.shape[:1]:
            raise ValueError(f'expected {len(keys)} reliabilities, not {tuple(reliability.shape)}')

        with torch.autocast(queries.device.type, enabled=False):
            queries = F.normalize(full_precision(queries), dim=1)
            keys = F.normalize(keys.detach().to(queries.dtype), dim=1)
            reliability = reliability.detach().to(queries.dtype)
            # A finite floor for log 0 keeps gradients finite even when every r is 0.
            log_r = reliability.log().clamp_min(-1e30)
            logits = queries @ keys.T / self.temperature + log_r
            losses = -logits.log_softmax(1).diagonal()
            return self.loss_weight * masked_mean(losses, reliability[: len(queries)] != 0)
