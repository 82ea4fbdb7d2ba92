"""A bounded sample of the target images, for all that happens outside a training step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from mmhcl.views import Batch, RandomCropView, Window

MAX_WINDOWS = 128


class TargetSample:
    """The same windows, in the same order, on every rank and after every resume."""

    def __init__(self, dataset: Any, crop_size: tuple, seed: int, device: torch.device) -> None:
        self.dataset, self.crop_size, self.seed, self.device = dataset, crop_size, seed, device
        order = np.random.default_rng(seed).permutation(len(dataset))
        self.indices: list[int] = order[:MAX_WINDOWS].tolist()

    def __len__(self) -> int:
        return len(self.indices)

    def window(self, position: int) -> Window:
        """The window at a position in the sample, which wraps around."""
        item = self.dataset[self.indices[position % len(self)]]
        return Window(item['inputs'].to(self.device), item['valid'].to(self.device), item['index'])

    def batches(self, count: int, size: int = 4, scale: float = 1.0) -> Iterator[Batch]:
        """``count`` batches of ``size`` crops, at a fixed scale."""
        view = RandomCropView(self.crop_size, (scale, scale))
        for start in range(0, count * size, size):
            positions = range(start, start + size)
            windows = [self.window(position) for position in positions]
            yield view(windows, [(self.seed, position, 1) for position in positions])
