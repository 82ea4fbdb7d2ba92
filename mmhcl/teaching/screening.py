"""Windows with nothing to learn from."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mmhcl.views import Window

BLOCK = 8  # averaging over blocks of this side removes most of a sensor's noise
DARK, BRIGHT, FAINT = 16, 250, 3  # levels of 8 bits


def is_blank(window: Window) -> bool:
    """Whether a window is dark, blown out or featureless, or is nothing but noise."""
    grey, valid = window.image.float().mean(0), window.valid
    pairs = valid[:, 1:] & valid[:, :-1]
    if pairs.sum() < 2:
        return True
    # In noise, neighbours are as far apart as any two pixels: twice the variance.
    step = (grey[:, 1:] - grey[:, :-1])[pairs].square().mean()
    if step >= 1.8 * grey[valid].var():
        return True
    if not _has_8_bit_levels(window.image):
        return False
    if (grey[valid] >= BRIGHT).float().mean() > 0.95:
        return True
    blocks = F.avg_pool2d(grey[None], min(BLOCK, *grey.shape))
    if min(blocks.shape[1:]) < 3:
        return False
    # A slope, as of a vignette, is no feature.
    detail = (blocks[:, 1:-1, 1:-1] - F.avg_pool2d(blocks, 3, 1)).abs().max()
    return bool(blocks.max() < DARK or detail < FAINT)


def _has_8_bit_levels(image: Tensor) -> bool:
    """A loader may give them as floats."""
    if image.dtype == torch.uint8:
        return True
    return bool(image.min() >= 0 and image.max() <= 255 and (image % 1 == 0).all())
