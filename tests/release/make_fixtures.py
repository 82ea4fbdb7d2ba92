"""Have a release write its files, from generated data.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/release/make_fixtures.py tests/release/NAME

The files of a release are written once, and never edited.
"""

import contextlib
import inspect
import json
import os
import re
import runpy
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch
import yaml
from mmengine.registry import DATASETS, HOOKS, LOOPS, MODELS

import mmhcl
from mmhcl.engine.loop import AdaptLoop
from mmhcl.hooks import ImitationHook, TeacherHook
from mmhcl.recipes import RECIPES
from mmhcl.registry import METHODS
from tests.helpers import ROOT, portable_dropout, tiny_model_cfg, write_scenes, write_source

TASK = 'source.py', 'source.pth', 'images'
# Random weights earn no teacher, so one is imposed.
TAUGHT = {
    'custom_hooks.TeacherHook.teachers': [dict(restore='norms', norm_amount=1.0, steps=3)],
    'custom_hooks.TeacherHook.min_support': None,
    'custom_hooks.TeacherHook.num_batches': 2,
    'custom_hooks.GuardHook.interval': 5,
    'custom_hooks.GuardHook.num_batches': 2,
}
DEFAULT = dict(iters=12, prior='none', cfg_options=TAUGHT)
KEEP_SUSPECTS = {'custom_hooks.TeacherHook.labelled.keep_suspects': True}
RUNS = dict(
    default=DEFAULT,
    labels=dict(DEFAULT, labels='labels', cfg_options=TAUGHT | KEEP_SUSPECTS),
    remember=dict(DEFAULT, remember=True, old_images='old/images'),
    v1=dict(DEFAULT, method='default-v1'),
    reference=dict(method='hcl-reference', iters=12, seed=3),
)
RUNS = {name: run for name, run in RUNS.items() if run.get('method', 'default') in RECIPES}
CUT_AFTER = 7
# Runs that were killed as these hooks began: before they had labels, and just after.
KILLED = dict(default_planned=TeacherHook, default_labelled=ImitationHook, v1_planned=TeacherHook)


def write_inputs():
    model = tiny_model_cfg()
    model['backbone'].update(stem_channels=4, base_channels=4)
    model['decode_head'].update(in_channels=8)
    write_source('.', model)
    write_scenes('.')
    write_scenes('old', seed=1)


def write_runs():
    """Each run whole, and cut off by SIGTERM."""
    run_iter = AdaptLoop.run_iter

    def run_iter_until_cut(loop, batch):
        run_iter(loop, batch)
        if loop.iter == CUT_AFTER:
            signal.raise_signal(signal.SIGTERM)

    for name, options in RUNS.items():
        mmhcl.adapt(*TASK, f'{name}_finished', device='cpu', **options)
        shutil.rmtree(f'{name}_finished/run')
        cut = mock.patch.object(AdaptLoop, 'run_iter', run_iter_until_cut)
        with cut, contextlib.suppress(SystemExit):
            mmhcl.adapt(*TASK, f'{name}_cut', device='cpu', **options)
    for out, hook in KILLED.items():
        if options := RUNS.get(out.partition('_')[0]):
            kill = mock.patch.object(hook, 'start', side_effect=SystemExit)
            with kill, contextlib.suppress(SystemExit):
                mmhcl.adapt(*TASK, out, device='cpu', **options)
    for pointer in Path().glob('*/run/last_checkpoint'):
        pointer.write_text(os.path.relpath(pointer.read_text()))
    Path('runs.json').write_text(json.dumps(RUNS, indent=1) + '\n')


def write_scores():
    scored = TASK[0], 'default_finished/adapted.pth', 'images', 'labels'
    mmhcl.evaluate(*scored, against=TASK[1], json='scores.json', device='cpu')
    mmhcl.check(*TASK, json='check.json', device='cpu', prior='none')
    names = 'config', 'checkpoint', 'images', 'test_images', 'test_labels'
    tiny = dict(zip(names, (*TASK, 'images', 'labels'), strict=True))
    suite = dict(tasks=dict(tiny=tiny), methods=dict(source={}, hcl=dict(iters=2)))
    Path('suite.yaml').write_text(yaml.safe_dump(suite, sort_keys=False))
    with mock.patch.object(sys, 'argv', ['', 'suite.yaml', '--work-dir', 'benchmark']):
        runpy.run_path(str(ROOT / 'tools/benchmark.py'), run_name='__main__')


def write_defaults():
    """Of every registered class, for as long as a stored config may lean on them."""
    classes = {
        name: inspect.signature(kind).parameters.values()
        for registry in (METHODS, HOOKS, LOOPS, MODELS, DATASETS)
        for name, kind in registry.module_dict.items()
        if kind.__module__.startswith('mmhcl.') and '.seg.' not in kind.__module__
    }
    defaults = {
        name: {one.name: one.default for one in parameters if one.default is not one.empty}
        for name, parameters in classes.items()
    }
    Path('defaults.json').write_text(json.dumps(defaults, indent=1) + '\n')


def write_examples():
    """The code blocks of the user docs, by page."""
    pages = [ROOT / 'README.md', *sorted(ROOT.glob('docs/*.md'))]
    code = re.compile(r'^```(?:python|bash|sh)\n.*?^```\n', re.M | re.S)
    blocks = {str(p.relative_to(ROOT)): code.findall(p.read_text('utf-8')) for p in pages}
    Path('examples.json').write_text(json.dumps(blocks, indent=1) + '\n')


def keep(out):
    """Copy all but logs and pictures."""
    patterns = 'source.p*', '*.json', '*.yaml', 'images/*', 'old/images/*', 'labels/*'
    patterns += '*_*/config.py', '*_finished/adapted.pth', '*_finished/report.json'
    patterns += 'default_finished/to_label.zip', '*_*/run/last_checkpoint', '*_*/run/labelled.pth'
    patterns += (
        f'*_cut/run/iter_{CUT_AFTER}.pth',
        'benchmark/suite.json',
        'benchmark/**/result.json',
    )
    for path in (path for pattern in patterns for path in Path().glob(pattern)):
        for local in (os.getcwd(), ROOT, sys.prefix):
            assert os.fsencode(local) not in path.read_bytes(), f'{path} names {local}'
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, out / path)


class Relative(type(Path())):
    """Paths stay relative, so that the files tell nothing of the machine."""

    def absolute(self):
        return self


if __name__ == '__main__':
    out = Path(sys.argv[1]).absolute()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch('mmhcl.io.paths.user_path', Relative))
        stack.enter_context(portable_dropout())
        os.chdir(scratch)
        write_inputs()
        write_runs()
        write_scores()
        write_defaults()
        write_examples()
        keep(out)
