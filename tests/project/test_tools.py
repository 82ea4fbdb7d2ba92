import json
import re
from argparse import Namespace

import cv2
import numpy as np
import pytest
import torch
from mmengine import Config

import mmhcl
from studies import benchmark_speed
from tests.helpers import ROOT
from tests.runs import tool


def test_the_demo_gains_at_night_and_draws_what_it_scored(tmp_path):
    said = tool('demo.py', '--out', tmp_path).stdout
    printed = re.search(r'mIoU at night: ([\d.]+) before, ([\d.]+) after', said)
    before, after = map(float, printed.groups())
    assert after > before + 20
    assert not (tmp_path / 'night/labels').exists()

    def first_tile(row):
        return cv2.imread(str(tmp_path / 'demo.png'))[100 * row + 2 : 100 * row + 98, 106:234]

    config, test = ROOT / 'configs/demo/source.py', tmp_path / 'night_test'
    colours = np.array(Config.fromfile(config).metainfo.palette)[:, ::-1]
    assert np.array_equal(first_tile(0), cv2.imread(str(test / 'images/000.png')))
    for row, name, score in (1, 'source/iter_250.pth', before), (2, 'adapted/adapted.pth', after):
        scores = mmhcl.evaluate(config, tmp_path / name, test / 'images', test / 'labels')
        assert scores['mIoU'] == pytest.approx(score, abs=0.06)
        mmhcl.predict(config, tmp_path / name, test / 'images/000.png', tmp_path / f'row_{row}')
        mask = cv2.imread(str(tmp_path / f'row_{row}/masks/000.png'), cv2.IMREAD_GRAYSCALE)
        assert np.array_equal(first_tile(row), colours[mask])


def test_the_speed_benchmark_measures_each_method_against_the_supervised_step(tmp_path):
    flags = ['--device', 'cpu', '--models', 'resnet18', '--steps', '1', '--no-whole-run', '--json']
    tool('benchmark_speed.py', *flags, tmp_path / 'speed.json')
    rows = {row['method']: row for row in json.loads((tmp_path / 'speed.json').read_text())['rows']}
    assert list(rows) == ['supervised', 'self-training', 'hcl', 'hcl+1', 'default']
    assert rows['supervised']['step_ratio'] == rows['supervised']['memory_ratio'] == 1

    # Unlike time, memory doesn't depend on the machine's load, so it must be what the docs say.
    published = json.loads((ROOT / 'docs/results/speed.json').read_text())['rows']
    for key in ('peak_megabytes', 'memory_ratio'):
        expected = {row['method']: row[key] for row in published if row['model'] == 'resnet18'}
        assert {name: row[key] for name, row in rows.items()} == pytest.approx(expected, rel=0.25)
    # A second historical model is 2.8 million weights more.
    assert 11 <= rows['hcl+1']['peak_megabytes'] - rows['hcl']['peak_megabytes'] <= 14


def test_a_steps_ratio_is_the_median_over_rounds_of_known_times(tmp_path, monkeypatch):
    times, peaks = iter([1, 3, 2, 2, 4, 8]), iter([4e6, 5e6])  # supervised and hcl in turn
    monkeypatch.setattr(benchmark_speed, 'prepare', lambda *_: (None, None))
    monkeypatch.setattr(benchmark_speed, 'seconds', lambda *_: next(times))
    monkeypatch.setattr(benchmark_speed, 'peak_bytes', lambda *_: next(peaks))
    args = Namespace(device=torch.device('cpu'), methods=['hcl'], steps=3)
    _, hcl = benchmark_speed.measure_steps('resnet18', tmp_path, args)
    assert (hcl['step_seconds'], hcl['step_ratio'], hcl['memory_ratio']) == (3, 2, 1.25)
