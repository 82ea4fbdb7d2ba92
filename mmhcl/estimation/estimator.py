"""From a reading to an mIoU and its interval, by numbers that were fitted on the bank."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import stats

from mmhcl.evaluation.scores import class_mean, iou

from .reading import Reading

FITTED = Path(__file__).with_name('estimators.json')
FORMAT_VERSION = 1
CONFIDENCE = 0.9
DEVIATIONS = float(stats.norm.ppf((1 + CONFIDENCE) / 2))
#: The judges that each basis weighs. 'validation' has a profile, but no second view.
JUDGES = dict(
    profile=('joint', 'profile'),
    prior=('own', 'probe'),
    bare=('own', 'view'),
    validation=('glance',),
)
PRESENT = 3e-4  # the least share of the pixels of a class that counts in the mean
Areas = Mapping[str, np.ndarray]


class Estimate(NamedTuple):
    """In percent, with an interval that is meant to hold 90% of true scores."""

    mIoU: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, margin: float, least: float = 0) -> 'Estimate':
        ends = np.clip([value, value - margin, value + margin], least, 100)
        return cls(*ends.astype(float).round(2).tolist())

    def __format__(self, spec: str) -> str:
        spec = spec or '.1f'
        return f'{self.mIoU:{spec}} mIoU (90%: {self.low:{spec}} to {self.high:{spec}})'


@dataclass(frozen=True)
class Estimator:
    """``python -m studies.bank.estimating`` fits one for each basis."""

    base: float
    weights: Mapping[str, float]  # of the IoU that each judge expects
    flattery: Mapping[str, float]  # what a model gains with them by its ``Reading.teaching`` alone
    margin: float = 0.0  # of the mIoU; the margins come from fields that the fit left out
    class_margin: float = 0.0
    difference_margin: float = 0.0  # times the root of two models' disagreement
    image_noise: float = 0.0  # the deviation of one image's error from its folder's

    @classmethod
    def shipped(cls, basis: str) -> 'Estimator':
        return cls(**json.loads(FITTED.read_bytes())['bases'][basis])

    def __call__(self, reading: Reading, of: int = 0) -> Estimate:
        """For a folder ``of`` so many windows, from which the reading's were drawn."""
        value, sampling = self._value(reading), _sampling(self._without_each(reading), of)
        margin = np.hypot(self.margin, DEVIATIONS * sampling)
        if not reading.checked:
            return Estimate.around(value, margin)
        # Prediction-powered inference, with the bank's errors as the belief that labels revise.
        error, noise = self._error_on_labels(reading, of)
        spread = self.margin / DEVIATIONS
        weight = spread**2 / (spread**2 + noise**2)
        margin = DEVIATIONS * np.hypot(np.sqrt(weight) * noise, sampling)
        return Estimate.around(value - weight * error, margin)

    def by_class(self, reading: Reading) -> list[Estimate | None]:
        """None for a class that the images don't seem to show. Labels play no part."""
        scores = self.scores(_summed(reading.areas), reading.teaching, self.counted(reading.areas))
        return [None if np.isnan(x) else Estimate.around(x, self.class_margin) for x in scores]

    def difference(self, reading: Reading, other: Reading, of: int = 0) -> Estimate:
        """By how much the first model is the better one. Labels play no part."""
        sampling = 0.0
        if reading.names == other.names:
            sampling = _sampling(self._without_each(reading) - self._without_each(other), of)
        own = self.difference_margin * np.sqrt(apart := reading.disagreement(other))
        value = self._value(reading) - self._value(other) if apart else 0.0
        return Estimate.around(value, np.hypot(own, DEVIATIONS * sampling), -100)

    def doubts(self, reading: Reading) -> np.ndarray:
        """N x GRID: how likely each point is to be wrong, or NaN where it is masked out."""
        maps = [reading.backing[name] for name in self.weights]
        backing = np.average(maps, 0, list(self.weights.values()))
        return np.where(reading.classes < 0, np.nan, 1 - backing)

    def scores(self, areas: Areas, teaching: str | None, counted: np.ndarray) -> np.ndarray:
        """Each class's IoU, from ... x 3 x K areas by judge."""
        terms = (weight * np.nan_to_num(iou(areas[name])) for name, weight in self.weights.items())
        total = sum(terms) + self.base - self.flattery.get(teaching or '', 0)
        return np.where(counted, np.clip(total, 0, 100), np.nan)

    def counted(self, areas: Areas) -> np.ndarray:
        """The classes that the images seem to show. A model may be blind to all but one."""
        believed = np.max([areas[name][:, 1].sum(0) for name in self.weights], 0)
        return believed >= min(PRESENT * believed.sum(), np.sort(believed)[-2:][0])

    def _value(self, reading: Reading) -> float:
        counted = self.counted(reading.areas)
        return float(class_mean(self.scores(_summed(reading.areas), reading.teaching, counted)))

    def _without_each(self, reading: Reading) -> np.ndarray:
        rest, counted = _less_each(reading.areas), self.counted(reading.areas)
        return class_mean(self.scores(rest, reading.teaching, counted))

    def errors_on_labels(self, reading: Reading, areas: Areas) -> np.ndarray:
        """How far the estimate lies above the mIoU on some labelled windows' summed ``areas``."""
        shown = areas['labels'][..., 1, :] > 0
        return class_mean(self.scores(areas, reading.teaching, shown) - iou(areas['labels']))

    def _error_on_labels(self, reading: Reading, of: int) -> tuple[float, float]:
        """With its deviation. A few images say little of that, so the bank's counts as well."""
        count = len(reading.checked['labels'])
        own = _sampling(self.errors_on_labels(reading, _less_each(reading.checked)), np.inf)
        variance = ((count - 1) * own**2 + 4 * self.image_noise**2 / count) / (count + 3)
        unseen = 1 - count / max(of, len(reading.names), count)
        error = float(self.errors_on_labels(reading, _summed(reading.checked)))
        return error, float(np.sqrt(variance * unseen))


def _summed(areas: Areas) -> Areas:
    return {name: one.sum(0) for name, one in areas.items()}


def _less_each(areas: Areas) -> Areas:
    return {name: np.maximum(one.sum(0, dtype=float) - one, 0) for name, one in areas.items()}


def _sampling(without_each: np.ndarray, of: float) -> float:
    """The jackknife's deviation of a score, as one of the folder that its windows came from."""
    count = len(values := without_each[np.isfinite(without_each)])
    if count < 2:
        return 0.0
    return float(np.sqrt((count - 1) * values.var() * max(1 - count / max(of, 1), 0)))
