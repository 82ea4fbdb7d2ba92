"""An image on its way through a pipeline, whose steps may hold its bands first or last."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from mmhcl.errors import InputError
from mmhcl.images.finding import ImageFile, UnreadableImage
from mmhcl.io.wording import cause
from mmhcl.seg.configs.steps import is_stock, with_blank_label
from mmhcl.seg.data.placement import Shape

_FEW_BANDS = 16


@dataclass(frozen=True)
class Sample:
    """``results`` is the dict that one step hands to the next."""

    file: ImageFile
    results: dict
    bands_first: bool = False

    @classmethod
    def loaded(
        cls, file: ImageFile, results: dict, size: Shape, steps: Sequence[Callable]
    ) -> 'Sample':
        """What a loader gave for a file of ``size``, which is zeros if no header tells it."""
        sample, shape = cls(file, results), np.shape(results['img'])
        bands_first = _lie_first(shape, size)
        if len(shape) == 3 and not (bands_first or any(size) or all(map(is_stock, steps))):
            bands_first = sample._is_rolled_by(steps)
        if not bands_first:
            return sample
        return cls(file, dict(results, img_shape=shape[1:], ori_shape=shape[1:]), True)

    @property
    def pixels(self) -> np.ndarray:
        """A view of the image as height x width x bands."""
        pixels = np.asarray(self.results['img'])
        if pixels.ndim not in (2, 3):
            raise InputError(
                f"The config's pipeline gives {self.file.path} the shape {pixels.shape}. Only 2D "
                'images, with any number of bands, are supported; save a volume as slices.'
            )
        if pixels.size == 0:
            raise UnreadableImage('it has no pixels', self.file.path)
        return np.moveaxis(pixels, 0, 2) if self.bands_first else np.atleast_3d(pixels)

    @property
    def size(self) -> Shape:
        return self.pixels.shape[0], self.pixels.shape[1]

    def copy(self) -> 'Sample':
        return replace(self, results=copy.deepcopy(self.results))

    def after(self, step: Callable) -> 'Sample':
        """What a step makes of this sample, whose pixels it may change in place."""
        if self.bands_first and is_stock(step):
            raise InputError(
                f"{self.file.path} reaches {type(step).__name__} of the config's test pipeline as "
                'bands x height x width. Put a step before it that moves the bands last.'
            )
        results = self._run(step)
        bands_first = not is_stock(step) and _lie_first(np.shape(results['img']), self.size)
        result = Sample(self.file, results, bands_first)
        if self.bands_first or bands_first:
            results['img_shape'] = result.size
        return result

    def _run(self, step: Callable) -> dict:
        try:
            results = step(dict(self.results) if is_stock(step) else with_blank_label(self.results))
            results.pop('gt_seg_map', None)
            return {**results, 'img': results['img'], 'seg_fields': []}
        except Exception as error:
            raise InputError(
                f"{type(step).__name__} of the config's test pipeline failed on {self.file.path}, "
                f'which is read without labels: {cause(error)}'
            ) from error

    def _is_rolled_by(self, steps: Sequence[Callable]) -> bool:
        """Whether the first step to change the shape makes a picture of the last two axes."""
        sample, shape = self.copy(), self.pixels.shape
        for step in takewhile(lambda step: not is_stock(step), steps):
            sample = Sample(self.file, sample._run(step))
            if sample.pixels.shape != shape:
                return sample.size == shape[1:] != shape[:2]
        return False


def _lie_first(shape: tuple[int, ...], size: Shape) -> bool:
    """Whether an array is bands x height x width, if the image was last known to be of ``size``."""
    if len(shape) != 3 or shape[:2] in (size, size[::-1]):
        return False
    return shape[1:] in (size, size[::-1]) or shape[0] <= _FEW_BANDS < min(shape[1:])
