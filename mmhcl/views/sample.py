"""A bounded sample of the target images, for all that happens outside a training step."""

from __future__ import annotations

import copy
import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import torch

from .batch import Batch, Window
from .crop import RandomCropView

MAX_WINDOWS = 256


class TargetSample:
    """The same windows, in the same order, on every rank and after every resume."""

    def __init__(
        self, dataset: Any, view: RandomCropView, batch_size: int, seed: int, device: torch.device
    ) -> None:
        self.dataset, self.view, self.seed, self.device = dataset, view, seed, device
        self.batch_size = min(max(batch_size, 2), 4)  # a run with large crops has few in a batch
        self.indices = self.order()[:MAX_WINDOWS]
        self.scale = 1.0

    def order(self) -> list[int]:
        """All of the dataset's indices, shuffled. The sample is the first of them."""
        return np.random.default_rng(self.seed).permutation(len(self.dataset)).tolist()

    def among(self, indices: Collection[int]) -> TargetSample:
        """A sample of these windows only, unless that would leave none."""
        sample, kept = copy.copy(self), set(indices)
        sample.indices = [i for i in self.order() if i in kept][:MAX_WINDOWS] or self.indices
        return sample

    def rescaled(self, scale: float) -> TargetSample:
        """A sample of the same windows, resized by ``scale``."""
        sample = copy.copy(self)
        sample.scale = scale
        return sample

    def read(self, index: int) -> Window:
        item = self.dataset[index]
        window = Window(item['inputs'].to(self.device), item['valid'].to(self.device), index)
        return window.rescaled(self.scale)

    def windows(self) -> Iterator[Window]:
        return map(self.read, self.indices)

    def typical_shape(self) -> np.ndarray:
        return self.scale * np.median(list(map(self.dataset.window_shape, self.indices)), axis=0)

    def batches(self, count: int, size: int | None = None) -> Iterator[Batch]:
        """``count`` batches of ``size`` crops, at the scale that the model is tested at."""
        view = RandomCropView(self.view.crop_size, flip=self.view.flip)
        size = size or self.batch_size
        return self.cut(view, count * size, size)

    def covering_batches(self, at_least: int, size: int | None = None) -> Iterator[Batch]:
        """Batches with a crop of every window: statistics of a few dozen vary with the seed."""
        size = size or self.batch_size
        return self.batches(max(at_least, math.ceil(len(self.indices) / size)), size)

    def whole_batches(self, count: int, multiple: int) -> Iterator[Batch]:
        """Up to ``count`` windows, cut to the typical window's size in steps of ``multiple``."""
        typical = self.typical_shape()
        shape = np.maximum(typical // multiple * multiple, self.view.crop_size).astype(int).tolist()
        size = 4 if np.prod(shape) <= 2**20 else 2
        return self.cut(RandomCropView(shape, flip=False), min(count, len(self.indices)), size)

    def cut(self, view: RandomCropView, total: int, size: int) -> Iterator[Batch]:
        """``total`` crops by ``view``, in batches of ``size``."""
        for start in range(0, total, size):
            positions = range(start, min(start + size, total))
            windows = [self.read(self.indices[at % len(self.indices)]) for at in positions]
            yield view(windows, [(self.seed, at, 1) for at in positions])
