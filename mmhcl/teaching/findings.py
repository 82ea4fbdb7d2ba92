"""What a run finds out, for its log and its report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from mmhcl.io.wording import tell

from .grouping import Grouping
from .plan import Plan

SHOWN = 6  # windows of a group
OTHER_SCALE = 'its scale is not that of the others'


@dataclass
class Findings:
    """Plain values only, since checkpoints hold them."""

    reasons: list[str] = field(default_factory=list)
    curves: dict[str, list[list[float]]] = field(default_factory=dict)  # [iteration, value]
    teachers: list[dict] = field(default_factory=list)
    checked: bool = False  # whether a guard has judged what training made of the model
    doubts: list[str] = field(default_factory=list)
    course: str | None = None  # None for a method that decides nothing
    scale: float = 1.0
    prior: str | None = None
    evidence: dict | None = None
    forecast: dict | None = None  # of the chosen teacher's gain
    estimate: dict | None = None  # of the source's mIoU, the result's, and the gain
    labels: dict | None = None  # what came of the user's, if there are any
    remembered: dict | None = None  # None unless the run was to keep old sites
    groups: list[dict] = field(default_factory=list)  # none for one site
    rejects_images: bool = False  # whether they are nothing to learn from
    from_origin: bool = False  # whether the run went back to the original of its checkpoint

    def note(self, reason: str) -> None:
        """Tell the user of a decision, unless that was done before the run was resumed."""
        if reason not in self.reasons:
            self.reasons.append(reason)
            tell(reason)

    def adopt(self, plan: Plan) -> None:
        self._take_course(plan)
        self.doubts.extend(plan.doubts)
        for one in plan.evidence.candidates[1:]:
            gains = ', '.join(f'{key} {gain:+.1f}' for key, gain in one.gains.items())
            tell(f'With {one.name}: {gains}.')
        for reason in plan.reasons:
            self.note(reason)

    def adopt_groups(
        self, grouping: Grouping, plans: Sequence[Plan], pools: Sequence[Sequence[int]]
    ) -> None:
        """The run's course is that of the leading group. ``pools`` are each one's windows."""
        self._take_course(leading(plans))
        if len({one.evidence.scale for one in plans if not one.rejects_images}) > 1:
            self.scale = 1.0
        name, total = grouping.sample.dataset.name, sum(map(len, grouping.members))
        counts = Counter((name(index), at) for at, pool in enumerate(pools) for index in pool)
        homes = dict(sorted(counts, key=counts.__getitem__))  # the group with most of its windows
        self.note(f'The images fall into {len(plans)} groups, which were judged apart.')
        for at, plan in enumerate(plans):
            group = dict(
                number=at + 1,
                share=100 * len(grouping.members[at]) / total,
                difference=grouping.difference(at),
                course='left out' if plan.rejects_images else plan.course,
                scale=plan.evidence.scale,
                forecast=plan.forecast._asdict() if plan.forecast else None,
                reasons=list(plan.reasons),
                alone=OTHER_SCALE if plan.teachers and plan.evidence.scale != self.scale else None,
                shown=list(grouping.members[at][:SHOWN]),
                images=sorted(image for image, home in homes.items() if home == at),
            )
            self.groups.append(group)
            self.doubts.extend(f'Group {at + 1}: {doubt}' for doubt in plan.doubts)
            self.note(describe_group(group))

    def _take_course(self, plan: Plan) -> None:
        self.course, self.scale, self.prior = plan.course, plan.evidence.scale, plan.evidence.prior
        self.evidence, self.teachers = asdict(plan.evidence), plan.table
        self.forecast = plan.forecast._asdict() if plan.forecast else None
        self.rejects_images = plan.rejects_images
        self.labels = plan.advice.record if plan.advice else None

    def plot(self, name: str, value: float, iteration: int) -> None:
        """Put a point on a curve. Each iteration has one: the last."""
        earlier = [point for point in self.curves.get(name, ()) if point[0] != iteration]
        self.curves[name] = [*earlier, [iteration, value]]


def leading(plans: Sequence[Plan]) -> Plan:
    """That with the most to gain, or else the first that accepts its images."""
    return max(plans, key=lambda x: (bool(x.teachers), x.forecast or (), not x.rejects_images))


def describe_group(group: Mapping[str, Any]) -> str:
    opening = f'Group {group["number"]} is {group["share"]:.0f}%, with {group["difference"]}.'
    if group['course'] == 'left out':
        return f'{opening} It is left out.'
    if group['course'] == 'keep':
        return f'{opening} No teacher is sure to gain there, so it is held to the source.'
    return ' '.join([opening, *group['reasons']])
