"""From evidence to teachers: a pure function of plain numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

from .evidence import Evidence

STEADINESS_NOISE = 1.5  # points; a larger loss rules a teacher out, however sure it is
RIVAL = 0.6  # a teacher with less than this part of the best one's support would dilute it


@dataclass(frozen=True)
class Decision:
    teachers: tuple[int, ...]  # positions in the evidence, the best first; none keeps the source
    reason: str


def decide(evidence: Sequence[Evidence], min_support: float | None) -> Decision:
    """Choose the teachers whose gains add up to ``min_support``; with None, choose all."""
    chosen = list(range(len(evidence)))
    if min_support is not None:
        support = {
            index: sum(one.gains.values())
            for index, one in enumerate(evidence)
            if one.gains.get('steadiness', 0) >= -STEADINESS_NOISE
        }
        bar = max(min_support, RIVAL * max(support.values(), default=0))
        chosen = sorted((i for i in support if support[i] >= bar), key=lambda i: -support[i])
    if not chosen:
        return Decision(
            (),
            f"None of {len(evidence)} ways of correcting the images' look made the source clearly "
            'steadier or surer. Nothing suggests that training would help, so the source is kept.',
        )
    reason = f'{len(chosen)} of {len(evidence)} teachers were chosen. {evidence[chosen[0]]}'
    return Decision(tuple(chosen), reason)
