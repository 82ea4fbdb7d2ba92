"""Paired bootstrap intervals over images, for the difference between two models' scores."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

CONFIDENCE = 0.95
#: With fewer images than this, resamples say too little about the spread to give an interval.
MIN_IMAGES = 5


class Difference(NamedTuple):
    """A difference in percent and its interval. Each is NaN where it can't be known."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def paired_difference(
    score: Callable[[np.ndarray], np.ndarray],
    areas: np.ndarray,
    other_areas: np.ndarray,
    resamples: int = 2000,
    seed: int = 0,
) -> Difference:
    """``score`` of one model minus that of another, with a 95% interval.

    Args:
        score: A function of :mod:`mmhcl.evaluation.scores`, per class or overall.
        areas, other_areas: Each model's N x 3 x K ``class_areas`` on the same N images.
    """
    areas, other_areas = (a[areas[:, 1].any(-1)].astype(float) for a in (areas, other_areas))
    value = score(areas.sum(0)) - score(other_areas.sum(0))
    count = len(areas)
    draws = np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), resamples)
    resampled = score(np.tensordot(draws, areas, 1)) - score(np.tensordot(draws, other_areas, 1))

    # A class's score rests on the images that hold it, however many others there are.
    holders, worth = (areas[:, 1] > 0).sum(0), _effective_count(areas[:, 1])
    if np.ndim(value) == 0:
        holders, worth = count, worth[holders > 0].mean()
    spread = np.ma.filled(np.ma.masked_invalid(resampled).std(0), np.nan)
    spread = spread * np.sqrt(count / max(count - 1, 1))  # resamples vary less than new samples
    margin = np.where(holders >= MIN_IMAGES, _student_factor(worth) * spread, np.nan)
    return Difference(value, np.maximum(value - margin, -100), np.minimum(value + margin, 100))


def _effective_count(pixels: np.ndarray) -> np.ndarray:
    """How many equal images each class's N pixel counts are worth (Kish's effective size)."""
    return pixels.sum(0) ** 2 / np.maximum((pixels**2).sum(0), 1)


def _student_factor(count: np.ndarray) -> np.ndarray:
    """How many bootstrap deviations the interval spans on each side.

    Plain percentiles are too narrow on few images, whose spread is itself uncertain.
    """
    return stats.t.ppf((1 + CONFIDENCE) / 2, np.maximum(count - 1, 2))
