"""The page of the mixed folders' and the chains' records."""

from collections.abc import Iterator, Mapping
from statistics import mean

Records = Mapping[str, dict]


def _gain(record: dict | None, site: str) -> float | None:
    return record and record['scores'][site][1] - record['scores'][site][0]


def _row(*cells: object) -> str:
    texts = (f'{x:+.1f}' if isinstance(x, float) else '' if x is None else str(x) for x in cells)
    return f'| {" | ".join(texts)} |'


def _head(*cells: str) -> str:
    return f'{_row(*cells)}\n{_row(*["---"] * len(cells))}'


def _mixes(records: Records) -> Iterator[str]:
    yield '## Mixed folders\n'
    yield _head('Folder', 'Groups found', 'CPU seconds', 'Part', 'Gain', 'Alone', 'Its seconds')
    pairs, gains = [], []
    for name, record in sorted(records.items()):
        if not name.startswith('mix/'):
            continue
        groups = ', '.join(f'{share}% {course}' for share, course in record['groups']) or 'one'
        first: list = [name.removeprefix('mix/'), groups, record['seconds']]
        for site in record['scores']:
            own = None if site == 'day' else records.get(f'alone/{site}')
            yield _row(*first, site, _gain(record, site), _gain(own, site), own and own['seconds'])
            first = [None] * 3
            gains.append(_gain(record, site))
            pairs += [(gains[-1], _gain(own, site))] if own else []
    if pairs:
        mixed, apart = map(mean, zip(*pairs, strict=True))
        yield (
            f'\nThe shifted parts gain {mixed:+.1f} on average, which is {mixed / apart:.0%} of '
            f'their {apart:+.1f} alone. {sum(gain < -1 for gain in gains)} of all {len(gains)} '
            f'parts lose over 1, and the worst ends at {min(gains):+.1f}.'
        )


def _chains(records: Records) -> Iterator[str]:
    names = list(dict.fromkeys(x.split('/')[1] for x in sorted(records) if x.startswith('chain/')))
    yield "\n## Chains\n\nEach run starts from the last one's result.\n"
    yield _head('Run', 'Folder', 'Fresh', *names, 'Earlier sites, remembered')
    for step in range(1, 9):
        runs = {name: records.get(f'chain/{name}/{step}') for name in names}
        if site := next((next(iter(one['scores'])) for one in runs.values() if one), None):
            kept = runs.get('remember') or dict(scores=[])
            earlier = ', '.join(f'{x} {_gain(kept, x):+.1f}' for x in kept['scores'] if x != site)
            gains = (_gain(one, site) for one in (records.get(f'alone/{site}'), *runs.values()))
            yield _row(step, site, *gains, earlier)


def summarise(records: Records) -> str:
    opening = (
        '# Mixed folders and chains\n\nGains in mIoU over the original source, from whole runs at '
        'seed 0. [The method](../groups.md#measurements) explains them.\n'
    )
    return '\n'.join([opening, *_mixes(records), *_chains(records), ''])
