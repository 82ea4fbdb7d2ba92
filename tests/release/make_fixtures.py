"""Have a release describe itself and write its files, from generated data.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/release/make_fixtures.py tests/release/NAME

The files of a release are written once, and never edited.
"""

import contextlib
import json
import os
import runpy
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

import surface
import torch
import yaml
from mmengine import Config

import mmhcl
from mmhcl.engine.loop import AdaptLoop
from mmhcl.recipes import RECIPES
from tests.helpers import ROOT, tiny_model_cfg, write_scenes, write_source

TASK = 'source.py', 'source.pth', 'images'
# Random weights earn no teacher, so the default's is imposed.
RUNS = dict(
    default=dict(
        iters=12,
        cfg_options={
            'custom_hooks.0.teachers': [dict(restore='norms', norm_amount=1.0, steps=3)],
            'custom_hooks.0.min_support': None,
            'custom_hooks.0.num_batches': 2,
            'custom_hooks.5.interval': 5,
            'custom_hooks.5.num_batches': 2,
        },
    ),
    hcl=dict(
        method='hcl',
        iters=12,
        seed=3,
        cfg_options={'custom_hooks.0.num_batches': 1, 'custom_hooks.1.interval': 4},
    ),
)
CUT_AFTER = 7


def write_inputs():
    model = tiny_model_cfg()
    model['backbone'].update(stem_channels=4, base_channels=4)
    model['decode_head'].update(in_channels=8)
    write_source('.', model)
    write_scenes('.')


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
        pointer = Path(f'{name}_cut/run/last_checkpoint')
        pointer.write_text(os.path.relpath(pointer.read_text()))
    Path('runs.json').write_text(json.dumps(RUNS, indent=1) + '\n')


def write_scores():
    scored = TASK[0], 'default_finished/adapted.pth', 'images', 'labels'
    mmhcl.evaluate(*scored, against=TASK[1], json='scores.json', device='cpu')
    names = 'config', 'checkpoint', 'images', 'test_images', 'test_labels'
    tiny = dict(zip(names, (*TASK, 'images', 'labels'), strict=True))
    suite = dict(tasks=dict(tiny=tiny), methods=dict(source={}, hcl=dict(iters=2)))
    Path('suite.yaml').write_text(yaml.safe_dump(suite, sort_keys=False))
    with mock.patch.object(sys, 'argv', ['', 'suite.yaml', '--work-dir', 'benchmark']):
        runpy.run_path(str(ROOT / 'tools/benchmark.py'), run_name='__main__')


def write_surface():
    names = [f'{module}:{name}' for module, text in surface.NAMES.items() for name in text.split()]
    commands = ['mmhcl', *sorted(f'tools/{path.name}' for path in ROOT.glob('tools/*.py'))]
    planned = Config.fromfile('hcl_finished/config.py').to_dict()
    del planned['model']['segmentor'], planned['custom_hooks']  # the user's, and the recipe's
    sections = dict(
        names={name: surface.arguments(surface.find(name)) for name in names},
        registered=surface.registered(),
        flags={k: v for one in commands for k, v in surface.flags_of(one, ROOT).items()},
        recipes=RECIPES,
        files=dict(
            configs=sorted(str(p.relative_to(ROOT)) for p in ROOT.glob('configs/**/*.py')),
            tools=sorted(str(p.relative_to(ROOT)) for p in ROOT.glob('tools/*.*')),
        ),
        config=dict(keys=surface.keys(planned)),
    )
    parts = [  # one entry a line, to be read
        f'"{title}": {{\n' + ',\n'.join(f' "{k}": {json.dumps(v)}' for k, v in entries.items())
        for title, entries in sections.items()
    ]
    Path('surface.json').write_text('{\n' + '\n},\n'.join(parts) + '\n}\n}\n')


def keep(out):
    """Copy all but logs and pictures."""
    patterns = 'source.p*', '*.json', '*.yaml', 'images/*', 'labels/*', '*_*/config.py'
    patterns += '*_finished/adapted.pth', '*_finished/report.json', '*_cut/run/iter_*.pth'
    patterns += '*_cut/run/last_checkpoint', 'benchmark/suite.json', 'benchmark/**/result.json'
    for path in (path for pattern in patterns for path in Path().glob(pattern)):
        for local in (os.getcwd(), ROOT, sys.prefix):
            assert os.fsencode(local) not in path.read_bytes(), f'{path} names {local}'
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, out / path)


if __name__ == '__main__':
    out = Path(sys.argv[1]).absolute()
    torch.set_num_threads(1)
    # Paths stay relative, so that the files tell nothing of the machine.
    relative = mock.patch('mmhcl.apis.adapt._absolute', Path)
    with tempfile.TemporaryDirectory() as scratch, relative:
        os.chdir(scratch)
        write_inputs()
        write_runs()
        write_scores()
        write_surface()
        keep(out)
