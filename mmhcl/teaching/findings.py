"""What a run finds out, for its log and its report."""

from dataclasses import asdict, dataclass, field

from mmhcl.io.wording import tell

from .plan import Plan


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

    def note(self, reason: str) -> None:
        """Tell the user of a decision, unless that was done before the run was resumed."""
        if reason not in self.reasons:
            self.reasons.append(reason)
            tell(reason)

    def adopt(self, plan: Plan) -> None:
        self.course, self.scale, self.prior = plan.course, plan.evidence.scale, plan.evidence.prior
        self.evidence, self.teachers = asdict(plan.evidence), plan.table
        self.forecast = plan.forecast._asdict() if plan.forecast else None
        self.labels = plan.advice.record if plan.advice else None
        self.doubts.extend(plan.doubts)
        for one in plan.evidence.candidates[1:]:
            gains = ', '.join(f'{key} {gain:+.1f}' for key, gain in one.gains.items())
            tell(f'With {one.name}: {gains}.')
        for reason in plan.reasons:
            self.note(reason)

    def plot(self, name: str, value: float, iteration: int) -> None:
        """Put a point on a curve. Each iteration has one: the last."""
        earlier = [point for point in self.curves.get(name, ()) if point[0] != iteration]
        self.curves[name] = [*earlier, [iteration, value]]
