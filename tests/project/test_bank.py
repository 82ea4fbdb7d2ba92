from collections import Counter

import numpy as np
import pytest

import mmhcl
from studies.bank.edits import EDITS
from studies.bank.recording import record
from studies.bank.shifts import list_shifts
from studies.bank.summary import summarise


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


def test_a_record_scores_as_evaluate_does_and_chooses_as_check_does(world):
    config, checkpoint, _, dark, labels = map(str, world)
    task = dict(config=config, checkpoint=checkpoint, images=dark)
    found = record(dict(task, test_images=dark, test_labels=labels))
    scores, checked = found['scores'], mmhcl.check(config, checkpoint, dark)
    source = mmhcl.evaluate(config, checkpoint, dark, labels)['mIoU_present']
    assert scores['keep'] == pytest.approx(source, abs=0.01)
    assert found['evidence'] == checked['evidence'] and found['course'] == checked['course']
    assert {'0', '1', '2', '3', '4'} <= scores.keys() and scores[found['choice']] > source + 20


def test_the_regret_is_how_far_the_choice_falls_below_the_best_option():
    shift = dict(origin='real', field='cells', kind='plain', edit=None, doubts_subject=False)
    records = [
        dict(shift, choice='1', scores={'keep': 50, '0': 48, '1': 56, '2': 60}),
        dict(shift, choice='0', scores={'keep': 70, '0': 68}),
        dict(shift, origin='foreign', shift='a-to-b', course='bold'),
    ]
    page = summarise(records, 9)
    assert '3 of 9 shifts' in page and '| all | 2 | +2.0 | +5.0 | 3.0 | 1 | -2.0 | 0 |' in page
    assert 'kept for 0 of 1' in page and 'a-to-b' in page
