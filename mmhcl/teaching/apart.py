"""Teaching a folder of several looks: each group as a folder of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from mmhcl.io.wording import tell
from mmhcl.seg.models.dense import DenseModel
from mmhcl.views import TargetSample

from .candidates.teacher import SourceTeacher
from .decision import doubts
from .findings import Findings
from .grouping import Grouping, find_groups
from .labelling.labeller import Labeller, affordable_windows, label_windows, share_views
from .pipeline import Teaching, Trial
from .plan import Plan, make_plan
from .supervision import HELD, Supervision


@dataclass
class TeachingApart:
    teaching: Teaching
    grouping: Grouping

    @classmethod
    def of(
        cls, teaching: Teaching, sample: TargetSample, findings: Findings, has_labels: bool = False
    ) -> TeachingApart | None:
        """None unless the folder has several groups, and each can have a plan of its own."""
        is_imposed = teaching.policy.min_support is None
        grouping = find_groups(sample, 'none' if is_imposed else teaching.groups)
        if grouping and has_labels:
            findings.doubts.append(doubts.labels_of_several(len(grouping.members)))
            return None
        return cls(teaching, grouping) if grouping else None

    def __call__(
        self, source: DenseModel, classes: Sequence[str], budget: float, findings: Findings
    ) -> Supervision | None:
        """As :class:`Teaching`. The groups share the ``budget`` equally."""
        teaching, sample = self.teaching, self.grouping.sample
        most = budget / sum(scale**2 for scale in teaching.scales)
        pools = self.grouping.assign(affordable_windows(sample, sample.order(), most))
        plans, parts, each = [], {}, budget / len(pools)
        for at, (trial, plan) in enumerate(self.plans(source, classes)):
            plans.append(plan)
            if plan.teachers:
                parts[at + 1] = teaching.label(source, trial, plan, pools[at], each, findings)
        findings.adopt_groups(self.grouping, plans, pools)
        if not any(parts.values()):
            return None
        if held := [at for at, one in enumerate(plans) if not (one.teachers or one.rejects_images)]:
            own = {index for at in held for index in pools[at]}
            parts[HELD] = self._hold(source, [plans[at] for at in held], own, each)
        return Supervision.joining({number: part for number, part in parts.items() if part})

    def plans(self, source: DenseModel, classes: Sequence[str]) -> Iterator[tuple[Trial, Plan]]:
        """One group after the other, which bounds the memory."""
        for number, members in enumerate(self.grouping.members, 1):
            tell(f'Group {number} of {len(self.grouping.members)}:')
            sample = self.grouping.sample.among(members)
            for effort in (0.5, 1.0):  # a doubt needs as much evidence as it was set on
                trial = self.teaching.examine(source, sample, classes, effort)
                plan = make_plan(self.teaching.policy, trial.evidence)
                if plan.teachers or not plan.doubts:
                    break
            yield trial, plan

    def _hold(
        self, source: DenseModel, plans: Sequence[Plan], windows: set[int], budget: float
    ) -> Supervision:
        """The source's own answers, so that groups that need no teacher aren't forgotten."""
        sample, policy = self.grouping.sample, self.teaching.policy
        rows = [plan.evidence.candidates[0].shares for plan in plans]
        shares = torch.tensor(rows).mean(0).to(sample.device)
        views = share_views([SourceTeacher().fit(source, [], {})], [1.0], sample.view.mirror)
        order = [index for index in sample.order() if index in windows]
        pool = affordable_windows(sample, order, budget / len(views))
        maps = label_windows(sample, pool, Labeller(views, None, torch.zeros_like(shares)))
        return Supervision(shares, maps, moves_statistics=bool(policy.moves_statistics))
