"""The order in which the default recipe prepares its labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from mmengine.registry import MODELS
from torch import Tensor

from mmhcl.io.progress import track
from mmhcl.ranks import agreed
from mmhcl.seg.models.dense import DenseModel
from mmhcl.views import Batch, RandomCropView, TargetSample

from .candidates.teacher import SiteTeacher, SourceTeacher
from .candidates.tone import fit_batch_size
from .decision.scale import choose_scale
from .evidence.features import Features, see_through
from .evidence.framing import gain_upside_down, try_scales, widened
from .evidence.measuring import Evidence, Home, compare_candidates
from .evidence.screening import is_blank
from .evidence.signals import Signal
from .evidence.subject import strangeness
from .findings import Findings
from .guidance.consulting import Guidance, consult
from .guidance.readings import Describer
from .guidance.user_labels import UserLabels
from .labelling.labeller import Labeller, affordable_windows, label_windows, share_views
from .plan import Plan, Policy, make_plan
from .profile import Profile
from .profile.profile import weights_digest
from .supervision import Supervision

PROFILED_BALANCE = 0.6  # a profile's opinion has done the rest of it


class Trial(NamedTuple):
    """The candidates, what they were judged on, and the outcome."""

    evidence: Evidence
    sample: TargetSample  # at the candidates' scale
    candidates: Sequence[SourceTeacher]  # the source first
    crops: Sequence[Batch]
    features: Features | None

    def shares(self, teachers: Sequence[int]) -> Tensor:
        """Each class's share of the target, as these candidates see it."""
        rows = [self.evidence.candidates[index].shares for index in teachers]
        return torch.tensor(rows).mean(0).to(self.sample.device)


@dataclass
class Teaching:
    """The settings are those of ``TeacherHook``, which documents them."""

    teachers: Sequence[dict]
    policy: Policy
    scales: Sequence[float]
    balance: float
    num_batches: int
    view: RandomCropView | None
    signals: Sequence[Signal]
    prior: dict | None
    refiner: dict | None
    scale: float | None
    edges: float
    groups: str
    profile: Profile | None = None

    def __call__(
        self,
        source: DenseModel,
        sample: TargetSample,
        classes: Sequence[str],
        budget: float,
        findings: Findings,
        labels: UserLabels | None = None,
    ) -> Supervision | None:
        """Label the target, in about ``budget`` pixels' work, or keep the source with None."""
        trial = self.examine(source, sample, classes)
        guidance = self.consult(source, trial, labels) if labels else None
        plan = make_plan(self.policy, trial.evidence, guidance and guidance.advice)
        findings.adopt(plan)
        if not plan.teachers:
            return None
        found = self.label(source, trial, plan, sample.order(), budget, findings, guidance)
        return labels.paint(found, guidance.windows) if found and labels and guidance else found

    def label(
        self,
        source: DenseModel,
        trial: Trial,
        plan: Plan,
        order: Sequence[int],
        budget: float,
        findings: Findings,
        guidance: Guidance | None = None,
    ) -> Supervision | None:
        """Follow the plan on as many of the windows in ``order`` as the budget allows."""
        labeller = guidance.labeller if guidance else self.prepare(source, trial, plan.teachers)
        painted, scale = guidance.windows if guidance else (), trial.sample.scale
        cost = sum((scale * zoom) ** 2 for _, zoom, _ in labeller.views)
        pool = [*dict.fromkeys([*affordable_windows(trial.sample, order, budget / cost), *painted])]
        maps = label_windows(trial.sample, pool, labeller, keep=painted)
        if blank := len(pool) - len(maps):
            findings.note(f'{blank} of {len(pool)} windows were blank or noise, and were left out.')
        if not maps:
            return None

        # The student starts from the best of those whose statistics are the target's.
        teachers = [trial.candidates[index] for index in plan.teachers]
        look = max(teachers, key=lambda teacher: teacher.norm_amount).look
        proof = plan.advice.estimate.proof if plan.advice and plan.advice.estimate else 0.0
        shares = trial.shares(plan.teachers)
        return Supervision(shares, maps, plan.moves_statistics, scale, look, proof=proof)

    def examine(
        self, source: DenseModel, sample: TargetSample, classes: Sequence[str], effort: float = 1.0
    ) -> Trial:
        """Make the candidates, and measure what the plan rests on. ``effort`` thins the crops."""
        usable = [window.index for window in sample.windows() if not is_blank(window)]
        windows, blank = len(sample.indices), len(sample.indices) - len(usable)
        sample, view = sample.among(usable), sample.view.sized_as(self.view)
        size = fit_batch_size(view.crop_size)

        is_searched = self.scale is None
        framings = agreed(try_scales(source, sample, view, size, effort) if is_searched else [])
        sample = sample.rescaled(self.scale or choose_scale(framings))
        view = widened(view, sample.scale, source)
        count = sample.worth(4 * math.ceil(effort * self.num_batches), view)
        crops = list(sample.cut(view, count, size))
        profile = self.profile and self.profile.to(sample.device)
        shown = (window for batch in crops for window in batch.windows)
        features, fault = see_through(self.prior, shown, profile)
        candidates = fit_candidates([{}, *self.teachers], source, crops, profile)
        scored = compare_candidates(candidates, self.signals, crops, features)
        # Uncorrected, the images' look would pass for another subject.
        corrected = [pair for pair in zip(candidates, scored, strict=True) if pair[0].look]
        nearest = min(corrected, key=lambda pair: pair[1].mismatch or math.inf, default=None)

        evidence = Evidence(
            scored,
            sample.scale,
            framings,
            gain_upside_down(source, crops),
            windows,
            blank,
            can_refine=bool(features and self.refiner),
            prior=str(features.prior) if features else None,
            missing_prior=fault,
            classes=list(classes),
            strangeness=strangeness(source, nearest[0].curve, crops) if nearest else None,
            home=_home(features, source),
        )
        return Trial(agreed(evidence), sample, candidates, crops, features)

    def consult(self, source: DenseModel, trial: Trial, labels: UserLabels) -> Guidance:
        """Score the plan that would be made without labels, and every candidate, on the labels."""
        chosen = make_plan(self.policy, trial.evidence).teachers
        labeller = self.prepare(source, trial, chosen or (0,))
        others = [one for index, one in enumerate(trial.candidates) if index not in chosen]
        self._refit(source, trial, others)  # any of them may come to teach
        describer = Describer(trial.candidates[(chosen or (0,))[0]], trial.features)
        return consult(labels, trial.sample, labeller, trial.candidates, describer, not chosen)

    def prepare(self, source: DenseModel, trial: Trial, chosen: Sequence[int]) -> Labeller:
        """Make these candidates ready to label, with the prior's second opinion."""
        teachers = [trial.candidates[index] for index in chosen]
        self._refit(source, trial, teachers)
        refiner = MODELS.build(self.refiner) if self.refiner and trial.features else None
        if refiner:
            refiner.fit(trial.features, teachers, trial.crops)
        # Shrinking loses detail that small objects need, so the views keep some more of it.
        scales = [scale * (1.4 if trial.sample.scale <= 0.5 else 1) for scale in self.scales]
        views = share_views(teachers, scales, trial.sample.view.mirror)
        is_profiled = trial.features and trial.features.profile
        balance = self.balance * (PROFILED_BALANCE if is_profiled else 1)
        bias = -balance * trial.shares(chosen).clamp_min(1e-4).log()
        return Labeller(views, refiner, bias, trial.features, self.edges)

    def _refit(self, source: DenseModel, trial: Trial, teachers: Sequence[SourceTeacher]) -> None:
        """Teachers label whole windows, so their statistics are taken at that scale."""
        size = len(trial.crops[0].images)
        at_least = min(self.num_batches, 8) * 4 // size
        for teacher in teachers:
            teacher.fit_statistics(source, trial.sample.covering_batches(at_least, size))


def _home(features: Features | None, source: DenseModel) -> Home | None:
    if not (features and (profile := features.profile)):
        return None
    is_own = profile.weights == weights_digest(source.segmentor)
    accuracy = profile.accuracy if is_own else None
    return Home(profile.kinship(features.mean), profile.shares.tolist(), accuracy, is_own)


def fit_candidates(
    configs: Sequence[dict], source: DenseModel, crops: list, profile: Profile | None = None
) -> list[SourceTeacher]:
    """Those of the configured teachers that suit the source, fitted to the crops."""
    teachers = [MODELS.build({'type': 'SourceTeacher', **config}) for config in configs]
    teachers += [SiteTeacher(profile.look)] if profile else []
    teachers = [teacher for teacher in teachers if teacher.suits(source)]
    curves: dict = {}
    return [teacher.fit(source, crops, curves) for teacher in track(teachers, 'Fitting teachers')]
