"""A prior's view of the target, in few enough dimensions for a small probe."""

import itertools
import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from mmengine.dist import all_gather_object
from mmengine.registry import MODELS
from torch import Tensor

from mmhcl.io.progress import track
from mmhcl.priors import Prior, PriorUnavailable
from mmhcl.teaching.profile import Profile
from mmhcl.views import Batch, Window

DIMENSIONS = 64
BATCH = 8  # windows that the prior sees together


class Features:
    """Features along the main axes of some windows', whitened. Only those windows' are kept.

    With a ``profile``, its probe's logits are kept beside them, since it needs all dimensions.
    """

    @torch.no_grad()
    def __init__(
        self, prior: Prior, windows: Iterable[Window], profile: Profile | None = None
    ) -> None:
        self.prior, self.profile = prior, profile
        maps, rows = {}, []
        for window, features in self._encode(windows):
            maps[window.index] = features
            valid = F.interpolate(window.valid[None, None].float(), features.shape[1:], mode='area')
            rows.append(features.flatten(1).T[valid.flatten() >= valid.max() / 2])
        # One large image among small ones must not choose the axes.
        most = 2 * statistics.median_high(map(len, rows))
        places = torch.cat([row[:: math.ceil(len(row) / most)] for row in rows])
        covariance = torch.atleast_2d(torch.cov(places.T, correction=0))
        variances, axes = torch.linalg.eigh(covariance.double())
        spreads = variances[-DIMENSIONS:].clamp_min(1e-6 * float(variances[-1]) + 1e-12).sqrt()
        self.mean, self.axes = places.mean(0), (axes[:, -DIMENSIONS:] / spreads).float()
        self._kept = {index: self._reduce(features) for index, features in maps.items()}

    def of(self, window: Window) -> Tensor:
        """(D, h, w) for a whole window."""
        return self._maps(window)[: self.axes.shape[1]]

    def profile_logits(self, window: Window) -> Tensor:
        """(C, h, w) for a whole window."""
        return self._maps(window)[self.axes.shape[1] :]

    def advise(self, window: Window, probabilities: Tensor) -> Tensor:
        """A window's (1, C, h, w) probabilities, joined with any profile's opinion."""
        if self.profile is None:
            return probabilities
        return self.profile.advise(probabilities, self.profile_logits(window)[None])

    @contextmanager
    def holding(self, windows: Sequence[Window]) -> Iterator[None]:
        """Keep these windows' features for a while, so that the prior sees them in batches."""
        lasting, new = self._kept, [window for window in windows if window.index not in self._kept]
        self._kept = lasting | {one.index: self._reduce(found) for one, found in self._encode(new)}
        try:
            yield
        finally:
            self._kept = lasting

    def cut(self, batch: Batch, size: Sequence[int]) -> Tensor:
        """(N, D, *size) for a batch's crops."""
        return batch.cut([self.of(window) for window in batch.windows], size)

    @torch.no_grad()
    def _encode(self, windows: Iterable[Window]) -> Iterator[tuple[Window, Tensor]]:
        for _, alike in itertools.groupby(windows, lambda window: window.valid.shape):
            while batch := list(itertools.islice(alike, BATCH)):
                for window, features in zip(batch, self.prior.batch(batch), strict=True):
                    yield window, features.float()

    @torch.no_grad()
    def _maps(self, window: Window) -> Tensor:
        kept = self._kept.get(window.index)
        return self._reduce(self.prior(window).float()) if kept is None else kept

    def _reduce(self, features: Tensor) -> Tensor:
        whitened = ((features.movedim(0, -1) - self.mean) @ self.axes).movedim(-1, 0)
        return torch.cat([whitened, self.profile.logits(features)]) if self.profile else whitened


def see_through(
    config: dict | None, windows: Iterable[Window], profile: Profile | None = None
) -> tuple[Features | None, str | None]:
    """A prior's features of the windows, or why an optional one can't be had."""
    if config is None:
        return None, None
    prior: Prior = MODELS.build(config)
    distinct = list({window.index: window for window in windows}.values())
    features = fault = None
    try:
        prior.load(distinct[0].image.device)
        features = Features(prior, track(distinct, 'Running the prior'), profile)
    except PriorUnavailable as error:
        if profile or not prior.optional:
            raise
        fault = str(error).rstrip('.')
    fault = next(filter(None, all_gather_object(fault)), None)  # all ranks have it, or none
    return None if fault else features, fault
