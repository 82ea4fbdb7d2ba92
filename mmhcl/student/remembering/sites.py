"""Crops of a site: its own images, or another site's that stand in for them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mmhcl.norms import batch_norms
from mmhcl.seg.models.dense import DenseModel
from mmhcl.teaching.candidates.site_look import SiteLook, cut_patches
from mmhcl.teaching.candidates.tone import (
    ToneCurve,
    fit_batch_size,
    fit_tone,
    input_mismatch,
    norm_mismatch,
)
from mmhcl.views import Batch, RandomCropView, TargetSample

CROPS = 48  # that a look is fitted to, or measured on


@dataclass
class Site:
    """Windows, and what turns them into images of the site."""

    sample: TargetSample
    scale: float = 1.0
    curve: ToneCurve | None = None  # None for the site's own images

    @classmethod
    def recalled_by(
        cls, source: DenseModel, sample: TargetSample, scale: float, view: RandomCropView
    ) -> Site:
        """Stand-ins in the look that the source's norm statistics, or else its inputs, expect."""
        mismatch = norm_mismatch if batch_norms(source) else input_mismatch
        view = view.like(source.limits.crop(view.crop_size), view.scale_range)
        size = fit_batch_size(view.crop_size, sample.batch_size)
        crops = list(cls(sample, scale).batches(view, size))
        return cls(sample, scale, fit_tone(source, crops, mismatch, steps=36))

    @classmethod
    def looking_like(cls, look: SiteLook, sample: TargetSample, scale: float) -> Site:
        """Stand-ins in a recorded look. ``scale`` brings the sample to the first site's."""
        plain = cls(sample, scale * look.zoom)
        patches, is_8_bit = plain.patches(), next(sample.windows()).image.dtype == torch.uint8
        ends = (0.0, 255.0) if is_8_bit else (float(patches.min()), float(patches.max()))
        curve = ToneCurve(patches.shape[1], *ends).to(patches.device)
        return replace(plain, curve=look.fit(curve, patches))

    def cut(self, view: RandomCropView, picks: Sequence[int], seeds: Sequence[tuple]) -> Batch:
        """One crop of each picked window. Any whole number picks one."""
        # Only shrinking needs a filter. Enlarging a crop is cheaper than enlarging its window.
        sample, indices = self.sample.rescaled(min(self.scale, 1)), self.sample.indices
        zooms = [max(self.scale, 1) * zoom for zoom in view.scale_range]
        windows = [sample.read(indices[pick % len(indices)]) for pick in picks]
        batch = view.like(view.crop_size, zooms)(windows, seeds)
        if self.curve is None:
            return batch
        images = self.curve(batch.images)
        if windows[0].image.dtype == torch.uint8:  # no camera of the site gave more
            images = images.clamp(0, 255)
        return replace(batch, images=images)

    def batches(self, view: RandomCropView, size: int) -> Iterator[Batch]:
        """The same ``CROPS`` crops each time, in batches of ``size``."""
        for start in range(0, CROPS, size):
            picks = range(start, min(start + size, CROPS))
            yield self.cut(view, picks, [(self.sample.seed, pick, 2) for pick in picks])

    def patches(self) -> Tensor:
        """A sample of the site's pixels, at the scale that a model is tested at."""
        batches = self.batches(self.sample.view.like(self.sample.view.crop_size), size=1)
        return cut_patches((batch.images, batch.valid) for batch in batches)


def find_old_sites(
    source: DenseModel,
    recorded: Sequence[SiteLook],
    target: TargetSample,
    old: TargetSample | None,
    scale: float,
    view: RandomCropView,
) -> list[Site]:
    """The user's ``old`` images, and stand-ins for each ``recorded`` look, or else the source's.

    ``scale`` brings the target to the source's, and ``view`` cuts as the source's training did.
    """
    sites = [Site(old)] if old else []
    sites += [Site.looking_like(look, target, scale) for look in recorded]
    return sites or [Site.recalled_by(source, target, scale, view)]
