"""What a build carries, and the commands of an installed mmhcl (``make check-install``)."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, scenes_dataset, write_scenes, write_source
from tests.runs import python, same, weights

installed = pytest.mark.skipif(
    (ROOT / 'setup.py').exists(), reason='make check-install runs it outside the checkout'
)


def run(script, *arguments, cwd):
    command = [Path(sys.executable).with_name(script), *arguments]
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result.stdout


def test_a_build_carries_what_mim_looks_for(tmp_path):
    mim = tmp_path / 'mmhcl/.mim'
    mim.mkdir(parents=True)
    (mim / 'stale.py').touch()
    python('setup.py', '--quiet', 'build_py', '--build-lib', tmp_path)
    assert {path.name for path in mim.iterdir()} == {'configs', 'tools', 'model-index.yml'}
    for name in ('tools/train.py', 'tools/test.py', 'configs/_base_/tasks/dusk.py'):
        assert (mim / name).read_bytes() == (ROOT / name).read_bytes()
    assert not list(mim.rglob('__pycache__'))


@installed
def test_installed_mmhcl_adapts(task, tmp_path):
    run('mmhcl', 'adapt', *task, '--out', 'out', '--method', 'hcl', '--iters', '2', cwd=tmp_path)
    assert not same(weights(tmp_path / 'out/adapted.pth'), weights(task[1]))
    assert (tmp_path / 'out/report.html').is_file()


@installed
def test_installed_mim_trains_and_tests_the_docs_example(tmp_path):
    write_scenes(tmp_path)
    dataset = scenes_dataset()
    _, checkpoint = write_source(
        tmp_path,
        **dict.fromkeys(('train_dataloader', 'train_cfg', 'optim_wrapper', 'test_cfg'), {}),
        test_dataloader=dict(dataset=dataset, sampler=dict(type='DefaultSampler')),
        test_evaluator=dict(type='IoUMetric'),
    )
    page = (ROOT / 'docs/configs.md').read_text('utf-8')
    (tmp_path / 'adapt.py').write_text(re.findall(r'```python\n(.*?)```', page, re.S)[0])
    train, test = (line.split() for line in re.findall(r'^mim [^#\n]+', page, re.M))
    run(*train, '--cfg-options', 'train_cfg.max_iters=2', cwd=tmp_path)
    assert not same(weights(tmp_path / 'out/adapted.pth'), weights(checkpoint))
    assert 'mIoU: ' in run(*test, cwd=tmp_path)


@installed
def test_installed_mim_lists_the_configs(tmp_path):
    assert 'hcl_dusk' in run('mim', 'search', 'mmhcl', cwd=tmp_path)
