import json
import re

import cv2

from tests.runs import python


def test_the_demo_prints_both_scores_and_draws_them(tmp_path):
    said = python('tools/demo.py', '--out', tmp_path, '--iters', 3).stdout
    assert re.search(r'mIoU at night: [\d.]+ before, [\d.]+ after', said)
    assert cv2.imread(str(tmp_path / 'demo.png')).shape[0] == 300
    assert not (tmp_path / 'night/labels').exists()


def test_the_speed_benchmark_writes_its_rows(tmp_path):
    flags = ['--device', 'cpu', '--models', 'resnet18', '--steps', '1', '--no-whole-run', '--json']
    python('tools/benchmark_speed.py', *flags, tmp_path / 'speed.json')
    rows = {row['method']: row for row in json.loads((tmp_path / 'speed.json').read_text())['rows']}
    assert list(rows) == ['supervised', 'self-training', 'hcl', 'hcl+1', 'default']
    assert all(row['step_ratio'] > 0 for row in rows.values())
    # A second historical model is one more copy of 2.8 million weights.
    assert 11 <= rows['hcl+1']['peak_megabytes'] - rows['hcl']['peak_megabytes'] <= 16
