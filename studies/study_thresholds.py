"""For each threshold of the default's decision, the range over which no run's course changes.

It replays the evidence in benchmark results, so nothing is trained and no label is read.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

from mmhcl.teaching.decision import rule as decision
from mmhcl.teaching.evidence.measuring import Candidate, Evidence, Framing
from mmhcl.teaching.plan import Policy

DEFAULTS = dict(
    min_support=Policy.min_support,
    **vars(decision.BurdenRule()),
    min_gain=decision.MIN_SCALE_GAIN,
)
STEPS = 50  # to either side, each a fiftieth of the default


def read_evidence(stored: dict) -> Evidence:
    candidates = [Candidate(**one) for one in stored['candidates']]
    framings = [Framing(**one) for one in stored['framings']]
    return Evidence(**{**stored, 'candidates': candidates, 'framings': framings})


def outcome(evidence: Evidence, settings: dict) -> tuple:
    """The course, whose statistics the student takes, and the scale."""
    settings = dict(settings)
    scale = decision.choose_scale(evidence.framings, settings.pop('min_gain'))
    min_support = settings.pop('min_support')
    chosen = decision.BurdenRule(**settings)(evidence, min_support)
    return chosen.course, chosen.moves_statistics, scale


def limit(changed: Callable[[float], list[str]], default: float, sign: int) -> str:
    """The last value at which nothing changes, and the tasks that change beyond it."""
    values = [default * (1 + sign * step / STEPS) for step in range(STEPS + 1)]
    for last, value in zip(values, values[1:], strict=False):
        if tasks := changed(value):
            return f'{last:.3g} ({", ".join(tasks)})'
    return f'{values[-1]:.3g}' + ' or more' * (sign > 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('results', nargs='+', type=Path, help='JSON files of tools/benchmark.py')
    runs = [
        run for path in parser.parse_args().results for run in json.loads(path.read_text())['runs']
    ]
    runs = [run for run in runs if run.get('evidence', {}).get('framings')]  # others don't decide
    cases = [(run['task'], read_evidence(run['evidence'])) for run in runs]
    cases = [(task, evidence, outcome(evidence, DEFAULTS)) for task, evidence in cases]

    print(f'{len(cases)} runs\n\n| Threshold | Default | From | To |\n|---|---|---|---|')
    for name, default in DEFAULTS.items():

        def changed(value: float, name: str = name) -> list[str]:
            settings = {**DEFAULTS, name: value}
            return sorted({task for task, one, usual in cases if outcome(one, settings) != usual})

        low, high = (limit(changed, default, sign) for sign in (-1, 1))
        print(f'| `{name}` | {default:g} | {low} | {high} |')


if __name__ == '__main__':
    main()
