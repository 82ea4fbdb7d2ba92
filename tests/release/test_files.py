"""The files that each release wrote still open. ``make_fixtures.py`` made them."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import mmhcl
from mmhcl.benchmark.runs import read_result
from mmhcl.benchmark.suite import read_suite
from tests.helpers import portable_dropout
from tests.runs import same, tool, weights

HERE = Path(__file__).parent
RELEASES = '1f1b9e9', '18eb574'
RUNS = {release: json.loads((HERE / release / 'runs.json').read_text()) for release in RELEASES}
TASK = 'source.py', 'source.pth', 'images'
every_release = pytest.mark.parametrize('release', RELEASES)
every_run = pytest.mark.parametrize(
    ('release', 'name'), [(release, name) for release in RELEASES for name in RUNS[release]]
)
latest_release = pytest.mark.parametrize('release', RELEASES[-1:])


@pytest.fixture(autouse=True)
def files(release, tmp_path, monkeypatch):
    """A copy of the release's files is the working directory."""
    monkeypatch.chdir(shutil.copytree(HERE / release, tmp_path / 'files'))


def read(path):
    return json.loads(Path(path).read_text(encoding='utf-8'))


def keys(value, key=''):
    """The dotted keys of nested values, and those of all that holds them."""
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    items = value.items() if isinstance(value, dict) else ()
    return {key}.union(*(keys(item, f'{key}.{name}') for name, item in items))


def is_near(adapted, name, start):
    """Whether ``adapted`` is the release's result, within a share of the way from ``start``."""
    goal = weights(f'{name}_finished/adapted.pth')
    trained = [key for key in goal if key.endswith(('weight', 'bias'))]
    statistics = [key for key in goal if 'running' in key]

    def distance(state, part):
        assert state.keys() == goal.keys()
        return torch.cat([(state[key] - goal[key]).flatten() for key in part]).norm().item()

    # CPUs round differently. Without AVX, the default misses by 0.02 and hcl by 0.00002.
    share = 0.002 if name == 'hcl' else 0.1
    parts = trained, statistics
    return all(distance(weights(adapted), one) < share * distance(start, one) for one in parts)


def resume(release, name, out):
    return mmhcl.adapt(*TASK, out, resume=True, device='cpu', **RUNS[release][name])


@every_run
@portable_dropout()
def test_a_run_that_was_cut_off_finishes(release, name):
    out = Path(f'{name}_cut')
    start = weights(out / 'run/iter_7.pth')
    adapted = resume(release, name, out)
    assert 'resumed epoch: 0, iter: 7' in ''.join(p.read_text() for p in out.glob('run/*/*.log'))
    assert is_near(adapted, name, start)

    old, new = read(f'{name}_finished/report.json'), read(out / 'report.json')
    assert not keys(old) - keys(new)
    for key in ('verdict', 'checked', 'iterations', 'seed', 'images'):
        assert new[key] == old[key]
    assert len(new['teachers']) == len(old['teachers'])


@latest_release
@portable_dropout()
def test_a_run_that_had_only_its_labels_finishes(release):
    assert is_near(resume(release, 'default', 'default_labelled'), 'default', weights('source.pth'))


@latest_release
def test_a_run_of_the_retired_recipe_without_labels_starts_again_and_says_so(release, capsys):
    resume(release, 'v1', 'v1_planned')
    assert 'starts again as default' in capsys.readouterr().out
    assert read('v1_planned/report.json')['evidence']['framings']  # default-v1 searched no scale
    with pytest.raises(mmhcl.InputError, match='retired'):
        mmhcl.adapt(*TASK, 'new', method='default-v1')


@every_run
def test_a_finished_run_is_left_alone_and_its_report_is_read(release, name, capsys):
    out = Path(f'{name}_finished')
    adapted = resume(release, name, out)
    said = capsys.readouterr().out
    assert 'finished already' in said and 'Verdict: adapted.' in said
    assert same(weights(adapted), weights(HERE / release / out / 'adapted.pth'))


@pytest.mark.parametrize(
    ('release', 'name'), [('1f1b9e9', 'default'), ('18eb574', 'remember'), ('18eb574', 'reference')]
)
@portable_dropout()
def test_a_stored_config_repeats_its_run(release, name):
    flags = f'{name}_finished/config.py', '--work-dir', 'again'
    tool('train.py', *flags, env=dict(CUDA_VISIBLE_DEVICES=''))
    assert is_near('again/adapted.pth', name, weights('source.pth'))


@latest_release
@portable_dropout()
def test_the_authors_protocol_keeps_its_result(release):
    options = dict(RUNS[release]['reference'], cfg_options={'model.view.flip': True})
    adapted = mmhcl.adapt(*TASK, 'again', device='cpu', **options)
    assert is_near(adapted, 'reference', weights('source.pth'))


@every_release
def test_adapted_weights_get_the_same_scores(release):
    scored = TASK[0], 'default_finished/adapted.pth', 'images', 'labels'
    mmhcl.evaluate(*scored, against=TASK[1], json='new.json', device='cpu')
    old, new = read('scores.json'), read('new.json')
    assert not keys(old) - keys(new)
    assert new['mIoU'] == pytest.approx(old['mIoU'], abs=0.1)
    for before, now in zip(old['classes'], new['classes'], strict=True):
        assert {key: now[key] for key in before} == pytest.approx(before, abs=0.1)


@latest_release
def test_a_check_keeps_its_keys(release):
    options = dict(device='cpu', prior='none', cfg_options={'model.view.flip': True})
    mmhcl.check(*TASK, json='new.json', **options)
    old, new = read('check.json'), read('new.json')
    old['teachers'], old['evidence']['candidates'] = (  # today's are fewer
        rows[:-1] for rows in (old['teachers'], old['evidence']['candidates'])
    )
    assert not keys(old) - keys(new) and new['format_version'] == old['format_version']


@every_release
def test_a_benchmark_goes_on_from_its_results(release):
    assert all(read_result(run, Path('benchmark')) for run in read_suite('suite.yaml'))
    tool('benchmark.py', 'suite.yaml', '--work-dir', 'benchmark')
    assert not list(Path('benchmark').rglob('*.pth'))  # nothing ran again
    stored = read(HERE / release / 'benchmark/suite.json')
    assert read('benchmark/suite.json')['runs'] == stored['runs']
