"""What the signals say of each candidate, measured once, as plain numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from mmengine.dist import broadcast_object_list

from mmhcl.views import Batch

from .signals import Glance, Signal
from .teacher import SourceTeacher


@dataclass(frozen=True)
class Evidence:
    """One candidate against the source."""

    teacher: str
    gains: Mapping[str, float]  # points, by signal
    shares: Sequence[float] = ()  # each class's mean probability

    def __str__(self) -> str:
        gains = ' and '.join(f'{points:+.1f} of {name}' for name, points in self.gains.items())
        return f'With {self.teacher}, the source gains, in points, {gains}.'


def gather_evidence(
    source: SourceTeacher,
    candidates: Sequence[SourceTeacher],
    signals: Sequence[Signal],
    crops: Sequence[Batch],
) -> list[Evidence]:
    """Show every candidate the same crops as the source."""
    _, baseline = _observe(source, signals, crops)
    evidence = []
    for teacher in candidates:
        shares, seen = _observe(teacher, signals, crops)
        gains = {one.name: one.gain(seen[one], baseline[one]) for one in signals}
        evidence.append(Evidence(str(teacher), gains, shares))
    broadcast_object_list(evidence)  # GPUs may round differently, but must decide alike
    return evidence


def _observe(
    teacher: SourceTeacher, signals: Sequence[Signal], crops: Sequence[Batch]
) -> tuple[list[float], dict[Signal, list]]:
    masses = []
    seen: dict[Signal, list] = {signal: [] for signal in signals}
    for glance in (Glance(teacher, batch) for batch in crops):
        masses.append(glance.probabilities.sum((0, 2, 3)).cpu())
        for signal in signals:
            seen[signal].append(signal.observe(glance))
    mass = torch.stack(masses).sum(0)
    return (mass / max(float(mass.sum()), 1e-6)).tolist(), seen
