import shutil

import numpy as np
import pytest
import yaml

import mmhcl
from mmhcl import InputError
from studies.study_suggestions import representatives, study, table_row, trial_differences
from tests.helpers import write_scenes, write_source


def test_representatives_hold_each_kind_of_image_in_its_proportion():
    kinds = np.array(
        [
            [[90, 10], [90, 10], [90, 10]],  # unchanged
            [[40, 10], [90, 10], [40, 60]],  # class 1 grew
            [[50, 5], [50, 50], [95, 5]],  # class 1 shrank
        ]
    )
    for seed in range(10):
        kind_of = np.random.default_rng(seed).permutation([0] * 20 + [1] * 12 + [2] * 8)
        chosen = representatives(kinds[kind_of], 10)
        assert len(set(chosen)) == 10 and np.bincount(kind_of[chosen]).tolist() == [5, 3, 2]


def test_a_pick_is_right_as_often_as_it_holds_the_image_that_decides():
    # One class. The second model gains 40 pixels on one image of 20, and loses 1 on each other.
    first = np.tile([[50], [100], [50]], (20, 1, 1))
    second = first - [[1], [0], [1]]
    second[0] = [[90], [100], [90]]
    changes = np.stack([np.minimum(first, second)[:, 0], first[:, 1], second[:, 1]], 1)
    full, picks = trial_differences(first, second, changes, trials=400)
    assert full == pytest.approx(21 / 20)
    assert set(picks.round(6).flat) == {-1.0, 3.1}
    assert (picks[:, 1] > 0).mean() == pytest.approx(0.5, abs=0.07)


def test_a_row_gives_right_signs_and_mean_errors():
    results = [(2.0, np.array([[1.0, -1], [3, 2]])), (-4.0, np.array([[-4.0, -4], [-4, -5]]))]
    assert table_row('a', 'b', results) == '| a | b | 2 | 3.0 | 100.0% (0.50) | 75.0% (1.00) |'


def test_the_study_scores_as_evaluate_does(tmp_path, monkeypatch):
    config, source = write_source(tmp_path / 'model')
    other = write_source(tmp_path / 'other', seed=1)[1]
    tasks = {}
    for name, count in dict(big=12, small=10).items():
        write_scenes(tmp_path / name, count)
        images, labels = (f'${{MMHCL_TASKS}}/{name}/{part}' for part in ('images', 'labels'))
        tasks[name] = dict(config=str(config), checkpoint=str(source), images=images)
        tasks[name].update(test_images=images, test_labels=labels)
    monkeypatch.setenv('MMHCL_TASKS', str(tmp_path))
    suite = tmp_path / 'suite.yaml'
    suite.write_text(yaml.safe_dump(dict(tasks=tasks, methods=dict(hcl={}))))
    with pytest.raises(InputError, match='no METHOD/seed_N/adapted.pth'):
        study(suite, tmp_path / 'runs', None, 5)

    for method, checkpoint in dict(hcl=other, default=source).items():
        (tmp_path / f'runs/big/{method}/seed_0').mkdir(parents=True)
        shutil.copy(checkpoint, tmp_path / f'runs/big/{method}/seed_0/adapted.pth')
    lines = study(suite, tmp_path / 'runs', None, 5)
    split = tmp_path / 'big/images', tmp_path / 'big/labels'
    before, after = (mmhcl.evaluate(config, one, *split)['mIoU'] for one in (source, other))
    for line, kind in zip(lines[2:4], ('the source', 'each other'), strict=True):
        assert line.startswith(f'| big | {kind} | 1 |')
        assert float(line.split('|')[4]) == pytest.approx(abs(after - before), abs=0.06)
    assert lines[-1].startswith('small: left out')
