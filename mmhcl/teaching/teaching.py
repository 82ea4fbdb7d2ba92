"""The order in which the default recipe prepares its labels."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import torch
from mmengine.dist import all_gather_object, broadcast_object_list
from mmengine.registry import MODELS

from mmhcl.findings import Findings
from mmhcl.io.progress import track
from mmhcl.priors import Prior, PriorUnavailable
from mmhcl.seg.models.dense import DenseModel
from mmhcl.views import Batch, RandomCropView, TargetSample

from .decision import Decision, SupportRule, choose_scale
from .evidence import Evidence, compare_candidates
from .features import Features
from .framing import gain_upside_down, try_scales, widened
from .labels import affordable_windows, label_window, label_windows, share_views
from .screening import is_blank
from .signals import Signal
from .supervision import Supervision
from .teacher import SourceTeacher

FIT_PIXELS = 2 * 512 * 512  # fitting a curve keeps a whole graph in fp32
T = TypeVar('T')


class Trial(NamedTuple):
    """What the candidates were judged on, and the outcome."""

    evidence: Evidence
    decision: Decision
    sample: TargetSample  # at the teachers' scale
    teachers: Sequence[SourceTeacher] = ()  # the chosen ones
    crops: Sequence[Batch] = ()
    features: Features | None = None


@dataclass
class Teaching:
    """The settings are those of ``TeacherHook``, which documents them."""

    teachers: Sequence[dict]
    min_support: float | None
    scales: Sequence[float]
    balance: float
    num_batches: int
    view: RandomCropView | None
    signals: Sequence[Signal]
    rule: SupportRule
    prior: dict | None
    refiner: dict | None
    scale: float | None

    def __call__(
        self, source: DenseModel, sample: TargetSample, budget: float, findings: Findings
    ) -> Supervision | None:
        """Label the target, in about ``budget`` pixels' work, or keep the source with None."""
        # Candidates, evidence, decision
        evidence, decision, sample, teachers, crops, features = self.judge(source, sample, findings)
        if not teachers:
            return None

        # Refinement. Teachers label whole windows, so their statistics are taken at that scale.
        size = len(crops[0].images)
        at_least = min(self.num_batches, 8) * 4 // size
        for teacher in teachers:
            teacher.fit_statistics(source, sample.covering_batches(at_least, size))
        refiner = MODELS.build(self.refiner) if self.refiner and features else None
        if refiner:
            refiner.fit(features, teachers, crops)
        shares = torch.tensor([evidence.candidates[i].shares for i in decision.teachers]).mean(0)
        shares = shares.to(sample.device)

        # Supervision
        # Shrinking loses detail that small objects need, so the views keep some more of it.
        scales = [scale * (1.4 if sample.scale <= 0.5 else 1) for scale in self.scales]
        views = share_views(teachers, scales, sample.view.flip)
        cost = sum((sample.scale * scale) ** 2 for _, scale, _ in views)
        pool = affordable_windows(sample, budget / cost)
        bias = -self.balance * shares.clamp_min(1e-4).log()
        maps = label_windows(sample, pool, partial(label_window, views, refiner, bias))
        if blank := len(pool) - len(maps):
            findings.note(f'{blank} of {len(pool)} windows were blank or noise, and were left out.')
        if not maps:
            return None
        # The best of those whose statistics are the target's, if the student's will be.
        example = max(teachers, key=lambda teacher: teacher.norm_amount)
        return Supervision(shares, maps, decision.moves_statistics, sample.scale, example.look)

    def judge(self, source: DenseModel, sample: TargetSample, findings: Findings) -> Trial:
        """Decide who teaches. Nothing is labelled or trained."""
        usable = [window.index for window in sample.windows() if not is_blank(window)]
        counts = dict(windows=len(sample.indices), blank=len(sample.indices) - len(usable))
        sample, view = sample.among(usable), self.view or sample.view
        size = min(max(FIT_PIXELS // math.prod(view.crop_size), 1), 4)

        framings = _agreed(try_scales(source, sample, view, size) if self.scale is None else [])
        sample = sample.rescaled(self.scale or choose_scale(framings))
        crops = list(sample.cut(widened(view, sample.scale, source), 4 * self.num_batches, size))
        features = self._see_through_prior(crops, findings)
        teachers = fit_candidates([{}, *self.teachers], source, crops)

        evidence = Evidence(
            compare_candidates(teachers, self.signals, crops, features),
            sample.scale,
            framings,
            gain_upside_down(source, crops),
            can_refine=bool(features and self.refiner),
            **counts,
        )
        evidence = _agreed(evidence)

        decision = self.rule(evidence, self.min_support)
        _record(evidence, decision, findings)
        chosen = [teachers[index] for index in decision.teachers]
        return Trial(evidence, decision, sample, chosen, crops, features)

    def _see_through_prior(self, crops: Sequence[Batch], findings: Findings) -> Features | None:
        if self.prior is None:
            return None
        prior: Prior = MODELS.build(self.prior)
        windows = {window.index: window for batch in crops for window in batch.windows}
        features = fault = None
        try:
            prior.load(crops[0].images.device)
            features = Features(prior, track(windows.values(), 'Running the prior'))
        except PriorUnavailable as error:
            if not prior.optional:
                raise
            fault = str(error).rstrip('.')
        if fault := next(filter(None, all_gather_object(fault)), None):
            findings.note(f'The run went on without a prior, so expect less gain. {fault}.')
            return None
        findings.prior = str(prior)
        return features


def fit_candidates(configs: Sequence[dict], source: DenseModel, crops: list) -> list[SourceTeacher]:
    """Those of the configured teachers that suit the source, fitted to the crops."""
    teachers = [MODELS.build({'type': 'SourceTeacher', **config}) for config in configs]
    teachers = [teacher for teacher in teachers if teacher.suits(source)]
    curves: dict = {}
    return [teacher.fit(source, crops, curves) for teacher in track(teachers, 'Fitting teachers')]


def _agreed(value: T) -> T:
    """The first rank's. GPUs may round differently, but must decide alike."""
    values = [value]
    broadcast_object_list(values)
    return values[0]


def _record(evidence: Evidence, decision: Decision, findings: Findings) -> None:
    findings.course, findings.evidence = decision.course, asdict(evidence)
    findings.doubts.extend(decision.doubts)
    for index, one in enumerate(evidence.candidates[1:], 1):
        findings.add_teacher(one.name, one.gains, chosen=index in decision.teachers)
    if evidence.scale != 1:
        findings.scale = evidence.scale
        findings.note(
            f"A factor of {evidence.scale:g} brings the images to the source's scale. Merely "
            'resizing them may serve you better than training: keep your checkpoint, and put '
            f"dict(type='Resize', scale_factor={float(evidence.scale)}, keep_ratio=True) in your "
            'test pipeline, after its loader and any other Resize.'
        )
    findings.note(decision.reason)
