"""From evidence to a course: pure functions of plain numbers. docs/default.md gives the reasons."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mmengine.registry import MODELS

from mmhcl.errors import InputError
from mmhcl.teaching.evidence.measuring import Evidence

from .forecast import CUES, SIGNALS, Forecast, Forecaster, settings

FITTED = Path(__file__).with_name('forecasters.json')
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Decision:
    course: str  # 'keep' the source, let it teach itself ('safe'), or learn corrections ('bold')
    reason: str
    teachers: tuple[int, ...] = ()  # positions among the candidates, the best first
    moves_statistics: bool = False  # whether the student takes the target's
    doubts: tuple[str, ...] = ()
    forecasts: tuple[Forecast, ...] = ()  # of every candidate


@MODELS.register_module()
class FittedRule:
    """Takes the candidate with the best forecast, unless that may well lose.

    Args:
        forecasters: The fit of ``python -m studies.bank.fitting``, by setting. By default, the one
            that is shipped.
        other_signals: The weight of each point that a candidate gains on a signal of your own,
            which no fit has seen.
        parsimony: The lead that a correction needs over the source's own repaired labels. A student
            only imitates a correction, and the fit, which is of teachers, doesn't see that cost.
    """

    def __init__(
        self, forecasters: Mapping | None = None, other_signals: float = 0.1, parsimony: float = 1.0
    ) -> None:
        fitted = forecasters or json.loads(FITTED.read_bytes())
        if fitted.get('format_version') != FORMAT_VERSION:
            raise InputError(f'The forecasters must have format_version {FORMAT_VERSION}.')
        self.forecasters = {name: Forecaster(**one) for name, one in fitted['settings'].items()}
        self.other_signals, self.parsimony = other_signals, parsimony

    def __call__(self, evidence: Evidence, min_support: float | None) -> Decision:
        """With ``min_support=None``, every candidate teaches."""
        candidates = range(len(evidence.candidates))
        if min_support is None:
            reason = f'{len(candidates) - 1} teachers were imposed, without being judged.'
            return _taught_by(evidence, candidates[1:] or [0], reason, 'bold')

        known = [self.forecasters[name] for name in settings(evidence)]
        totals = [self._totals(one, evidence) for one in known]
        best, forecasts = totals[0].index(max(totals[0])), tuple(map(known[0], totals[0]))
        # A profile's gains vary more, which must not stop a run that would go ahead without it.
        lead = max(one(own[best]).low - one.floor for one, own in zip(known, totals, strict=True))
        if evidence.scale != 1:  # which has had to prove itself already
            lead = max(lead, 1e-6)
        # Without a prior, the source's own labels are hardly repaired.
        if evidence.can_refine and max(one[best] - one[0] for one in totals) < self.parsimony:
            best = 0
        _, low, high = forecasts[best]
        told = f'are forecast to gain {low:+.1f} to {high:+.1f} mIoU (80%, and not measured)'
        if lead <= min_support:
            reason = f"The best teacher's labels {told}. That is too unsure, so the source is kept."
            return Decision('keep', reason, forecasts=forecasts)
        helped = f'with {evidence.candidates[best].name}' if best else 'itself'
        because = _because(known[0].terms(evidence, best))
        reason = f'The teacher is the source {helped}. Its labels {told}{because}.'
        course = 'bold' if best or evidence.scale != 1 else 'safe'
        return _taught_by(evidence, [best], reason, course, forecasts)

    def _totals(self, forecaster: Forecaster, evidence: Evidence) -> list[float]:
        return [
            sum(forecaster.terms(evidence, index).values())
            + self.other_signals
            * sum(gain for name, gain in one.gains.items() if name not in SIGNALS)
            for index, one in enumerate(evidence.candidates)
        ]


def _because(terms: Mapping[str, float]) -> str:
    ranked = sorted(terms, key=lambda name: -terms[name])
    words = [CUES[name][1] for name in ranked[:2] if terms[name] > 0]
    return f', mainly since {" and ".join(words)}' if words else ''


def _taught_by(
    evidence: Evidence, chosen: Sequence[int], reason: str, course: str, forecasts: tuple = ()
) -> Decision:
    moves = any(evidence.candidates[index].moves_statistics for index in chosen)
    return Decision(course, reason, tuple(chosen), moves, forecasts=forecasts)
