"""Labels that teachers make once, and that training reuses."""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmhcl.views import Batch, Window

from .teacher import SourceTeacher

MAX_SCORES = 2**25  # with many classes, labels are decided on a coarser grid to bound memory
View = tuple[SourceTeacher, float, bool]  # who looks, at what scale, and whether mirrored


def share_views(
    teachers: Sequence[SourceTeacher], scales: Sequence[float], flip: bool
) -> list[View]:
    """Deal the scales and flips out to the teachers, so that more teachers cost no more."""
    flips = (False, True) if flip else (False,)
    looks = list(itertools.product(scales, flips))
    count = max(len(looks), len(teachers))
    # Two teachers swap in the second round, or one would get only the mirrored views.
    order = [(i + i // 2 * (len(teachers) == 2)) % len(teachers) for i in range(count)]
    return [(teachers[t], *looks[i % len(looks)]) for i, t in enumerate(order)]


def label_window(window: Window, views: Sequence[View], log_prior: Tensor) -> Tensor:
    """The (H, W) classes of the views' mean probability, over ``exp(log_prior)``."""
    model, image = views[0][0].model, window.image[None].float()
    maps = [teacher(image, scale, flip) for teacher, scale, flip in views]
    finest = max(logits.shape[2:] for logits in maps)
    mean: Any = sum(model.resize(logits, finest).softmax(1) / len(maps) for logits in maps)
    scores = mean.clamp_min(1e-12).log() - log_prior[:, None, None]
    shrink = min(math.sqrt(MAX_SCORES / len(log_prior) / window.valid.numel()), 1)
    size = [math.ceil(side * shrink) for side in window.valid.shape]
    labels = model.decide(model.resize(scores, size))
    return F.interpolate(labels[None].float(), window.valid.shape, mode='nearest-exact')[0, 0]


class PseudoLabels:
    """Label maps by window index. Compressed, a thousand of them fit in a checkpoint.

    Args:
        shares: Each class's share of the target, as the teachers see it.
        maps: Compressed maps, as :meth:`compress` gives them.
    """

    def __init__(self, shares: Tensor, maps: dict[int, Tensor]) -> None:
        self.shares = shares
        self.maps = maps

    @staticmethod
    def compress(labels: Tensor) -> Tensor:
        data = zlib.compress(labels.cpu().numpy().astype('<i2').tobytes(), 3)
        return torch.from_numpy(np.frombuffer(data, np.uint8).copy())

    def of(self, window: Window) -> Tensor:
        data = zlib.decompress(self.maps[window.index].numpy().tobytes())
        labels = torch.from_numpy(np.frombuffer(data, '<i2').astype(np.int16))
        return labels.view(window.valid.shape).to(window.valid.device, non_blocking=True)

    def cut(self, batch: Batch) -> Tensor:
        """The (N, H, W) labels of a batch's crops."""
        maps = [self.of(window)[None] for window in batch.windows]
        return batch.cut(maps, batch.valid.shape[1:], 'nearest')[:, 0].long()
