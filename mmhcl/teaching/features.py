"""A prior's view of the target, in few enough dimensions for a small probe."""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mmhcl.priors import Prior
from mmhcl.views import Batch, Window

DIMENSIONS = 64


class Features:
    """Features along the main axes of some windows', whitened. Only those windows' are kept."""

    @torch.no_grad()
    def __init__(self, prior: Prior, windows: Iterable[Window]) -> None:
        self.prior = prior
        maps, rows = {}, []
        for window in windows:
            maps[window.index] = features = prior(window).float()
            valid = F.interpolate(window.valid[None, None].float(), features.shape[1:], mode='area')
            rows.append(features.flatten(1).T[valid.flatten() >= valid.max() / 2])
        places = torch.cat(rows)
        covariance = torch.atleast_2d(torch.cov(places.T, correction=0))
        variances, axes = torch.linalg.eigh(covariance.double())
        spreads = variances[-DIMENSIONS:].clamp_min(1e-6 * float(variances[-1]) + 1e-12).sqrt()
        self.mean, self.axes = places.mean(0), (axes[:, -DIMENSIONS:] / spreads).float()
        self._kept = {index: self._whiten(features) for index, features in maps.items()}

    @torch.no_grad()
    def of(self, window: Window) -> Tensor:
        """(D, h, w) for a whole window."""
        kept = self._kept.get(window.index)
        return self._whiten(self.prior(window).float()) if kept is None else kept

    def cut(self, batch: Batch, size: Sequence[int]) -> Tensor:
        """(N, D, *size) for a batch's crops."""
        return batch.cut([self.of(window) for window in batch.windows], size)

    def _whiten(self, features: Tensor) -> Tensor:
        return ((features.movedim(0, -1) - self.mean) @ self.axes).movedim(-1, 0)
