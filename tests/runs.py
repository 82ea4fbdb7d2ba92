"""Adaptation runs through the real Runner."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from mmengine import Config
from mmengine.hooks import Hook

from mmhcl.engine.launch import running
from tests.helpers import ROOT

SNAPSHOT = dict(type='SnapshotHook', interval=2)


def run_config(task, work_dir, method='HCL', hooks=(SNAPSHOT,), iters=4, **options):
    config, checkpoint, images = task
    cfg = Config(
        dict(
            default_scope='mmseg',
            custom_imports=dict(imports=['mmhcl']),
            work_dir=str(work_dir),
            model=dict(
                type='AdaptiveSegmentor',
                segmentor=Config.fromfile(config).model,
                source_checkpoint=str(checkpoint),
                method=dict(type=method) if isinstance(method, str) else method,
                view=dict(scale_range=(0.8, 1.4)),
            ),
            train_dataloader=dict(
                batch_size=2, dataset=dict(type='TargetImages', images=str(images))
            ),
            train_cfg=dict(type='AdaptLoop', max_iters=iters),
            optim_wrapper=dict(optimizer=dict(type='AdamW', lr=1e-3)),
            param_scheduler=[dict(type='PolyLR', by_epoch=False, eta_min=1e-4)],
            custom_hooks=list(hooks),
            default_hooks=dict(
                logger=dict(type='LoggerHook', interval=1),
                checkpoint=dict(type='AtomicCheckpointHook', interval=2, max_keep_ckpts=-1),
            ),
            log_processor=dict(by_epoch=False),
            randomness=dict(seed=0),
        )
    )
    cfg.merge_from_dict(options)
    return cfg


class AfterIter(Hook):
    priority = 'LOW'

    def __init__(self, call):
        self.call = call

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.call(runner, outputs)


def train(cfg, after_iter=None, device='cpu'):
    with running(cfg, torch.device(device), quiet=True) as runner:
        if after_iter:
            runner.register_hook(AfterIter(after_iter))
        runner.train()
    return runner


def weights(source):
    """A copy of the state dict of a model or a checkpoint file."""
    if isinstance(source, torch.nn.Module):
        state = getattr(source, 'segmentor', source).state_dict()
    else:
        state = torch.load(source, weights_only=True)['state_dict']
    return {key: value.detach().cpu().clone() for key, value in state.items()}


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def python(*args, check=True, **kwargs):
    """Run Python in a process of its own."""
    env = {**os.environ, 'OMP_NUM_THREADS': '1', **kwargs.pop('env', {})}
    folders = ROOT / 'tests/no_extras', env.get('PYTHONPATH')
    env['PYTHONPATH'] = os.pathsep.join(map(str, filter(None, folders)))
    command = [sys.executable, *map(str, args)]
    kwargs.setdefault('cwd', ROOT)
    result = subprocess.run(command, env=env, capture_output=True, text=True, **kwargs)
    assert not check or result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result


def tool(name, *args, check=True, env=None):
    """Run a script of tools/ or studies/ in a fork, which spares importing the stack again."""
    folder = ROOT / ('tools' if (ROOT / 'tools' / name).exists() else 'studies')
    command = [str(folder / name), *map(str, args)]
    if torch.cuda.is_available() or sys.platform != 'linux':  # where a fork is unsafe
        return python(*command, check=check, env=env or {}, cwd='.')

    def run():
        os.environ.update(env or {})
        sys.argv, sys.path[0] = command, str(folder)
        sys.stdout, sys.stderr = (path.open('a', buffering=1) for path in streams)
        runpy.run_path(command[0], run_name='__main__')

    with tempfile.TemporaryDirectory() as scratch:
        streams = Path(scratch, 'stdout'), Path(scratch, 'stderr')
        process = multiprocessing.get_context('fork').Process(target=run)
        process.start()
        process.join()
        result = subprocess.CompletedProcess(
            command, process.exitcode, *map(Path.read_text, streams)
        )
    assert not check or result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result


# Options of `adapt` that keep a run on a tiny model short, yet eventful. Random weights earn no
# teacher, so the default's are imposed.
SHORT_RUNS = dict(
    hcl={'custom_hooks.AdaBNHook.num_batches': 1, 'custom_hooks.SnapshotHook.interval': 4},
    default={
        'custom_hooks.TeacherHook.scale': 1.0,
        'custom_hooks.TeacherHook.teachers': [dict(restore='norms', norm_amount=1.0, steps=3)],
        'custom_hooks.TeacherHook.min_support': None,
        'custom_hooks.TeacherHook.num_batches': 2,
        'custom_hooks.GuardHook.interval': 5,
        'custom_hooks.GuardHook.num_batches': 2,
    },
)
