"""From records to the figures that steer the decision, each from a fit without its field."""

import math
from collections.abc import Mapping, Sequence
from statistics import mean, median
from typing import NamedTuple

from mmhcl.teaching.decision.doubts import SUBJECT
from mmhcl.teaching.decision.rule import FittedRule
from mmhcl.teaching.plan import Plan, Policy, make_plan

from .fitting import by_field, fit
from .records import HARM, SETTINGS, evidence_of, gains
from .runs import METHODS

HEADER = 'Shifts', 'Count', 'Gain', 'Median', 'Ceiling', 'Regret', f'Lose over {HARM:g}', 'Worst'
HEADER += 'Kept', 'Doubted', 'In interval'
TITLES = dict(prior="The default's teachers", profile='With a profile', bare='Without a prior')


class Outcome(NamedTuple):
    record: dict
    plan: Plan
    gain: float = 0.0
    ceiling: float = 0.0
    holds: Sequence[bool] = ()  # whether each candidate's interval has its true gain


def cross_validate(records: Sequence[dict], baseline: Mapping[str, dict]) -> dict[str, list]:
    """The outcomes by setting. The former teachers of the ``baseline`` count in the ceiling."""
    found: dict[str, list[Outcome]] = {setting: [] for setting in SETTINGS}
    for others, held in by_field(records):
        policy = Policy(FittedRule(fit(others)))
        for setting, outcomes in found.items():
            for record in held:
                plan = make_plan(policy, evidence_of(record, setting))
                outcomes.append(judge(record, plan, setting, baseline.get(record['shift'])))
    return found


def judge(record: dict, plan: Plan, setting: str, former: dict | None = None) -> Outcome:
    if not (scores := record['scores']):
        return Outcome(record, plan)
    true = gains(record, setting)
    options = [0, *true, scores.get('resize', 0) - scores['keep']]
    if former and setting != 'bare':
        options += [score - scores['keep'] for score in former['scores'].values()]
    holds = [one.low <= gain <= one.high for one, gain in zip(plan.forecasts, true, strict=False)]
    return Outcome(
        record, plan, true[plan.teachers[0]] if plan.teachers else 0, max(options), holds
    )


def row(name: str, outcomes: Sequence[Outcome]) -> tuple:
    got, best = [one.gain for one in outcomes], mean(one.ceiling for one in outcomes)
    return (
        name,
        len(got),
        *(f'{one:+.1f}' for one in (mean(got), median(got), best)),
        f'{best - mean(got):.1f}',
        sum(one < -HARM for one in got),
        f'{min(got):+.1f}',
        sum(one.plan.course == 'keep' for one in outcomes),
        sum(SUBJECT in one.plan.doubts for one in outcomes),
        f'{mean([held for one in outcomes for held in one.holds] or [0]):.0%}',
    )


def summarise(
    records: Sequence[dict],
    baseline: Mapping[str, dict],
    total: int,
    runs: Sequence[dict] = (),
    released: Sequence[dict] = (),
) -> str:
    """A Markdown page. ``total`` is the number of shifts in the bank."""
    lines = ['# The bank of shifts', '', f'{len(records)} of {total} shifts are recorded.']
    lines[-1] += ' [The method](../bank.md) explains the figures.'
    if former := [
        one['scores'][one['choice']] - one['scores']['keep'] for one in baseline.values()
    ]:
        lines[-1] += (
            f' On {len(former)} real shifts, the former teachers and their hand-set rule gain '
            f'{mean(former):+.1f}, or {median(former):+.1f} in the median.'
        )
    found = cross_validate(records, baseline)
    if runs:
        taught = {one.record['shift']: one.gain for one in found['prior']}
        lines += ['', '## Whole runs', '', *_whole_runs(runs, taught)]
    if released:
        lines += ['', '## Whole runs against the last release', '', *_against(runs, released)]
    for setting, outcomes in found.items():
        lines += ['', f'## {TITLES[setting]}', '', *_table(outcomes), '', _of_foreign(outcomes)]
    return '\n'.join(lines) + '\n'


def _whole_runs(runs: Sequence[dict], taught: Mapping[str, float]) -> list[str]:
    """Beside what the same shifts' teachers gain."""
    header = 'Shifts', 'Count', 'Gain', 'Median', f'Lose over {HARM:g}', 'Worst', 'Kept'
    rows: list[tuple] = [(*header, 'Their teachers', 'AdaBN', 'Its worst'), ('---',) * 10]
    groups = {'**all**': runs}
    for key in ('origin', 'field', 'kind'):
        for name in sorted({one[key] for one in runs}):
            groups[f'{key}: {name}'] = [one for one in runs if one[key] == name]
    for name, own in groups.items():
        if own is runs or len(own) < len(runs):
            got, plain = (
                [x['scores'][k] - x['scores']['source'] for x in own] for k in METHODS[::-1]
            )
            teachers = mean(taught.get(one['shift'], math.nan) for one in own)
            rows.append(
                (
                    name,
                    len(own),
                    *(f'{one:+.1f}' for one in (mean(got), median(got))),
                    sum(one < -HARM for one in got),
                    f'{min(got):+.1f}',
                    sum(one['course'] == 'keep' for one in own),
                    *(f'{one:+.1f}' for one in (teachers, mean(plain), min(plain))),
                )
            )
    return [f'| {" | ".join(map(str, one))} |' for one in rows]


def _against(runs: Sequence[dict], released: Sequence[dict]) -> list[str]:
    """Each gain is over the source that its run had, since CPUs train them a little differently."""
    today, then = (
        {one['shift']: one['scores']['default'] - one['scores']['source'] for one in own}
        for own in (runs, released)
    )
    pairs = {f'`{name}`': (today[name], then[name]) for name in sorted(then)}
    columns = list(zip(*pairs.values(), strict=True))
    pairs |= {f'**{how.__name__}**': tuple(map(how, columns)) for how in (mean, median, min)}
    rows = (f'| {name} | {new:+.1f} | {old:+.1f} |' for name, (new, old) in pairs.items())
    return ['| Shift | Gain | The release |', '| --- | --- | --- |', *rows]


def _table(outcomes: Sequence[Outcome]) -> list[str]:
    scored = [one for one in outcomes if one.record['scores']]
    rows = [HEADER, ['---'] * len(HEADER), row('**all**', scored)]
    for origin, keys in dict(real=('field', 'kind'), camera=('kind', 'edit')).items():
        own = [one for one in scored if one.record['origin'] == origin]
        rows += [row(f'**{origin}**', own)] if own else []
        for key in keys:
            for name in sorted({one.record[key] for one in own}):
                rows.append(row(f'{key}: {name}', [x for x in own if x.record[key] == name]))
    return [f'| {" | ".join(map(str, one))} |' for one in rows]


def _of_foreign(outcomes: Sequence[Outcome]) -> str:
    foreign = [one for one in outcomes if one.record['origin'] == 'foreign']
    changed = [one.record['shift'] for one in foreign if one.plan.course != 'keep']
    kept = f'The source is kept for {len(foreign) - len(changed)} of {len(foreign)} folders'
    return ' '.join([f'{kept} of another subject.', *(f'Not for `{one}`.' for one in changed)])
