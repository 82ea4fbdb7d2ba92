"""From records to the two figures that steer the decision: the ceiling and the regret."""

from collections.abc import Sequence
from statistics import mean

from .recording import KEEP

HARM = 1.0  # mIoU
HEADER = ('Shifts', 'Count', 'Gain', 'Ceiling', 'Regret', f'Lose over {HARM:g}', 'Worst', 'Doubted')


def gain(record: dict) -> float:
    return record['scores'][record['choice']] - record['scores'][KEEP]


def ceiling(record: dict) -> float:
    return max(record['scores'].values()) - record['scores'][KEEP]


def row(name: str, records: Sequence[dict]) -> tuple:
    gains, best = list(map(gain, records)), mean(map(ceiling, records))
    return (
        name,
        len(records),
        f'{mean(gains):+.1f}',
        f'{best:+.1f}',
        f'{best - mean(gains):.1f}',
        sum(one < -HARM for one in gains),
        f'{min(gains):+.1f}',
        sum(record['doubts_subject'] for record in records),
    )


def summarise(records: Sequence[dict], total: int) -> str:
    """A Markdown page. ``total`` is the number of shifts in the bank."""
    lines = ['# The bank of shifts', '', f'{len(records)} of {total} shifts are recorded.']
    lines[-1] += ' [The method](../bank.md) explains the figures, which are of teachers.'
    for origin, title in dict(real='Real shifts', camera='What cameras do').items():
        if not (own := [record for record in records if record['origin'] == origin]):
            continue
        rows = [HEADER, ['---'] * len(HEADER), row('all', own)]
        for key in ('field', 'kind', 'edit'):
            for name in sorted({record[key] for record in own} - {None}):
                rows.append(row(f'{key}: {name}', [one for one in own if one[key] == name]))
        lines += ['', f'## {title}', '', *(f'| {" | ".join(map(str, one))} |' for one in rows)]
    if foreign := [record for record in records if record['origin'] == 'foreign']:
        changed = [record['shift'] for record in foreign if record['course'] != 'keep']
        kept = f'The source is kept for {len(foreign) - len(changed)} of {len(foreign)} folders.'
        lines += ['', '## Another subject', '', kept, *(f'- Not for `{one}`.' for one in changed)]
    return '\n'.join(lines) + '\n'
