"""For each threshold of the default's decision, the range over which no run's course changes.

It replays the evidence in benchmark results, so nothing is trained and no label is read.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

from mmhcl.teaching import decision, doubts
from mmhcl.teaching.evidence import Candidate, Evidence, Framing

DEFAULTS = dict(
    min_support=3.0,
    **vars(decision.BurdenRule()),
    min_gain=decision.MIN_SCALE_GAIN,
    SHAKY=doubts.SHAKY,
    UNRELATED=doubts.UNRELATED,
)
STEPS = 50  # to either side, each a fiftieth of the default


def read_evidence(stored: dict) -> Evidence:
    candidates = [Candidate(**one) for one in stored['candidates']]
    framings = [Framing(**one) for one in stored['framings']]
    return Evidence(**{**stored, 'candidates': candidates, 'framings': framings})


def outcome(evidence: Evidence, settings: dict) -> tuple:
    """The course, whose statistics the student takes, the scale, and any doubt of the subject."""
    settings = dict(settings)
    scale = decision.choose_scale(evidence.framings, settings.pop('min_gain'))
    with patch.multiple(doubts, SHAKY=settings.pop('SHAKY'), UNRELATED=settings.pop('UNRELATED')):
        min_support = settings.pop('min_support')
        chosen = decision.BurdenRule(**settings)(evidence, min_support)
    return chosen.course, chosen.moves_statistics, scale, doubts.SUBJECT in chosen.doubts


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
    cases = [(run['task'], read_evidence(run['evidence'])) for run in runs if run.get('evidence')]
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
