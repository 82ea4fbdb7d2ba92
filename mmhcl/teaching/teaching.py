"""The order in which the default recipe prepares its labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from mmengine.registry import MODELS

from mmhcl.findings import Findings
from mmhcl.io.wording import tell
from mmhcl.seg.models.dense import DenseModel
from mmhcl.views import RandomCropView, TargetSample

from .decision import decide
from .evidence import gather_evidence
from .labels import affordable_windows, label_windows, share_views
from .screening import is_blank
from .signals import Signal
from .supervision import Supervision
from .teacher import SourceTeacher

FIT_PIXELS = 2 * 512 * 512  # fitting a curve keeps a whole graph in fp32


@dataclass
class Teaching:
    """The settings are those of ``TeacherHook``, which documents them."""

    teachers: Sequence[dict]
    signals: Sequence[Signal]
    min_support: float | None
    scales: Sequence[float]
    balance: float
    num_batches: int
    view: RandomCropView | None

    def __call__(
        self, source: DenseModel, sample: TargetSample, budget: float, findings: Findings
    ) -> Supervision | None:
        """Label the target, in about ``budget`` pixels' work, or keep the source with None."""
        sample = sample.among([w.index for w in sample.windows() if not is_blank(w)])
        view = self.view or sample.view
        size = min(max(FIT_PIXELS // math.prod(view.crop_size), 1), 4)
        crops = list(sample.cut(view, 4 * self.num_batches, size))

        # Candidates, evidence, decision
        plain, *teachers = fit_candidates([{}, *self.teachers], source, crops)
        evidence = gather_evidence(plain, teachers, self.signals, crops)
        decision = decide(evidence, self.min_support)
        for index, one in enumerate(evidence):
            findings.add_teacher(one.teacher, one.gains, chosen=index in decision.teachers)
        findings.note(decision.reason)
        teachers = [teachers[index] for index in decision.teachers]
        if not teachers:
            return None

        # Refinement: teachers label whole windows, so their statistics are taken at that scale.
        at_least = min(self.num_batches, 8) * 4 // size
        for teacher in teachers:
            teacher.fit_statistics(source, sample.covering_batches(at_least, size))
        shares = torch.tensor([evidence[index].shares for index in decision.teachers]).mean(0)
        shares = shares.to(sample.device)

        # Supervision
        views = share_views(teachers, self.scales, sample.view.flip)
        pool = affordable_windows(sample, budget / sum(scale**2 for _, scale, _ in views))
        maps = label_windows(sample, pool, views, self.balance * shares.clamp_min(1e-4).log())
        if blank := len(pool) - len(maps):
            findings.note(f'{blank} of {len(pool)} windows were blank or noise, and were left out.')
        # The best of those whose statistics are the target's, as the student's will be.
        example = max(teachers, key=lambda teacher: teacher.norm_amount)
        return Supervision(shares, maps, example.look) if maps else None


def fit_candidates(configs: Sequence[dict], source: DenseModel, crops: list) -> list[SourceTeacher]:
    """Those of the configured teachers that suit the source, fitted to the crops."""
    teachers = [MODELS.build({'type': 'SourceTeacher', **config}) for config in configs]
    teachers = [teacher for teacher in teachers if teacher.suits(source)]
    tell(f'Trying {len(teachers) - 1} teachers against the source.')
    curves: dict = {}
    return [teacher.fit(source, crops, curves) for teacher in teachers]
