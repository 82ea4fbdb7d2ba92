import copy
import json
from collections import Counter
from dataclasses import asdict

import numpy as np
import pytest

import mmhcl
from mmhcl.io.settings import leaves
from mmhcl.recipes import DEFAULT
from mmhcl.teaching.decision.rule import FITTED
from mmhcl.teaching.evidence.measuring import Evidence
from mmhcl.teaching.plan import Plan
from studies.bank.edits import EDITS
from studies.bank.fitting import fit
from studies.bank.recording import record
from studies.bank.records import RECORDS, evidence_of, gains, read_records
from studies.bank.shifts import list_shifts
from studies.bank.summary import cross_validate, judge, row, summarise
from tests.world import COLOURS


def test_the_bank_has_each_pair_both_ways_and_three_kinds_of_source_in_each_field():
    shifts = list_shifts()
    assert len(set(map(str, shifts))) == len(shifts)
    assert Counter(shift.origin for shift in shifts) == dict(real=41, camera=109, foreign=42)
    real = [shift for shift in shifts if shift.origin == 'real']
    pairs = {(shift.source.site, shift.target) for shift in real}
    assert pairs == {pair[::-1] for pair in pairs}
    assert len({(shift.target.field, shift.source.kind) for shift in real}) == 7 * 3 - 1
    for shift in real:
        assert shift.target.split('test') not in (
            shift.source.site.training,
            shift.target.unlabelled,
        )


@pytest.mark.parametrize('name', EDITS)
def test_an_edit_is_seeded_and_moves_the_label_with_the_image(name):
    label = np.zeros((60, 80), np.uint8)
    label[5:30, 40:75] = 1
    image = np.dstack([60 + 120 * label] * 3)
    (first, moved), (second, _) = (
        EDITS[name](np.random.default_rng(1))(image, label) for _ in 'ab'
    )
    assert np.array_equal(first, second) and np.array_equal(first, image) == (name == 'none')
    assert np.corrcoef(first.mean(2).ravel(), moved.ravel())[0, 1] > 0.9


def test_a_record_scores_as_evaluate_does_and_measures_as_check_does(world, tmp_path, monkeypatch):
    monkeypatch.setitem(DEFAULT['custom_hooks'][0], 'prior', COLOURS)
    config, checkpoint, light, dark, labels = map(str, world)
    profile = mmhcl.profile(config, checkpoint, light, labels, out=tmp_path / 'p', prior=COLOURS)
    task = dict(config=config, checkpoint=checkpoint, images=dark)
    found = record(dict(task, test_images=dark, test_labels=labels), profile)
    source = mmhcl.evaluate(config, checkpoint, dark, labels)['mIoU_present']
    assert found['scores']['keep'] == pytest.approx(source, abs=0.01)
    for setting, options in dict(prior={}, profile=dict(profile=profile)).items():
        checked = mmhcl.check(config, checkpoint, dark, **options)
        assert asdict(evidence_of(found, setting)) == checked['evidence']
        assert len(gains(found, setting)) == 4 and max(gains(found, setting)) > 20


@pytest.fixture(scope='module')
def records():
    return list(read_records(RECORDS).values())


def test_the_shipped_decision_is_the_fit_of_the_records(records):
    shipped, again = (dict(leaves(one)) for one in (json.loads(FITTED.read_bytes()), fit(records)))
    assert shipped.keys() == again.keys()
    assert all(again[key] == pytest.approx(value, abs=2e-3) for key, value in shipped.items())


def test_the_summary_is_that_of_the_records(records):
    baseline = read_records(RECORDS.with_stem('bank_baseline'))
    page = RECORDS.with_suffix('.md').read_text('utf-8')
    runs = (read_records(RECORDS.with_stem(name)) for name in ('bank_runs', 'bank_released'))
    assert summarise(records, baseline, len(list_shifts()), *([*x.values()] for x in runs)) == page


def test_no_field_is_judged_by_its_own_scores(records):
    some = [one for one in records if one['field'] in ('cells', 'plants', 'polyps', 'roads')]
    changed = copy.deepcopy(some)
    for one in changed:
        if one['field'] == 'cells' and one['scores']:
            one['scores']['keep'] -= 20
    pairs = list(zip(*(cross_validate(one, {})['prior'] for one in (some, changed)), strict=True))
    for first, second in pairs:
        if first.plan.forecasts:
            is_same = first.plan.forecasts == second.plan.forecasts
            assert is_same == (first.record['field'] == 'cells')


def test_the_regret_is_how_far_the_choice_falls_below_the_best_option():
    def outcome(teacher, keep, scores, former=None):
        plan = Plan(Evidence(), None, 'bold', (teacher,), False, (), ())
        return judge(dict(scores=dict(keep=keep, prior=scores)), plan, 'prior', former)

    outcomes = [outcome(1, 50, [48, 56], dict(scores={'2': 60})), outcome(0, 70, [68])]
    assert row('all', outcomes)[:8] == ('all', 2, '+2.0', '+2.0', '+5.0', '3.0', 1, '-2.0')
