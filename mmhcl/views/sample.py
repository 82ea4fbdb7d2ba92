"""A bounded sample of the target images, for all that happens outside a training step."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import torch

from mmhcl.io.progress import track
from mmhcl.limits import Limits

from .batch import Batch, Window
from .crop import RandomCropView
from .reading import WindowReader

MAX_WINDOWS = 256
COVERINGS, MIN_CROPS = 3, 16  # crops that show each pixel this often show all that there is


class TargetSample:
    """The same windows, in the same order, on every rank and after every resume."""

    def __init__(
        self, dataset: Any, view: RandomCropView, batch_size: int, seed: int, device: torch.device
    ) -> None:
        self.dataset, self.view, self.seed, self.device = dataset, view, seed, device
        self.batch_size = min(max(batch_size, 2), 4)  # a run with large crops has few in a batch
        self.indices = self.order()[:MAX_WINDOWS]
        self.scale = 1.0
        self.limits = Limits()
        self._reader = WindowReader(dataset, self.indices)  # shared by samples made from this one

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
        return next(self.windows([index]))

    def windows(self, indices: Iterable[int] | None = None) -> Iterator[Window]:
        """The sample's windows, or any others of the dataset, read ahead of their use."""
        if indices is None:
            return track(self._windows(self.indices), 'Reading windows', len(self.indices))
        return self._windows(list(indices))

    def _windows(self, indices: list[int]) -> Iterator[Window]:
        for index, (pixels, mask) in zip(indices, self._reader(indices, self.indices), strict=True):
            image = torch.tensor(pixels, device=self.device)  # a copy: the reader keeps its own
            if mask is None:
                valid = image.new_ones(image.shape[1:], dtype=torch.bool)
            else:
                valid = torch.tensor(mask, device=self.device)
            yield Window(image, valid, index).rescaled(self.scale)

    def typical_shape(self) -> np.ndarray:
        return self.scale * np.median(list(map(self.dataset.window_shape, self.indices)), axis=0)

    def worth(self, count: int, view: RandomCropView) -> int:
        """``count`` crops, or fewer where those would show a tiny sample many times over."""
        area = math.prod(view.crop_size)
        shapes = (self.scale * np.array(self.dataset.window_shape(index)) for index in self.indices)
        enough = COVERINGS * sum(math.ceil(shape.prod() / area) for shape in shapes)
        return min(count, 4 * math.ceil(max(enough, MIN_CROPS) / 4))

    def batches(self, count: int, size: int | None = None) -> Iterator[Batch]:
        """``count`` batches of ``size`` crops, at the scale that the model is tested at."""
        view = self.view.like(self.view.crop_size)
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
        if self.limits.pixels and math.prod(shape) > self.limits.pixels:
            shape = self.view.crop_size
        size = 4 if math.prod(shape) <= 2**20 else 2
        return self._cut(RandomCropView(shape), min(count, len(self.indices)), size)

    def cut(self, view: RandomCropView, total: int, size: int) -> Iterator[Batch]:
        """``total`` crops by ``view``, in batches of ``size``, or smaller if the limits ask."""
        view = copy.copy(view)
        view.crop_size = self.limits.crop(view.crop_size)
        return self._cut(view, total, size)

    def _cut(self, view: RandomCropView, total: int, size: int) -> Iterator[Batch]:
        size = self.limits.count(size, view.crop_size)
        windows = self.windows(itertools.islice(itertools.cycle(self.indices), total))
        for start in track(range(0, total, size), 'Going through crops'):
            seeds = [(self.seed, at, 1) for at in range(start, min(start + size, total))]
            yield view(list(itertools.islice(windows, size)), seeds)
