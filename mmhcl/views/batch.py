"""Windows of target images, and batches of crops cut from them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmhcl.evaluation.drawing import to_picture

from .mirror import Mirror


@dataclass
class Window:
    """A target image, or one part of a large one."""

    image: Tensor  # (C, H, W), as the user's loader gave it
    valid: Tensor  # (H, W), false where pixels are masked out
    index: int  # in the dataset

    def picture(self) -> np.ndarray:
        """A new HxWx3 8-bit BGR picture of the first three bands, stretched if they are deeper."""
        pixels = self.image[:3].permute(1, 2, 0).cpu().numpy()
        if pixels.dtype != np.uint8:  # a nodata value must not set the contrast
            pixels = np.where(self.valid.cpu().numpy()[..., None], pixels, np.nan)
        return to_picture(pixels)

    def rescaled(self, scale: float) -> Window:
        if scale == 1:
            return self
        size = [max(round(side * scale), 1) for side in self.valid.shape]
        image = F.interpolate(self.image[None].float(), size, mode='bilinear', antialias=True)[0]
        valid = F.interpolate(self.valid[None, None].byte(), size, mode='nearest-exact')[0, 0]
        # The type tells the range of levels.
        image = image if self.image.is_floating_point() else image.round()
        return Window(image.to(self.image.dtype), valid.bool(), self.index)


@dataclass
class Batch:
    """Crops of equal size, one from each window."""

    images: Tensor  # (N, C, H, W) floats, not normalised
    valid: Tensor  # (N, H, W), false on padding and masked pixels
    windows: Sequence[Window]
    placement: Tensor  # (N, 2, 3) affine maps from each crop into its window
    rngs: Sequence[np.random.Generator]  # each crop's own source of random draws
    mirror: Mirror | None = None  # None if the model must see no mirror image
    labels: Tensor | None = None  # (N, H, W), where teachers have made them
    shares: Tensor | None = None  # (C,) each class's share of all those labels
    groups: Sequence[int] = ()  # each crop's, in a folder of several looks

    def valid_at(self, size: Sequence[int]) -> Tensor:
        """(N, h, w) places of a coarser map that cover valid pixels only."""
        return F.adaptive_max_pool2d((~self.valid)[:, None].float(), tuple(size))[:, 0] == 0

    def first(self, count: int = 1) -> Batch:
        """A batch of the first crops alone, without labels."""
        parts = self.images, self.valid, self.windows, self.placement, self.rngs
        return Batch(*(part[:count] for part in parts), self.mirror)  # type: ignore[arg-type, call-arg]

    def cut(self, maps: Sequence[Tensor], size: Sequence[int], mode: str = 'bilinear') -> Tensor:
        """Cut each crop's area, at ``size``, from a (C, h, w) map of its whole window."""
        return resample(maps, self.placement, size, mode)

    def swap_classes(self, maps: Tensor) -> Tensor:
        """(N, H, W) labels or (N, C, h, w) scores, with sides swapped in the mirrored crops."""
        if not (self.mirror and self.mirror.swaps):
            return maps
        swap = self.mirror.swap_labels if maps.ndim == 3 else self.mirror.swap_scores
        is_mirrored = self.placement[:, 0, 0] < 0
        return torch.where(is_mirrored.view(-1, *[1] * (maps.ndim - 1)), swap(maps), maps)

    def uniform(self, *shape: int) -> Tensor:
        """(N, *shape) draws from [0, 1), on the images' device."""
        draws = np.stack([rng.random(shape, dtype=np.float32) for rng in self.rngs])
        return torch.from_numpy(draws).to(self.images.device, non_blocking=True)


def resample(
    maps: Sequence[Tensor],
    placement: Tensor,
    size: Sequence[int],
    mode: str = 'bilinear',
    padding: str = 'reflection',
) -> Tensor:
    """Sample (C, h, w) maps of any sizes into one (N, C, *size) tensor."""
    # Half precision can't address the pixels of a large image.
    with torch.autocast(placement.device.type, enabled=False):
        grids = F.affine_grid(placement, [len(maps), 1, *size], align_corners=False)
        crops = [
            F.grid_sample(source[None].float(), grid[None], mode, padding, align_corners=False)
            for source, grid in zip(maps, grids, strict=True)
        ]
    return torch.cat(crops)
