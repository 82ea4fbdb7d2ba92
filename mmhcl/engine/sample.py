"""A bounded sample of the target images, for all that happens outside a training step."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import torch

from mmhcl.views import Batch, RandomCropView, Window

MAX_WINDOWS = 128


class TargetSample:
    """The same windows, in the same order, on every rank and after every resume."""

    def __init__(self, dataset: Any, crop_size: tuple, seed: int, device: torch.device) -> None:
        self.dataset, self.crop_size, self.seed, self.device = dataset, crop_size, seed, device
        self.indices = self.order()[:MAX_WINDOWS]

    def order(self) -> list[int]:
        """All of the dataset's indices, shuffled. The sample is the first of them."""
        return np.random.default_rng(self.seed).permutation(len(self.dataset)).tolist()

    def keep(self, indices: Collection[int]) -> None:
        """Narrow the sample to these windows, unless that would leave none."""
        self.indices = [index for index in self.indices if index in indices] or self.indices

    def read(self, index: int) -> Window:
        item = self.dataset[index]
        return Window(item['inputs'].to(self.device), item['valid'].to(self.device), index)

    def windows(self) -> Iterator[Window]:
        return map(self.read, self.indices)

    def batches(self, count: int, size: int = 4, scale: float = 1.0) -> Iterator[Batch]:
        """``count`` batches of ``size`` crops, at a fixed scale."""
        view = RandomCropView(self.crop_size, (scale, scale))
        for start in range(0, count * size, size):
            positions = range(start, start + size)
            windows = [
                self.read(self.indices[position % len(self.indices)]) for position in positions
            ]
            yield view(windows, [(self.seed, position, 1) for position in positions])
