"""Fit the estimates of mIoU to the bank's real shifts, and score them field by field."""

import argparse
import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
from scipy.optimize import lsq_linear

from mmhcl.estimation import Estimator, Reading
from mmhcl.estimation.estimator import CONFIDENCE, FITTED, FORMAT_VERSION, JUDGES
from mmhcl.evaluation.scores import iou, mean_iou_present
from mmhcl.io.atomic import write_text

from .readings import Case, read_shift
from .records import RECORDS
from .shifts import list_shifts

TEACHINGS = 'own', 'profile'
CLASSES = 0.5  # what the classes of a case count in the fit, beside their mean
LABELS, DRAWS = 5, 20
TITLES = dict(
    profile='With a profile',
    validation='The metric',
    prior='Without a profile',
    bare='Without a prior',
)


def unlabelled(case: Case) -> Reading:
    return replace(case.reading, checked={})


def truth(case: Case) -> float:
    return float(mean_iou_present(case.reading.checked['labels'].sum(0)))


def shifts_of(cases: Sequence[Case]) -> list[list[Case]]:
    return [list(own) for _, own in itertools.groupby(cases, lambda case: case.shift)]


def held_out(cases: Sequence[Case], fitting: Callable) -> Iterator[tuple[Estimator, list[Case]]]:
    """Each shift's cases, with what is fitted to the other fields."""
    for field in dict.fromkeys(case.field for case in cases):
        estimator = fitting([case for case in cases if case.field != field])
        for own in shifts_of([case for case in cases if case.field == field]):
            yield estimator, own


def fit_weights(cases: Sequence[Case], basis: str) -> Estimator:
    """Least squares on classes, on their means, and on how a shift's models differ."""
    sizes, rows = Counter(case.field for case in cases), []
    for own in shifts_of(cases):
        tables = []
        for case in own:
            true = case.reading.checked['labels'].sum(0)
            judged = [np.nan_to_num(iou(case.reading.areas[name].sum(0))) for name in JUDGES[basis]]
            taught = [-float(case.reading.teaching == one) for one in TEACHINGS]
            tables.append(np.column_stack(np.broadcast_arrays(1, *judged, *taught, iou(true))))
            tables[-1] = tables[-1][true[1] > 0]
        means = np.array([table.mean(0) for table in tables])
        parts = [means, means - means.mean(0), *(CLASSES * x / len(x) ** 0.5 for x in tables)]
        rows.append(np.vstack(parts) * sizes[own[0].field] ** -0.25)
    table, count = np.vstack(rows), len(JUDGES[basis])
    lower = [-np.inf, *[0] * count, *[-np.inf] * len(TEACHINGS)]
    base, *found = lsq_linear(table[:, :-1], table[:, -1], (lower, np.inf), 'bvls').x.tolist()
    weights = dict(zip(JUDGES[basis], found, strict=False))
    return Estimator(base, weights, dict(zip(TEACHINGS, found[count:], strict=True)))


def fit(cases: Sequence[Case], basis: str) -> Estimator:
    errors, of_classes, of_pairs, of_draws = [], [], [], []
    for estimator, own in held_out(cases, lambda others: fit_weights(others, basis)):
        for case in own:
            errors.append(estimator(unlabelled(case)).mIoU - truth(case))
            of_classes += [score.mIoU - true for score, true in _classes(estimator, case)]
            for some in _draws(case):
                summed = {name: one.sum(0) for name, one in some.checked.items()}
                unseen = 1 - LABELS / len(case.reading.names)
                miss = estimator.errors_on_labels(some, summed) - errors[-1]
                of_draws.append(miss * (LABELS / unseen) ** 0.5)
        for a, b in itertools.combinations(own, 2):
            miss = estimator.difference(unlabelled(a), unlabelled(b)).mIoU - truth(a) + truth(b)
            of_pairs.append(miss / max(a.reading.disagreement(b.reading), 1) ** 0.5)
    margins = [
        float(np.quantile(np.abs(one), CONFIDENCE)) for one in (errors, of_classes, of_pairs)
    ]
    names = 'margin', 'class_margin', 'difference_margin'
    noise = float(np.sqrt(np.mean(np.square(of_draws))))
    return replace(
        fit_weights(cases, basis), **dict(zip(names, margins, strict=True)), image_noise=noise
    )


def _classes(estimator: Estimator, case: Case) -> list:
    true = case.reading.checked['labels'].sum(0)
    rows = zip(estimator.by_class(case.reading), iou(true), true[1] > 0, strict=True)
    return [(score, one) for score, one, is_shown in rows if score and is_shown]


def _draws(case: Case) -> Iterator[Reading]:
    """The reading, with the labels of a few random images only."""
    rng, checked = np.random.default_rng(0), case.reading.checked
    for _ in range(DRAWS if len(case.reading.names) > LABELS else 0):
        some = rng.choice(len(checked['labels']), LABELS, replace=False)
        yield replace(case.reading, checked={name: one[some] for name, one in checked.items()})


def score(cases: Sequence[Case], basis: str) -> dict[str, str]:
    """Every figure is of fields that the weights and the margins were fitted without."""
    found: dict[str, list] = {}

    def add(**values: float) -> None:
        for name, value in values.items():
            found.setdefault(name, []).append(value)

    for estimator, own in held_out(cases, lambda others: fit(others, basis)):
        estimates = [estimator(unlabelled(case)) for case in own]
        add(regret=max(map(truth, own)) - truth(own[np.argmax([x.mIoU for x in estimates])]))
        for case, (value, low, high) in zip(own, estimates, strict=True):
            true = truth(case)
            add(error=abs(value - true), holds=low <= true <= high, width=high - low)
            add(worst=_worst_found(estimator, case.reading))
            for one, of_class in _classes(estimator, case):
                add(
                    class_error=abs(one.mIoU - of_class),
                    class_holds=one.low <= of_class <= one.high,
                )
            for some in _draws(case):
                (_, low, high), (below, above) = estimator(some), _bootstrap(some)
                add(few_width=high - low, few_holds=low <= true <= high)
                add(plain_width=above - below, plain_holds=below <= true <= above)
            if case.reading.teaching:
                lead = estimator.difference(unlabelled(case), unlabelled(own[0]))
                gain = true - truth(own[0])
                add(gain_error=abs(lead.mIoU - gain), gain_holds=lead.low <= gain <= lead.high)
                add(gain_width=lead.high - lead.low, gain_bias=lead.mIoU - gain)
    mean = {name: float(np.mean(values)) for name, values in found.items()}
    return {
        title: text.format(**mean)
        for title, text in {
            'Mean error of the mIoU': '{error:.1f}',
            "Its interval's width, and its rate of holding": '{width:.1f}, {holds:.0%}',
            "A class's error, and its interval's rate": '{class_error:.1f}, {class_holds:.0%}',
            "Lost by picking a shift's checkpoint by the estimate": '{regret:.1f}',
            "Mean error and bias of a whole run's gain": '{gain_error:.1f}, {gain_bias:+.1f}',
            "That interval's width and rate": '{gain_width:.1f}, {gain_holds:.0%}',
            'The truly worst fifth of the images, found': '{worst:.0%}',
            f'With {LABELS} labels: width and rate': '{few_width:.1f}, {few_holds:.0%}',
            'A bootstrap of the same labels': '{plain_width:.1f}, {plain_holds:.0%}',
        }.items()
    }


def _worst_found(estimator: Estimator, reading: Reading) -> float:
    right, labelled, _ = reading.checked['labels'].sum(2).T
    count, expected = max(round(len(right) / 5), 1), np.nanmean(estimator.doubts(reading), (1, 2))
    worst = np.argsort(right / labelled)[:count]
    return len(np.intersect1d(np.argsort(-expected)[:count], worst)) / count


def _bootstrap(reading: Reading) -> np.ndarray:
    counts = np.random.default_rng(0).multinomial(LABELS, [1 / LABELS] * LABELS, 200)
    scores = mean_iou_present(np.tensordot(counts, reading.checked['labels'], 1))
    return np.quantile(scores, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])


def baseline_error(cases: Sequence[Case], measure: Callable[[Case], float]) -> float:
    """Of a figure that a straight line, fitted on the other fields, turns into mIoU."""
    x, y = np.array([(measure(case), truth(case)) for case in cases]).T
    errors, fields = np.zeros(len(cases)), np.array([case.field for case in cases])
    for held in (fields == field for field in set(fields)):
        errors[held] = np.polyval(np.polyfit(x[~held], y[~held], 1), x[held]) - y[held]
    return float(np.abs(errors).mean())


def summarise(cases: Sequence[Case]) -> str:
    columns = {title: score(cases, basis) for basis, title in TITLES.items()}
    rows = [['', *columns], ['---'] * (len(columns) + 1)]
    rows += [[name, *(one[name] for one in columns.values())] for name in columns[TITLES['bare']]]
    methods = ', '.join(f'{n} of `{name}`' for name, n in Counter(x.method for x in cases).items())
    confidence = baseline_error(cases, lambda x: x.reading.backing['own'].mean())
    passing = baseline_error(cases, lambda x: (x.reading.backing['own'] > x.threshold).mean())
    lines = [
        '# Estimates on the bank',
        '',
        f'{len(cases)} checkpoints on {len(shifts_of(cases))} real shifts: {methods}. '
        '[The method](../estimates.md#measurements) explains the figures.',
        '',
        *(f'| {" | ".join(row)} |' for row in rows),
        '',
        f'Mean confidence errs by {confidence:.1f}, and average thresholded confidence by '
        f'{passing:.1f}.',
    ]
    return '\n'.join(lines) + '\n'


def main() -> None:
    parser = argparse.ArgumentParser(prog='python -m studies.bank.estimating', description=__doc__)
    parser.add_argument('only', nargs='*', help='only read these shifts, and fit nothing')
    parser.add_argument('--cache', type=Path, default=Path('work_dirs/bank'))
    parser.add_argument('--benchmark', type=Path, default=Path('work_dirs/benchmark/shared'))
    args, cases = parser.parse_args(), []
    for shift in sorted(list_shifts(), key=lambda one: one.target.field):
        if shift.origin == 'real' and any(fnmatch(str(shift), one) for one in args.only or '*'):
            cases += read_shift(shift, args.cache, args.benchmark)
    if not args.only:
        bases = {basis: asdict(fit(cases, basis)) for basis in JUDGES}
        text = json.dumps(dict(format_version=FORMAT_VERSION, cases=len(cases), bases=bases))
        rounded = json.loads(text, parse_float=lambda digits: round(float(digits), 4))
        write_text(FITTED, json.dumps(rounded, indent=2) + '\n')
        write_text(RECORDS.with_name('estimates.md'), summarise(cases))


if __name__ == '__main__':
    main()
