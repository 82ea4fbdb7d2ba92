"""Windows with nothing to learn from."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mmhcl.views import Window

BLOCK = 8  # averaging over blocks of this side removes most of a sensor's noise
MIN_BLOCKS = 100  # fewer can't tell noise from a scene
MIN_SIDE = 16  # a crop of a smaller window is all but padding
DARK, PALE, BRIGHT, FAINT = 16, 200, 250, 3  # levels of 8 bits


def is_blank(window: Window) -> bool:
    """Whether a window is tiny, dark, blown out or featureless, or is nothing but noise."""
    grey, valid = window.image.float().mean(0), window.valid
    if min(grey.shape) < MIN_SIDE or _is_noise(grey, valid):
        return True
    blocks = F.avg_pool2d(grey[None], BLOCK)
    if min(blocks.shape[1:]) < 3:
        return False
    if not _has_8_bit_levels(window.image[:, valid]):
        # The range is unknown. But resizing and compression blur noise only within a block.
        seen = F.max_pool2d(valid[None].float(), BLOCK)[0] > 0
        return bool(seen.sum() >= MIN_BLOCKS) and _is_noise(blocks[0], seen, ratio=1.5)
    is_blown_out = (grey[valid] >= BRIGHT).float().mean() > 0.95 and blocks.min() > PALE
    # A slope, as of a vignette, is no feature.
    detail = (blocks[:, 1:-1, 1:-1] - F.avg_pool2d(blocks, 3, 1)).abs().max()
    return bool(is_blown_out or blocks.max() < DARK or detail < FAINT)


def _is_noise(grey: Tensor, valid: Tensor, ratio: float = 1.8) -> bool:
    """In noise, neighbours are as far apart as any two pixels: twice the variance."""
    pairs = valid[:, 1:] & valid[:, :-1]
    if pairs.sum() < 2:
        return True
    return bool((grey[:, 1:] - grey[:, :-1])[pairs].square().mean() >= ratio * grey[valid].var())


def _has_8_bit_levels(image: Tensor) -> bool:
    """A loader may give them as floats."""
    if image.dtype == torch.uint8:
        return True
    return bool(image.min() >= 0 and image.max() <= 255 and (image % 1 == 0).all())
