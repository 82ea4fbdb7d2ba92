"""Fit the default's decision to the bank's records, and write it into the package."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

import numpy as np
from scipy.optimize import lsq_linear

from mmhcl.io.atomic import write_text
from mmhcl.teaching.decision.forecast import CUES, Forecaster, cues, squashed
from mmhcl.teaching.decision.rule import FITTED, FORMAT_VERSION

from .records import HARM, RECORDS, SETTINGS, evidence_of, gains, read_records

RIDGE = 0.3  # against cues that only one field shows
SHARED = 0.6  # the part of a shift's mean that is taken off its rows
# The floor lies MARGIN above the forecasts of losses, but for those under GRAVE on a few shifts.
TOLERATED, GRAVE, MARGIN = 0.02, 3.0, 0.5
FLOORS = -2.0, 0.0  # few losses are seen, and one that nothing foretold must not stop all training


def fit(records: Sequence[dict]) -> dict:
    """What ``FittedRule`` takes as its ``forecasters``."""
    scored = [one for one in records if one['scores']]
    settings = {name: asdict(_fit_forecaster(scored, name)) for name in SETTINGS}
    text = json.dumps(dict(format_version=FORMAT_VERSION, shifts=len(scored), settings=settings))
    return json.loads(text, parse_float=lambda digits: round(float(digits), 4))


def by_field(records: Sequence[dict]) -> Iterator[tuple[list[dict], list[dict]]]:
    """Each field's records, after those of all the others."""
    for field in sorted({one['field'] for one in records}):
        yield tuple([x for x in records if (x['field'] == field) == own] for own in (False, True))


def _fit_forecaster(records: Sequence[dict], setting: str) -> Forecaster:
    """The interval and the floor come from fields that the weights were fitted without."""
    errors, choices = [], []
    for others, held in by_field(records):
        partial = _fit_weights(others, setting)
        for record in held:
            evidence, true = evidence_of(record, setting), gains(record, setting)
            sums = [
                partial.base + sum(partial.terms(evidence, i).values()) for i in range(len(true))
            ]
            errors += [squashed(gain) - one for gain, one in zip(true, sums, strict=True)]
            choices.append((max(sums), true[np.argmax(sums)]))
    whole = replace(_fit_weights(records, setting), errors=np.quantile(errors, [0.1, 0.9]).tolist())
    lows = [(whole(one - whole.base).low, gain) for one, gain in choices]
    mild = sorted((low for low, gain in lows if -GRAVE <= gain < -HARM), reverse=True)
    grave = [low for low, gain in lows if gain < -GRAVE]
    avoided = [*mild[int(TOLERATED * len(records)) :], *grave]
    return replace(whole, floor=float(np.clip(max(avoided, default=-np.inf) + MARGIN, *FLOORS)))


def _fit_weights(records: Sequence[dict], setting: str) -> Forecaster:
    """Least squares, with each weight on its cue's side of 0. Large fields count for less."""
    sizes, rows, targets, everything = Counter(one['field'] for one in records), [], [], []
    for record in records:
        evidence, true = evidence_of(record, setting), gains(record, setting)
        inputs = [[1, *map(cues(evidence, index).get, CUES)] for index in range(len(true))]
        table = np.column_stack([inputs, list(map(squashed, true))])
        # Most of an error is shared by a shift's candidates, and would drown what tells them apart.
        rows.append((table - SHARED * table.mean(0)) * sizes[record['field']] ** -0.25)
        everything += inputs
        targets += true
    table, penalty = np.vstack(rows), np.diag([0, *(RIDGE * np.std(everything, 0)[1:] + 1e-6)])
    design, wanted = table[:, :-1], np.concatenate([table[:, -1], np.zeros(len(penalty))])
    signs = np.array([0, *(direction for direction, _ in CUES.values())])
    bounds = np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)
    base, *found = lsq_linear(np.vstack([design, penalty]), wanted, bounds, 'bvls').x.tolist()
    used = {name: one for name, one in zip(CUES, found, strict=True) if abs(one) >= 1e-4}
    return Forecaster(base, used, (0, 0), max(targets), 0)


if __name__ == '__main__':
    write_text(FITTED, json.dumps(fit(list(read_records(RECORDS).values())), indent=2) + '\n')
