"""What is known of the images and of each candidate: measured once, as plain numbers."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from mmhcl.io.progress import track
from mmhcl.norms import moments, watching_norms
from mmhcl.teaching.candidates.teacher import SourceTeacher
from mmhcl.teaching.candidates.tone import gaussian_divergence
from mmhcl.views import Batch

from .features import Features
from .signals import Glance, Signal


@dataclass(frozen=True)
class Candidate:
    """One version of the source, against the source as it is."""

    name: str
    gains: Mapping[str, float]  # points, by signal
    shares: Sequence[float] = ()  # each class's mean probability
    moves_statistics: bool = False  # in every layer
    levels: Mapping[str, float] = field(default_factory=dict)  # percent, by signal
    resemblance: float = 100.0  # the correlation of its probabilities with the source's, in percent
    mismatch: float | None = None  # of its activations with the source's statistics, if it has them
    norm_depth: float = 0.0  # the part of the layers whose statistics have moved


@dataclass(frozen=True)
class Framing:
    """The source on images that are resized by ``scale``."""

    scale: float
    steadiness: float
    mismatch: float | None = None


@dataclass(frozen=True)
class Home:
    """What a profile tells of the source's site."""

    kinship: float  # with the images, as the prior sees both, in percent
    shares: Sequence[float]  # of the classes
    accuracy: float | None  # the mIoU there, if it was measured of this checkpoint
    is_of_checkpoint: bool


@dataclass(frozen=True)
class Evidence:
    """All that a decision rests on."""

    candidates: Sequence[Candidate] = ()  # the source comes first
    scale: float = 1.0  # at which they saw the images
    framings: Sequence[Framing] = ()
    upside_down: float = 0.0  # points that the source gains on crops that are turned over
    windows: int = 256  # that were screened
    blank: int = 0  # of those
    can_refine: bool = False
    prior: str | None = None
    missing_prior: str | None = None  # why the one that was configured couldn't be had
    classes: Sequence[str] = ()
    strangeness: float | None = None  # of the images' subject, in percent of a decoy's
    home: Home | None = None

    @property
    def mismatches(self) -> tuple[float, float]:
        """The source's, and the least of any candidate. They are 0 without BatchNorm."""
        known = [one.mismatch for one in self.candidates if one.mismatch is not None] or [0.0]
        return known[0], min(known)


class Observation:
    """What the signals, and the norm layers, make of one teacher on some crops."""

    def __init__(
        self,
        teacher: SourceTeacher,
        signals: Sequence[Signal],
        crops: Sequence[Batch],
        features: Features | None = None,
    ) -> None:
        self.seen: dict[Signal, list] = {signal: [] for signal in signals}
        masses, patches = [], []
        layers: dict[Any, list[Tensor]] = {}

        def measure(layer: Any, inputs: Tensor) -> None:
            if not teacher.norm_amount and layer not in teacher.model.pooled_norms:
                layers.setdefault(layer, []).append(torch.stack(moments(inputs, batch.valid)[1:]))

        for batch in track(crops, 'Going through crops'):
            with watching_norms(teacher.model, measure):
                glance = Glance(teacher, batch, features)
            masses.append(glance.probabilities.sum((0, 2, 3)).cpu())
            patches.append(glance.patch_probabilities.cpu())
            for signal in signals:
                self.seen[signal].append(signal.observe(glance))
        mass, self.patches = torch.stack(masses).sum(0), torch.cat(patches)
        self.shares = (mass / max(float(mass.sum()), 1e-6)).tolist()
        self.levels = {signal.name: signal.level(seen) for signal, seen in self.seen.items()}
        divergences = [
            float(gaussian_divergence(mean, variance, layer.running_mean, layer.running_var))
            for layer, seen in layers.items()
            for mean, variance in [torch.stack(seen).mean(0)]
        ]
        # A few dead channels can make any one layer's huge.
        self.mismatch = statistics.median(divergences) if divergences else None

    def resemblance(self, other: 'Observation') -> float:
        first, second = (one.patches - one.patches.mean(0) for one in (self, other))
        return 100 * float(torch.cosine_similarity(first.flatten(), second.flatten(), 0))


def compare_candidates(
    teachers: Sequence[SourceTeacher],
    signals: Sequence[Signal],
    crops: Sequence[Batch],
    features: Features | None,
) -> list[Candidate]:
    """Show every teacher the same crops. The first is the source as it is."""
    signals = [signal for signal in signals if features or not signal.needs_prior]
    signals = [one for one in signals if (features and features.profile) or not one.needs_profile]
    source, candidates = None, []
    for teacher in track(teachers, 'Judging teachers'):
        own = Observation(teacher, signals, crops, features)
        source = source or own
        gains = {
            signal.name: signal.gain(own.seen[signal], source.seen[signal]) for signal in signals
        }
        facts = teacher.moves_statistics, own.levels, own.resemblance(source), own.mismatch
        depth = teacher.norm_depth if teacher.norm_amount else 0.0
        candidates.append(Candidate(str(teacher), gains, own.shares, *facts, depth))
    return candidates
