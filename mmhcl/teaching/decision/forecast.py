"""What a candidate's labels are expected to gain over the source: a weighted sum of cues."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mmhcl.teaching.evidence.measuring import Evidence

# Large gains vary far more than small ones, so the sum is of gains that are squashed beyond this.
KNEE = 3.0  # mIoU
SIGNALS = ('steadiness', 'certainty', 'coherence', 'accord')
#: Each cue's direction, which its weight must keep, and what it says where it adds to a gain.
CUES = dict(
    coherence=(1, "they fit the prior's view of the images better"),
    accord=(1, 'they agree better with the profile'),
    steadiness=(1, 'they are steadier'),
    shakiness=(-1, ''),
    certainty=(1, 'they are surer'),
    qualm=(-1, ''),
    repair=(1, 'the images then fit what the model remembers'),
    rescaling=(1, "the images then have the source's scale"),
    wavering=(1, 'the source wavers on these images'),
    hesitation=(1, 'the source is unsure of these images'),
    distance=(1, "the images are far from the profile's site"),
    overreach=(-1, ''),
    depth=(-1, ''),
)


class Forecast(NamedTuple):
    """In mIoU, with an interval that is meant to hold 80% of true gains."""

    gain: float
    low: float
    high: float


@dataclass(frozen=True)
class Forecaster:
    """``python -m studies.bank.fitting`` fits one for each setting."""

    base: float
    weights: Mapping[str, float]  # by cue
    errors: Sequence[float]  # their 10th and 90th percentile on other fields, squashed
    limit: float  # the largest gain that the fit has seen
    floor: float  # what a forecast's low end must exceed, or the source is kept

    def terms(self, evidence: Evidence, index: int) -> dict[str, float]:
        found = cues(evidence, index)
        return {name: weight * found[name] for name, weight in self.weights.items()}

    def __call__(self, total: float) -> Forecast:
        """For a sum of terms."""
        limit = squashed(self.limit)
        centre = max(min(self.base + total, limit), -limit)  # or the interval would close up
        sums = (centre + error for error in (0, *self.errors))
        return Forecast(*(KNEE * math.sinh(max(min(one, limit), -limit) / KNEE) for one in sums))


def squashed(gain: float) -> float:
    return KNEE * math.asinh(gain / KNEE)


def settings(evidence: Evidence) -> tuple[str, ...]:
    """What repairs the teacher's labels, the strongest first."""
    return (
        ('profile', 'prior') if evidence.home else ('prior',) if evidence.can_refine else ('bare',)
    )


def cues(evidence: Evidence, index: int) -> dict[str, float]:
    """Each is 0 where it has not been measured."""
    source, one = evidence.candidates[0], evidence.candidates[index]
    own, least = evidence.mismatches
    left = least if one.mismatch is None else one.mismatch
    change = 100 * max(abs(a - b) for a, b in zip(one.shares, source.shares, strict=True))
    # Certainty rewards collapse too, so it only stands in where there is no prior.
    certainty = 0 if evidence.can_refine else one.gains.get('certainty', 0)
    return dict(
        coherence=one.gains.get('coherence', 0),
        accord=one.gains.get('accord', 0),
        steadiness=one.gains.get('steadiness', 0),
        shakiness=max(-one.gains.get('steadiness', 0), 0),
        certainty=certainty,
        qualm=max(-certainty, 0),
        repair=10 * (math.sqrt(own) - math.sqrt(left)),
        rescaling=float(evidence.scale != 1),
        wavering=100 - source.levels.get('steadiness', 100),
        hesitation=100 - source.levels.get('certainty', 100),
        distance=100 - evidence.home.kinship if evidence.home else 0,
        overreach=max(change - one.gains.get('coherence', 0), 0),
        depth=one.norm_depth,
    )
