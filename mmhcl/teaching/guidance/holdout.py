"""Scoring the ways to label on the user's labels, each by labels that it has not seen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from mmhcl.evaluation.bootstrap import paired_difference
from mmhcl.evaluation.scores import iou, mean_iou_present
from mmhcl.io.progress import track

from .correction import Correction, can_judge
from .readings import Readings

FOLDS = 5
NOISE = 1.0  # mIoU; a few images can't tell a smaller difference from none
CLEAR = 5.0  # mIoU; a difference that they can
WEAKEST = 0.5  # the part of a correction that is used if it has no clear lead


@dataclass(frozen=True)
class Estimate:
    """Who labels, and the mIoU that their labels gain over the source on images held out."""

    choice: str  # the 'corrected' teacher, the 'label-free' ones, or nobody: the 'source' is kept
    scores: dict[str, float]  # of each of the three; empty if the labels are too few to tell
    gain: float | None = None
    interval: tuple[float, float] | None = None  # 95%
    scored: int = 0  # images
    is_of_strokes: bool = False  # whether most of some image is unpainted
    by_class: Sequence[float] = ()  # the held-out IoU of the corrected teacher
    strength: float = 1.0  # the part of the correction that is used

    @property
    def proof(self) -> float:
        """How clearly the correction beat the teachers as they were, from 0 to 1."""
        if self.choice != 'corrected' or self.is_of_strokes or not self.scores:
            return 0.0
        lead = self.scores['corrected'] - self.scores['label-free']
        return float(np.clip(lead / CLEAR, 0, 1))

    @property
    def verdict(self) -> str:
        sequel = {
            'corrected': 'The teachers are corrected by your labels.',
            'label-free': 'Correcting the teachers by your labels did worse, so that was left out.',
            'source': 'The labels give too little reason to train, so the source is kept.',
        }[self.choice]
        if self.gain is None:
            return (
                'No gain could be measured: that takes two labelled images that are new to the '
                f'source, with two classes in them. {sequel}'
            )
        low, high = self.interval or (None, None)
        interval = 'too few for an interval' if low is None else f'95%: {low:+.1f} to {high:+.1f}'
        caveat = (
            ' That is on painted pixels only, and overstates it if you painted just the mistakes.'
        )
        return (
            f'On {self.scored} labelled images, each held out in turn, the teachers gain '
            f'{self.gain:+.1f} mIoU over the source ({interval}).'
            f'{caveat if self.is_of_strokes else ""} {sequel}'
        )


def cross_validate(
    images: Sequence[Readings],
    members: Tensor,
    must_gain: bool,
    known: Sequence[Readings] = (),
    added: int = 0,
) -> Estimate:
    """With ``must_gain``, nothing but the labels speaks for training, so they must clearly.

    The source has been trained on the ``known`` labels, so those teach, but score nothing.
    Only the correction can teach ``added`` classes, so with any it is always chosen.
    """
    if len(images) + len(known) < 2 or not images or not can_judge(Readings.join(images)):
        is_worth_it = added or not must_gain or _fitted_gain([*images, *known], members) >= CLEAR
        return Estimate('corrected' if is_worth_it else 'source', {})
    corrections = []
    for fold in track(range(min(FOLDS, len(images))), 'Cross-validating'):
        others = [one for at, one in enumerate(images) if at % FOLDS != fold]
        corrections.append(Correction.fit([*known, *others], members, added))

    def areas_of(outputs: Iterable[Tensor]) -> np.ndarray:
        return np.stack([one.areas(own, members) for one, own in zip(images, outputs, strict=True)])

    def held_out(strength: float) -> np.ndarray:
        weakened = [one.weakened(strength) for one in corrections]
        return areas_of(weakened[at % FOLDS].of_pixels(one) for at, one in enumerate(images))

    areas = {
        'source': areas_of(one.source for one in images),
        'label-free': areas_of(one.teachers[:, 0] for one in images),
        'corrected': held_out(1),
    }
    # The teachers had the whole folder's evidence, which a few images must clearly outweigh.
    strength, is_of_strokes = 1.0, not all(one.is_whole for one in images)
    if not (added or is_of_strokes):
        before, after = (
            mean_iou_present(areas[name].sum(0)) for name in ('label-free', 'corrected')
        )
        strength = float(np.clip((after - before) / CLEAR, WEAKEST, 1))
        areas['corrected'] = held_out(strength)
    scores = {name: float(mean_iou_present(each.sum(0))) for name, each in areas.items()}
    is_no_worse = scores['corrected'] >= scores['label-free'] - NOISE
    best = 'corrected' if added or is_no_worse else 'label-free'
    gain, low, high = map(float, paired_difference(mean_iou_present, areas[best], areas['source']))
    choice = best if added or gain >= (NOISE if must_gain else -NOISE) else 'source'
    interval = None if np.isnan(low) else (low, high)
    by_class = iou(areas['corrected'].sum(0)).tolist()
    return Estimate(choice, scores, gain, interval, len(images), is_of_strokes, by_class, strength)


def _fitted_gain(images: Sequence[Readings], members: Tensor) -> float:
    """On the very labels that are fitted, so it is never reported."""
    pixels = Readings.join(images)
    outputs = pixels.source, Correction.fit(images, members).of_pixels(pixels)
    before, after = (mean_iou_present(pixels.areas(one, members)) for one in outputs)
    return float(after - before)
