"""A suite's results as JSON, Markdown and a plot."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from matplotlib.figure import Figure

from mmhcl.io.atomic import atomic_path, write_text

from .runs import FORMAT_VERSION

SOURCE = 'source'  # the method that losses are measured against
PRIVATE = ('settings', 'inputs')  # they hold this machine's paths


class Leaderboard:
    """Tables over results, each a dict with a ``task``, ``method``, ``seed`` and ``status``."""

    def __init__(self, results: Sequence[dict]) -> None:
        self.results = [{k: v for k, v in one.items() if k not in PRIVATE} for one in results]
        self.tasks = list(dict.fromkeys(result['task'] for result in results))
        self.methods = list(dict.fromkeys(result['method'] for result in results))

    def write(self, stem: Path) -> None:
        """Write ``stem`` with the suffixes .json, .md and .png."""
        runs = ',\n'.join(map(json.dumps, self.results))
        write_text(
            f'{stem}.json', f'{{"format_version": {FORMAT_VERSION}, "runs": [\n{runs}\n]}}\n'
        )
        write_text(f'{stem}.md', self.markdown(stem.name))
        with atomic_path(f'{stem}.png') as scratch:
            self.plot().savefig(scratch, dpi=80)

    def markdown(self, title: str) -> str:
        rows = [
            [method, *(self._cell(task, method) for task in self.tasks), *self._costs(method)]
            for method in self.methods
        ]
        parts = [
            f'# Results: {_text(title)}',
            'Written by `tools/benchmark.py`. Scores are mIoU over the classes in the labels, as '
            'the mean ± the standard deviation where there are several seeds. † marks a run that '
            'kept the source. The worst change is that of any one run against the source. Time '
            "and memory are the largest of a method's runs.",
            _table(['method', *self.tasks, 'worst change', 'seconds', 'CPU seconds', 'MB'], rows),
        ]
        if tasks := [task for task in self.tasks if self._values(task, None, 'source_mIoU')]:
            rows = [[m, *(self._cell(t, m, 'source_mIoU') for t in tasks)] for m in self.methods]
            parts += ["## On the source's own test split", _table(['method', *tasks], rows)]
        for task in self.tasks:
            scores = {m: ious for m in self.methods if (ious := self._values(task, m, 'IoU'))}
            if scores:
                names = list(next(iter(scores.values()))[0])
                rows = [[m, *(_spread(one[n] for one in scores[m]) for n in names)] for m in scores]
                parts += [f'## IoU by class: {task}', _table(['method', *names], rows)]
        if failed := [result for result in self.results if result['status'] == 'failed']:
            keys = ['task', 'method', 'seed', 'error']
            parts += ['## Failed runs', _table(keys, [[one[k] for k in keys] for one in failed])]
        return '\n\n'.join(parts) + '\n'

    def plot(self) -> Figure:
        columns = min(len(self.tasks), 4)
        rows = -(-len(self.tasks) // columns)
        size = 1.5 + 3 * columns, rows * (1 + 0.28 * len(self.methods))
        figure = Figure(figsize=size, layout='constrained')
        for number, task in enumerate(self.tasks):
            axes = figure.add_subplot(rows, columns, number + 1, title=task, xlabel='mIoU')
            for row, method in enumerate(self.methods):
                scores = self._values(task, method, 'mIoU')
                axes.plot(scores, [row] * len(scores), 'o', color='tab:blue', alpha=0.7)
            for score in self._values(task, SOURCE, 'mIoU'):
                axes.axvline(score, color='grey', linestyle='--')
            labels = self.methods if number % columns == 0 else []
            axes.set_yticks(range(len(self.methods)), labels)
            axes.set_ylim(len(self.methods) - 0.5, -0.5)
            axes.grid(alpha=0.3)
        return figure

    def _values(self, task: str | None, method: str | None, key: str) -> list[Any]:
        return [
            result[key]
            for result in self.results
            if task in (None, result['task'])
            and method in (None, result['method'])
            and key in result
        ]

    def _cell(self, task: str, method: str, key: str = 'mIoU') -> str:
        statuses = self._values(task, method, 'status')
        values = self._values(task, method, key)
        kept = method != SOURCE and 'kept_source' in self._values(task, method, 'verdict')
        parts = [_spread(values) + '†' * kept] if values else []
        for status in ('failed', 'not run'):
            if count := statuses.count(status):
                parts.append(status if count == len(statuses) else f'({count} {status})')
        return ' '.join(parts)

    def _costs(self, method: str) -> list[str]:
        changes = [
            score - source
            for task in self.tasks
            for score in self._values(task, method, 'mIoU')
            for source in self._values(task, SOURCE, 'mIoU')
        ]
        costs = [
            self._values(None, method, k) for k in ('seconds', 'cpu_seconds', 'peak_megabytes')
        ]
        worst = f'{min(changes):+.1f}' if changes else ''
        return [worst, *(f'{max(values):.0f}' if values else '' for values in costs)]


def _spread(values: Iterable[float | None]) -> str:
    known = [value for value in values if value is not None]
    if len(known) < 2:
        return f'{known[0]:.1f}' if known else ''
    return f'{mean(known):.1f} ± {stdev(known):.1f}'


def _text(value: Any) -> str:
    """Class names and error messages must not turn into markup."""
    escaped = re.sub(r'([\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w))', r'\\\1', str(value))
    return ' '.join(escaped.split())


def _table(header: Sequence, rows: Sequence[Sequence]) -> str:
    lines = [map(_text, header), ['---'] * len(header), *(map(_text, row) for row in rows)]
    return '\n'.join(f'| {" | ".join(line)} |' for line in lines)
