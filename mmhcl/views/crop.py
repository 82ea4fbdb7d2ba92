"""Random scaling, cropping and flipping."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np
import torch
from mmengine.registry import MODELS

from .batch import Batch, Window, resample
from .mirror import Mirror


@MODELS.register_module()
class RandomCropView:
    """Cut one crop from each window.

    Where a window is smaller than the crop, its mirror image fills the rest, so that the model
    sees no artificial border. That padding is marked invalid.

    Args:
        crop_size: Height and width of the crops.
        scale_range: Bounds of the factor by which a window is enlarged first.
        flip: Whether half of the crops are mirrored left to right. Teachers mirror images only
            with it. Where a run's config leaves it out, it follows the source's training.
        swap_seg_labels: Pairs of classes that change places in a mirror, as in ``RandomFlip``.
    """

    def __init__(
        self,
        crop_size: Sequence[int],
        scale_range: Sequence[float] = (1.0, 1.0),
        flip: bool = False,
        swap_seg_labels: Sequence[Sequence[int]] | None = None,
    ) -> None:
        if np.shape(crop_size) != (2,) or min(crop_size) < 1:
            raise ValueError(f'crop_size must be a height and a width, not {crop_size}')
        if not 0 < scale_range[0] <= scale_range[1]:
            raise ValueError(f'scale_range must be positive and rising, not {scale_range}')
        if swap_seg_labels and np.shape(swap_seg_labels)[1:] != (2,):
            raise ValueError(f'swap_seg_labels must be pairs of classes, not {swap_seg_labels}')
        self.crop_size = tuple(crop_size)
        self.scale_range = tuple(scale_range)
        self.mirror = Mirror(swap_seg_labels or ()) if flip else None

    def __call__(self, windows: Sequence[Window], seeds: Sequence[Sequence[int]]) -> Batch:
        """Each crop depends on its window and its seed alone."""
        rngs = [np.random.default_rng(seed) for seed in seeds]
        affines = [self._place(window, rng) for window, rng in zip(windows, rngs, strict=True)]
        placement = torch.from_numpy(np.stack(affines))
        placement = placement.to(windows[0].image.device, non_blocking=True)
        images = resample([window.image for window in windows], placement, self.crop_size)
        masks = [window.valid[None] for window in windows]
        valid = resample(masks, placement, self.crop_size, 'nearest', 'zeros')[:, 0] > 0
        return Batch(images, valid, windows, placement, rngs, self.mirror)

    def like(
        self, crop_size: Sequence[int], scale_range: Sequence[float] = (1.0, 1.0)
    ) -> RandomCropView:
        """A view of other crops, which mirrors as this one does."""
        view = RandomCropView(crop_size, scale_range)
        view.mirror = self.mirror
        return view

    def sized_as(self, other: RandomCropView | None) -> RandomCropView:
        return self.like(other.crop_size, other.scale_range) if other else self

    def widened(self, factor: float, windows: Sequence[Window], multiple: int) -> RandomCropView:
        """With crops up to ``factor`` times as wide and high, as far as the windows have room."""
        room = np.min([window.valid.shape for window in windows], axis=0)
        crop = np.minimum(factor * np.array(self.crop_size), room) // multiple * multiple
        view = copy.copy(self)
        view.crop_size = tuple(np.maximum(crop, self.crop_size).astype(int).tolist())
        return view

    def _place(self, window: Window, rng: np.random.Generator) -> np.ndarray:
        scale = np.exp(rng.uniform(*np.log(self.scale_range)))
        size = np.maximum(np.round(np.array(window.valid.shape) * scale), 1)
        crop = np.array(self.crop_size)
        corner = rng.integers(0, np.maximum(size - crop, 0).astype(int) + 1)
        (zoom_y, zoom_x), (shift_y, shift_x) = crop / size, (2 * corner + crop) / size - 1
        if self.mirror and rng.random() < 0.5:
            zoom_x = -zoom_x
        return np.array([[zoom_x, 0, shift_x], [0, zoom_y, shift_y]], dtype=np.float32)


def source_view(settings: dict | None) -> RandomCropView | None:
    """The size of the crops that a source was trained on. Only the model's view says ``flip``."""
    if settings and not settings.keys() <= {'crop_size', 'scale_range'}:
        raise ValueError(f'view takes crop_size and scale_range, not {", ".join(settings)}')
    return RandomCropView(**settings) if settings else None
