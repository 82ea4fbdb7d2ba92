"""A window's look as a few logarithms, and the difference between two looks in words."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from mmhcl.views import Window

TOE, FLAT = 8 / 255, 0.1 / 255  # of the range; they keep the logarithms of black and of flat finite
OCTAVES = 4
STRESS = 3  # colours and sharpness vary this much less than levels do
NOTICEABLE = 0.15
# For a lower and a higher value of each of the first numbers.
WORDS = (
    ('deeper shadows', 'paler shadows'),
    ('less light', 'more light'),
    ('dimmer highlights', 'brighter highlights'),
    ('less texture', 'more texture'),
    ('more fine detail', 'less fine detail'),
    ('smaller things', 'larger things'),
)


class LookMeter(NamedTuple):
    """Measures windows whose levels span this range."""

    black: float
    span: float

    @classmethod
    def over(cls, windows: Iterable[Window]) -> LookMeter:
        ends = []
        for window in windows:
            if window.image.dtype == torch.uint8:
                return cls(0.0, 255.0)
            pixels = window.image.float()[:, window.valid]
            ends += [float(pixels.min()), float(pixels.max())]
        return cls(min(ends), max(max(ends) - min(ends), 1e-6))

    def __call__(self, window: Window) -> np.ndarray:
        """The numbers of ``WORDS``, and then each band's cast."""
        image = np.maximum((window.image.float().cpu().numpy() - self.black) / self.span, 0)
        grey, valid = image.mean(0), window.valid.cpu().numpy()
        step = max(int(valid.sum()) // 2**14, 1)
        bands = image[:, valid][:, ::step] + TOE
        levels = np.log(np.quantile(bands.mean(0), (0.1, 0.5, 0.9)))
        casts = np.median(np.log(bands / bands.mean(0)), 1)
        detail = np.log(_detail(np.where(valid, grey, np.nan)) + FLAT)
        slopes = detail[1] - detail[0], detail[3] - detail[1]
        return np.r_[levels, detail[2], STRESS * np.r_[slopes, casts]]


def _detail(grey: np.ndarray) -> np.ndarray:
    """The mean step between neighbours, as the image is halved again and again."""
    steps = []
    for _ in range(OCTAVES):
        with warnings.catch_warnings():
            warnings.simplefilter('ignore', RuntimeWarning)  # a mask may leave no neighbours
            steps.append(sum(np.nanmean(np.abs(np.diff(grey, axis=at))) for at in (0, 1)) / 2)
        height, width = (side // 2 for side in grey.shape)
        grey = grey[: 2 * height, : 2 * width].reshape(height, 2, width, 2).mean((1, 3))
    return np.nan_to_num(steps)


def describe_difference(own: np.ndarray, others: np.ndarray) -> str:
    """The two things in which one mean look differs most from another."""
    change = own - others
    sizes = {pair[bool(by > 0)]: abs(by) for pair, by in zip(WORDS, change, strict=False)}
    sizes['other colours'] = np.abs(change[len(WORDS) :]).max()
    ranked = sorted(sizes, key=lambda words: -sizes[words])
    return ' and '.join(x for x in ranked[:2] if sizes[x] >= NOTICEABLE) or 'much the same look'
