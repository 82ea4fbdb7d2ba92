"""Drawing the borders between classes towards the edges in the image."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor

STRIDE = 4  # in pixels; on a coarser grid, such as a ViT's, the reach would span whole objects
REACHES = 1, 2, 4  # in places of the grid
ROUNDS = 4
TEMPERATURE = 0.15  # as a share of the mean difference from the neighbours


def follow_edges(image: Tensor, scores: Tensor, amount: float) -> Tensor:
    """(1, C, h, w) scores, moved ``amount`` of the way to those of nearby places that look alike.

    Likeness is relative to each place's surroundings, so the image's range doesn't matter. The
    idea is pixel-adaptive mask refinement (Araslanov and Roth, 2020).
    """
    size = [
        max(own, side // STRIDE)
        for own, side in zip(scores.shape[2:], image.shape[1:], strict=True)
    ]
    scores = F.interpolate(scores, size, mode='bilinear')
    pixels = F.interpolate(image[None].float().nan_to_num(0), size, mode='area')
    differences = torch.cat([(one - pixels).abs().mean(1, True) for one in _neighbours(pixels)])
    weights = (-differences / (TEMPERATURE * differences.mean(0) + 1e-12)).nan_to_num(0).softmax(0)
    spread = own = scores.softmax(1)
    for _ in range(ROUNDS):
        neighbours, spread = _neighbours(spread), torch.zeros_like(spread)
        for neighbour, weight in zip(neighbours, weights, strict=True):
            spread.addcmul_(neighbour, weight)
    return own.lerp(spread, amount).clamp_min(1e-9).log()


def _neighbours(maps: Tensor) -> list[Tensor]:
    """Views that are shifted in eight directions, by each of the reaches."""
    most, (height, width) = max(REACHES), maps.shape[2:]
    padded = F.pad(maps, (most,) * 4, mode='replicate')
    return [
        padded[..., most + y : most + y + height, most + x : most + x + width]
        for reach in REACHES
        for y, x in itertools.product((-reach, 0, reach), repeat=2)
        if y or x
    ]
