"""From evidence to a course: pure functions of plain numbers. docs/default.md gives the reasons."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from mmengine.registry import MODELS

from mmhcl.teaching.evidence.measuring import Candidate, Evidence, Framing

from . import doubts

MIN_SCALE_GAIN = 8.0  # points of steadiness


@dataclass(frozen=True)
class Decision:
    course: str  # 'keep' the source, let it teach itself ('safe'), or learn corrections ('bold')
    reason: str
    teachers: tuple[int, ...] = ()  # positions among the candidates, the best first
    moves_statistics: bool = False  # whether the student takes the target's
    doubts: tuple[str, ...] = ()


@MODELS.register_module()
@dataclass
class BurdenRule:
    """The more a teacher changes, the more evidence it needs.

    Args:
        noise: A candidate that loses more steadiness is out, however sure it is.
        rival: One with less than this part of the best one's support would dilute it.
        burden: Points of support that each point of change in the class shares costs.
        slight: From this resemblance to the source, a correction is slight.
        chance: The gain, per signal, that a slight correction needs. Less turns up by chance on
            a source's own images.
        statistics_burden: The price of the further change that moving norm statistics makes,
            since they carry the source's mix of classes.
        free_change: The change that moving them may make at no cost.
        overwhelming: Where moving them isn't worth its cost, the steadiness that a correction
            must gain to teach at all, besides any support by which moving them leads it.
        shift: From this mismatch with the source's statistics, the images have shifted.
        look_shift: They have too, if correcting their look removes this much of it.
        trust: The source teaches itself only if its corrections resemble it this much.
        upside_down: The gain on turned crops at which the images are taken to be upside down.
    """

    noise: float = 1.5
    rival: float = 0.75
    burden: float = 0.3
    slight: float = 95.0
    chance: float = 2.5
    statistics_burden: float = 5.0
    free_change: float = 6.0
    overwhelming: float = 9.0
    shift: float = 0.04
    look_shift: float = 0.01
    trust: float = 70.0
    upside_down: float = 8.0

    def __call__(self, evidence: Evidence, min_support: float | None) -> Decision:
        """With ``min_support=None``, every candidate teaches."""
        if evidence.windows - evidence.blank < min(doubts.FEW_WINDOWS, evidence.windows / 2):
            return _nothing_to_learn(evidence)
        if min_support is None:
            return _bold(evidence.candidates, range(1, len(evidence.candidates)))
        if evidence.upside_down >= self.upside_down:
            reason = 'The source does clearly better on the images upside down, so it is kept.'
            return Decision('keep', reason, doubts=(doubts.UPSIDE_DOWN,))
        return self._choose(evidence, min_support)

    def _choose(self, evidence: Evidence, min_support: float) -> Decision:
        candidates = evidence.candidates
        proven = [
            i for i in self._steady(candidates) if self._is_proven(i, candidates, min_support)
        ]
        if chosen := self._leading(candidates, proven, min_support):
            return _bold(candidates, chosen)
        if evidence.scale != 1:
            return Decision('bold', 'The source teaches, on the images at its own scale.', (0,))
        if obstacle := self._obstacle_to_refining(evidence):
            return Decision('keep', f'{_unsupported(evidence)} {obstacle} The source is kept.')
        sequel = 'The source teaches itself, refined by the prior, and keeps its statistics.'
        return Decision('safe', f'{_unsupported(evidence)} {sequel}', (0,))

    def _steady(self, candidates: Sequence[Candidate]) -> list[int]:
        losses = [-one.gains.get('steadiness', 0) for one in candidates]
        return [index for index in range(1, len(candidates)) if losses[index] <= self.noise]

    def _leading(self, candidates: Sequence[Candidate], among: list[int], bar: float) -> list[int]:
        """Those that reach the ``bar`` and rival the best, which comes first."""
        bar = max(bar, self.rival * max((candidates[i].support for i in among), default=0))
        chosen = (index for index in among if candidates[index].support >= bar)
        return sorted(chosen, key=lambda index: -candidates[index].support)

    def _is_proven(self, index: int, candidates: Sequence[Candidate], min_support: float) -> bool:
        one = candidates[index]
        burden = min_support + self.burden * change(one, candidates[0])
        luck = self.chance * len(one.gains) if one.resemblance >= self.slight else 0
        if one.support < max(burden, luck):
            return False
        if one.moves_statistics:
            return self._is_worth_moving(one, candidates)
        moved = [other for other in candidates if other.moves_statistics]
        best = max(moved, key=lambda other: other.support, default=None)
        if best is None or self._is_worth_moving(best, candidates):
            return True
        # The target has another mix of classes, which misleads the fit of a tone curve as well.
        # The other's lead shows how much the signals reward the source's mix.
        lead = max(best.support - one.support, 0)
        return one.gains.get('steadiness', 0) - lead >= self.overwhelming

    def _is_worth_moving(self, moved: Candidate, candidates: Sequence[Candidate]) -> bool:
        """Against the nearest steady candidate that keeps the source's statistics."""
        steady = (candidates[index] for index in (0, *self._steady(candidates)))
        mild = min((one for one in steady if not one.moves_statistics), key=partial(change, moved))
        excess = change(moved, mild) - self.free_change
        return excess <= 0 or moved.support - mild.support >= self.statistics_burden * excess

    def _obstacle_to_refining(self, evidence: Evidence) -> str | None:
        source, *others = evidence.candidates
        own, least = evidence.mismatches
        if own < self.shift and own - least < self.look_shift:
            return 'Nothing shows that the images have shifted.'
        if not evidence.can_refine:
            return "Without a prior, nothing could improve on the source's own labels."
        if statistics.median(one.resemblance for one in others or [source]) < self.trust:
            return "The source's labels change too much under correction to be built on."
        return None


def choose_scale(framings: Sequence[Framing], min_gain: float = MIN_SCALE_GAIN) -> float:
    """The factor at which the source is clearly steadier than at 1, if there is one.

    Shrinking also earns 1.5 points for each halving of the mismatch with the source's statistics.
    Enlarging can't, since it doesn't bring back the fine detail that they remember. It must be a
    peak instead: some models are the steadier the larger the objects, and no more right for it.
    """
    own = next(one for one in framings if one.scale == 1)
    largest = max(framings, key=lambda one: one.scale)

    def gain(framing: Framing) -> float:
        points = framing.steadiness - own.steadiness
        if framing.scale > 1:
            return min(points, 2 * (framing.steadiness - largest.steadiness))
        if own.mismatch and framing.mismatch:
            return points + 1.5 * math.log2(own.mismatch / framing.mismatch)
        return points

    ways = {one.scale > 1 for one in framings if one.steadiness >= own.steadiness + min_gain}
    if len(ways) == 2:  # objects can't be both too large and too small
        return 1.0
    best = max(framings, key=gain)
    return best.scale if gain(best) >= min_gain else 1.0


def change(first: Candidate, second: Candidate) -> float:
    """The most that any class's share differs, in points."""
    return 100 * max(abs(a - b) for a, b in zip(first.shares, second.shares, strict=True))


def _bold(candidates: Sequence[Candidate], chosen: Sequence[int]) -> Decision:
    chosen = chosen or [0]
    reason = (
        f'{len(chosen)} of {len(candidates) - 1} teachers were chosen. '
        f'The best is the source with {candidates[chosen[0]].name}.'
    )
    return Decision(
        'bold', reason, tuple(chosen), any(candidates[i].moves_statistics for i in chosen)
    )


def _unsupported(evidence: Evidence) -> str:
    count = len(evidence.candidates) - 1
    return f"None of {count} corrections of the images' look had enough evidence for its changes."


def _nothing_to_learn(evidence: Evidence) -> Decision:
    reason = f'{evidence.blank} of {evidence.windows} images show nothing, so the source is kept.'
    return Decision('keep', reason, doubts=(doubts.BLANK,))
