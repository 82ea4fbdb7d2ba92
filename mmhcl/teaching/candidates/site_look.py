"""How a site's images look: a few dozen numbers, and no image."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from mmhcl.errors import InputError

from .tone import ToneCurve

QUANTILES = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)
MAX_PIXELS = 1 << 15  # that are measured


@dataclass(frozen=True)
class SiteLook:
    """How a site's images look."""

    levels: list[list[float]]  # each band's ``QUANTILES``
    detail: float  # the mean step between neighbouring pixels
    zoom: float = 1.0  # the size of its objects, as a multiple of that at the first site

    @classmethod
    def of(cls, patches: Tensor, zoom: float = 1.0) -> SiteLook:
        """The look of what :func:`cut_patches` gives."""
        levels, detail = _measure(patches)
        return cls(levels.tolist(), float(detail), zoom)

    def fit(self, curve: ToneCurve, patches: Tensor, steps: int = 100) -> ToneCurve:
        """Fit ``curve`` so that it gives this look to the patches."""
        levels = patches.new_tensor(self.levels)
        spread = (levels[:, -1] - levels[:, 0]).mean().clamp_min(1e-3 * curve.span)
        optimizer = torch.optim.Adam(curve.parameters(), betas=(0.7, 0.95))
        for step in range(steps):
            optimizer.param_groups[0]['lr'] = 0.1 * (1 - step / steps)
            optimizer.zero_grad()
            with torch.enable_grad():
                found, detail = _measure(curve(patches))
                error = ((found - levels) / spread).square().mean()
                (error + ((detail - self.detail) / spread).square()).backward()
            optimizer.step()
        return curve.requires_grad_(False)


def cut_patches(batches: Iterable[tuple[Tensor, Tensor]], side: int = 4) -> Tensor:
    """Evenly drawn, wholly valid (N, C, side, side) patches of (images, valid) batches."""
    found = []
    for images, valid in batches:
        patches = images.unfold(2, side, side).unfold(3, side, side).movedim(1, 3)
        patches = patches[valid.unfold(1, side, side).unfold(2, side, side).flatten(3).all(3)]
        found.append(_thinned(patches, MAX_PIXELS // side**2))
    patches = _thinned(torch.cat(found), MAX_PIXELS // side**2)
    if not len(patches):
        raise InputError('So much of the images is masked out that their look cannot be measured.')
    return patches


def _thinned(patches: Tensor, count: int) -> Tensor:
    order = torch.randperm(len(patches), generator=torch.Generator().manual_seed(0), device='cpu')
    return patches[order[:count]]


def _measure(patches: Tensor) -> tuple[Tensor, Tensor]:
    bands = patches.transpose(0, 1).flatten(1)
    steps = patches.diff(dim=2).abs().mean() + patches.diff(dim=3).abs().mean()
    return bands.quantile(bands.new_tensor(QUANTILES), dim=1).T, steps / 2
