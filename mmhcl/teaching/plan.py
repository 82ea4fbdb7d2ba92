"""From all that was measured to what the run does: one pure function, and one value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from mmhcl.io.wording import abridge
from mmhcl.labels.drafts import describe_drafts

from .decision import doubts
from .decision.forecast import Forecast
from .decision.rule import Decision
from .evidence.measuring import Evidence
from .guidance.advice import Advice


@dataclass(frozen=True)
class Plan:
    """``check`` prints it, training follows it, and the report shows it."""

    evidence: Evidence
    advice: Advice | None
    course: str  # 'keep' the source, let it teach itself ('safe'), or learn corrections ('bold')
    teachers: tuple[int, ...]  # among the candidates, the best first; none if the source is kept
    moves_statistics: bool  # whether the student takes the target's
    reasons: tuple[str, ...]
    doubts: tuple[str, ...]
    forecasts: tuple[Forecast, ...] = ()  # of every candidate, where the rule makes any

    @property
    def rejects_images(self) -> bool:
        """Whether the source is kept since they are nothing to learn from."""
        grave = {doubts.BLANK, doubts.UPSIDE_DOWN, doubts.SUBJECT}
        return not self.teachers and not grave.isdisjoint(self.doubts)

    @property
    def shares(self) -> tuple[list[float], list[float]]:
        return _shares(self.evidence, self.teachers)

    @property
    def forecast(self) -> Forecast | None:
        """That of the best teacher."""
        return self.forecasts[self.teachers[0]] if self.forecasts and self.teachers else None

    @property
    def table(self) -> list[dict]:
        """A row for each candidate but the source."""
        return [
            dict(teacher=one.name, **one.gains, chosen=index in self.teachers)
            for index, one in enumerate(self.evidence.candidates[1:], 1)
        ]


@dataclass(frozen=True)
class Policy:
    """The settings are those of ``TeacherHook``, which documents them."""

    rule: Callable[[Evidence, float | None], Decision]
    min_support: float | None = 0.0
    moves_statistics: bool | None = None
    despite_doubts: bool = False

    @property
    def heeds_doubts(self) -> bool:
        """Whoever imposes the teachers knows better."""
        return self.min_support is not None and not self.despite_doubts


def make_plan(policy: Policy, evidence: Evidence, advice: Advice | None = None) -> Plan:
    """The rule chooses, a grave doubt may veto that, and the user's labels have the last word."""
    decision = _useless(evidence, policy) or policy.rule(evidence, policy.min_support)
    forecasts, decision = decision.forecasts, _doubted(decision, evidence, policy.heeds_doubts)
    reasons = [*_circumstances(evidence), decision.reason]
    found = list(decision.doubts)
    if advice:
        reasons += [describe_drafts(advice.drafts)] if advice.drafts else []
        reasons += _account(advice, evidence, would_keep=not decision.teachers)
        found += [_suspicion(advice)] if advice.suspects else []
        remarks, misgivings = advice.of_new_classes
        reasons, found = reasons + remarks, found + misgivings
        decision = _advised(decision, evidence, advice)
    moves = (
        decision.moves_statistics if policy.moves_statistics is None else policy.moves_statistics
    )
    told = tuple(reasons), tuple(found), forecasts
    return Plan(evidence, advice, decision.course, decision.teachers, moves, *told)


def _useless(evidence: Evidence, policy: Policy) -> Decision | None:
    """Images that should be mended, and not learnt."""
    if evidence.windows - evidence.blank < min(doubts.FEW_WINDOWS, evidence.windows / 2):
        fault = f'{evidence.blank} of {evidence.windows} images show nothing'
        return Decision('keep', f'{fault}, so the source is kept.', doubts=(doubts.BLANK,))
    if policy.min_support is not None and evidence.upside_down >= doubts.TURNED:
        reason = 'The source does clearly better on the images upside down, so it is kept.'
        return Decision('keep', reason, doubts=(doubts.UPSIDE_DOWN,))
    return None


def _shares(evidence: Evidence, teachers: Sequence[int]) -> tuple[list[float], list[float]]:
    """Each class's percentage, as the source sees it and as the best teacher does."""
    source, best = (evidence.candidates[index].shares for index in (0, (*teachers, 0)[0]))
    return [100 * share for share in source], [100 * share for share in best]


def _doubted(decision: Decision, evidence: Evidence, heeds_doubts: bool) -> Decision:
    if decision.doubts:  # the images are useless
        return decision
    teachers = [evidence.candidates[index] for index in decision.teachers]
    found = doubts.of_evidence(evidence, teachers)
    if doubts.is_other_subject(evidence, teachers):
        grave, fault = doubts.SUBJECT, 'The source makes no sense of the images'
        if doubts.is_unlike_home(evidence):
            fault = "The images show nothing like the profile's site"
    elif lost := doubts.lost_classes(evidence.classes, *_shares(evidence, decision.teachers)):
        grave, fault = doubts.vanished(lost), 'The best teacher loses a class'
    else:
        return replace(decision, doubts=found)
    if teachers and heeds_doubts:
        decision = Decision('keep', f'{fault}, so the source is kept. {doubts.OVERRULE}')
    return replace(decision, doubts=(grave, *found))


def _advised(decision: Decision, evidence: Evidence, advice: Advice) -> Decision:
    if advice.estimate is None:
        return decision
    if advice.estimate.choice == 'source':
        return Decision('keep', '')
    teachers, moves = decision.teachers or (0,), decision.moves_statistics
    if advice.teacher is not None:
        teachers, moves = (advice.teacher,), evidence.candidates[advice.teacher].moves_statistics
    is_plain = teachers == (0,) and evidence.scale == 1
    return Decision('safe' if is_plain else 'bold', '', teachers, moves)


def _circumstances(evidence: Evidence) -> list[str]:
    found = []
    if evidence.missing_prior:
        found.append(
            f'The run went on without a prior, so expect less gain. {evidence.missing_prior}.'
        )
    if evidence.home and not evidence.home.is_of_checkpoint:
        found.append('The profile is of another checkpoint, so it is used without its accuracy.')
    elif evidence.home and evidence.home.accuracy is not None:
        found.append(f"At the profile's site, the source scored {evidence.home.accuracy:.1f} mIoU.")
    if evidence.scale != 1:
        found.append(
            f"A factor of {evidence.scale:g} brings the images to the source's scale. Merely "
            'resizing them may serve you better than training: keep your checkpoint, and put '
            f"dict(type='Resize', scale_factor={float(evidence.scale)}, keep_ratio=True) in your "
            'test pipeline, after its loader and any other Resize, as resized.py of a run does.'
        )
    return found


def _account(advice: Advice, evidence: Evidence, would_keep: bool) -> list[str]:
    if advice.estimate is None:
        return ['No label could be used, so the run went on without labels.']
    found = ['That was decided without your labels, which may overrule it.'] * would_keep
    found.append(advice.estimate.verdict)
    if advice.teacher is not None:
        name = evidence.candidates[advice.teacher].name
        found.append(f'By your labels, the best teacher is the source with {name}.')
    return found


def _suspicion(advice: Advice) -> str:
    listed = abridge(f'{name} ({fault})' for name, fault in advice.suspects.items())
    if advice.suspects.keys() <= set(advice.images):
        return f'These labels look faulty, and were used all the same: {listed}. Check them.'
    return (
        f'These labels look faulty, and were left out: {listed}. Mend them and run again. If they '
        'are right, pass --cfg-options custom_hooks.TeacherHook.labelled.keep_suspects=True.'
    )
