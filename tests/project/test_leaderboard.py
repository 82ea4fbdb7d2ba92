import json
from pathlib import Path

import pytest
import yaml

import mmhcl
from mmhcl import InputError
from mmhcl.benchmark.leaderboard import Leaderboard
from mmhcl.benchmark.runs import read_result, run_all
from mmhcl.benchmark.suite import read_suite
from tests.helpers import ROOT
from tests.runs import tool


def test_a_suite_runs_past_a_failure_and_goes_on_where_it_stopped(task, tmp_path):
    labels = task[2].with_name('labels')
    keys = 'config', 'checkpoint', 'images', 'test_images', 'test_labels'
    tiny = dict(zip(keys, map(str, (*task, task[2], labels)), strict=True))
    methods = dict(broken=dict(method='nonesuch'), source=None, hcl=dict(iters=2, seeds=[0, 1]))
    suite, out = tmp_path / 'mine.yaml', tmp_path / 'out'
    suite.write_text(yaml.safe_dump(dict(tasks=dict(tiny=tiny), methods=methods), sort_keys=False))
    result = tool('benchmark.py', suite, '--work-dir', out, check=False)
    assert result.returncode == 1 and '1 runs failed' in result.stderr

    runs = json.loads((out / 'mine.json').read_text())['runs']
    assert [run['status'] for run in runs] == ['failed', 'done', 'done', 'done']
    handed_over = out / 'tiny/hcl/seed_1/adapted.pth'
    assert runs[3]['mIoU'] == mmhcl.evaluate(task[0], handed_over, task[2], labels)['mIoU_present']
    assert (
        '| broken | failed |' in (out / 'mine.md').read_text() and (out / 'mine.png').stat().st_size
    )

    stored = out / 'tiny/source/seed_0/result.json', out / 'tiny/hcl/seed_0/result.json'
    written = [path.stat().st_mtime_ns for path in stored]
    suite.write_text(suite.read_text().replace('iters: 2', 'iters: 1'))
    run_all(read_suite(suite)[1:3], out)
    assert [p.stat().st_mtime_ns == t for p, t in zip(stored, written, strict=True)] == [
        True,
        False,
    ]


def test_a_score_is_dropped_once_its_method_model_or_data_has_changed(task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path('weighting.py').write_text('WEIGHT = 1\n')
    Path('own_method.py').write_text('from weighting import WEIGHT\n')
    Path('mine.py').write_text(
        "custom_imports = dict(imports=['own_method'])\nmethod = dict(type='Tent')\n"
    )
    keys = 'config', 'checkpoint', 'images', 'test_images', 'test_labels'
    tiny = dict(zip(keys, map(str, (*task, task[2], task[2].with_name('labels'))), strict=True))
    methods = dict(source=None, mine=dict(method='mine.py', iters=1))
    suite = yaml.safe_dump(dict(tasks=dict(tiny=tiny), methods=methods), sort_keys=False)
    Path('suite.yaml').write_text(suite)
    runs = read_suite('suite.yaml')
    run_all(runs, Path('out'))

    def kept():
        return [run.method for run in runs if (read_result(run, Path('out')) or {}).get('mIoU')]

    for path in map(Path, ('weighting.py', 'own_method.py', 'mine.py', *task[:2])):
        assert kept() == ['source', 'mine']
        before = path.read_bytes()
        path.write_bytes(before + b'\nWEIGHT = 2\n')
        assert kept() == ([] if path in task else ['source'])
        path.write_bytes(before)
    with monkeypatch.context() as upgraded:
        upgraded.setattr('mmhcl.benchmark.runs.own_code', lambda: 'another')
        assert not kept()
    (task[2] / '0.png').unlink()
    assert not kept()


def test_the_table_gives_the_spread_and_the_worst_run_and_keeps_text_as_text():
    def result(method, seed, score):
        return dict(
            task='t', method=method, seed=seed, status='done', mIoU=score, IoU={'a|<b>': score}
        )

    board = Leaderboard([result('source', 0, 40), result('m', 0, 38), result('m', 1, 44)])
    assert '| m | 41.0 ± 4.2 | -2.0 |' in board.markdown('x')
    assert r'| method | a\|\<b\> |' in board.markdown('x')


TASKS = 'tasks: {a: {config: c, checkpoint: c, images: i, test_images: i, test_labels: l}}\n'


@pytest.mark.parametrize(
    ('text', 'message'),
    [
        (TASKS, 'lacks methods'),
        ('tasks: {a: {config: c}}\nmethods: {hcl: }', 'lacks checkpoint'),
        (TASKS + 'methods: {hcl: {seed: 1}}', 'has seed'),
        (TASKS + 'methods: {hcl: {seeds: 3}}', 'must be a list'),
        (TASKS + 'methods: {hcl: {tasks: [b]}}', "'b'"),
        (TASKS + 'methods: {hcl: , hcl: {iters: 1}}', 'given twice'),
        (TASKS + 'methods: {../x: }', 'only letters'),
    ],
)
def test_a_faulty_suite_is_refused(tmp_path, text, message):
    (tmp_path / 'suite.yaml').write_text(text)
    with pytest.raises(InputError, match=message):
        read_suite(tmp_path / 'suite.yaml')


def test_a_learning_rate_without_a_point_is_a_number(tmp_path):
    (tmp_path / 'suite.yaml').write_text(TASKS + 'methods: {hcl: {cfg_options: {lr: 3e-5}}}')
    assert read_suite(tmp_path / 'suite.yaml')[0].options['cfg_options'] == dict(lr=3e-5)


@pytest.mark.parametrize(
    'suite', sorted((ROOT / 'configs/suites').glob('*.yaml')), ids=lambda p: p.stem
)
def test_the_shipped_suites_name_real_configs(suite):
    assert all((ROOT / run.paths['config']).is_file() for run in read_suite(suite))
