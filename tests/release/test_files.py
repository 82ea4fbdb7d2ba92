"""The files that release 1f1b9e9 wrote still open. ``make_fixtures.py`` made them."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import mmhcl
from mmhcl.benchmark.runs import read_result
from mmhcl.benchmark.suite import read_suite
from tests.helpers import portable_dropout
from tests.release.surface import keys
from tests.runs import same, tool, weights

FILES = Path(__file__).parent / '1f1b9e9'
RUNS = json.loads((FILES / 'runs.json').read_text())
# CPUs round differently. Without AVX, the default misses by 0.02 and hcl by 0.00002.
ROUNDING = dict(default=0.1, hcl=0.002)


@pytest.fixture
def task(tmp_path, monkeypatch):
    """The release's inputs, in a copy of its files that is the working directory."""
    monkeypatch.chdir(shutil.copytree(FILES, tmp_path / 'files'))
    return 'source.py', 'source.pth', 'images'


def read(path):
    return json.loads(Path(path).read_text(encoding='utf-8'))


def miss(adapted, name, start):
    """How far ``adapted`` is from the release's result, as a share of the way from ``start``."""
    goal = weights(FILES / f'{name}_finished/adapted.pth')
    trained = [key for key in goal if key.endswith(('weight', 'bias'))]
    statistics = [key for key in goal if 'running' in key]

    def distance(path, part):
        state = weights(path)
        assert state.keys() == goal.keys()
        return torch.cat([(state[key] - goal[key]).flatten() for key in part]).norm().item()

    return max(distance(adapted, part) / distance(start, part) for part in (trained, statistics))


@pytest.mark.parametrize('name', RUNS)
@portable_dropout()
def test_a_run_that_was_cut_off_finishes(task, name):
    out = Path(f'{name}_cut')
    adapted = mmhcl.adapt(*task, out, resume=True, device='cpu', **RUNS[name])
    assert 'resumed epoch: 0, iter: 7' in ''.join(p.read_text() for p in out.glob('run/*/*.log'))
    assert miss(adapted, name, FILES / out / 'run/iter_7.pth') < ROUNDING[name]

    old, new = read(f'{name}_finished/report.json'), read(out / 'report.json')
    assert not set(keys(old)) - set(keys(new))
    for key in ('verdict', 'checked', 'iterations', 'seed', 'images'):
        assert new[key] == old[key]
    assert len(new['teachers']) == len(old['teachers'])


@pytest.mark.parametrize('name', RUNS)
def test_a_finished_run_is_left_alone_and_its_report_is_read(task, name, capsys):
    out = Path(f'{name}_finished')
    adapted = mmhcl.adapt(*task, out, resume=True, device='cpu', **RUNS[name])
    said = capsys.readouterr().out
    assert 'finished already' in said and 'Verdict: adapted.' in said
    assert same(weights(adapted), weights(FILES / out / 'adapted.pth'))


def test_a_stored_config_repeats_its_run(task):
    flags = 'default_finished/config.py', '--work-dir', 'again'
    tool('train.py', *flags, env=dict(CUDA_VISIBLE_DEVICES=''))
    assert miss('again/adapted.pth', 'default', 'source.pth') < ROUNDING['default']


def test_adapted_weights_get_the_same_scores(task):
    scored = task[0], 'default_finished/adapted.pth', 'images', 'labels'
    mmhcl.evaluate(*scored, against=task[1], json='new.json', device='cpu')
    old, new = read('scores.json'), read('new.json')
    assert not set(keys(old)) - set(keys(new))
    assert new['mIoU'] == pytest.approx(old['mIoU'], abs=0.1)
    for before, now in zip(old['classes'], new['classes'], strict=True):
        assert {key: now[key] for key in before} == pytest.approx(before, abs=0.1)


def test_a_benchmark_goes_on_from_its_results(task):
    assert all(read_result(run, Path('benchmark')) for run in read_suite('suite.yaml'))
    tool('benchmark.py', 'suite.yaml', '--work-dir', 'benchmark')
    assert not list(Path('benchmark').rglob('*.pth'))  # nothing ran again
    assert read('benchmark/suite.json')['runs'] == read(FILES / 'benchmark/suite.json')['runs']
