"""Kills, signals, bad numbers, full disks and several processes."""

import errno
import multiprocessing
import os
import random
import shutil
import signal
import time

import pytest
import torch

import mmhcl
from mmhcl import InputError
from mmhcl.hooks.checkpoint import last_saved_run
from tests.helpers import write_scenes, write_source
from tests.runs import SHORT_RUNS, python, run_config, same, train, weights


def options(method, iters):
    often = {'default_hooks.checkpoint.interval': 3, 'default_hooks.report': None}
    return dict(method=method, iters=iters, resume=True, cfg_options=SHORT_RUNS[method] | often)


def start(task, out, settings):
    process = multiprocessing.get_context('fork').Process(
        target=mmhcl.adapt, args=(*task, out), kwargs=settings
    )
    process.start()
    return process


def wait_for_a_checkpoint(process, out):
    last = last_saved_run(out / 'run')
    while process.is_alive() and last_saved_run(out / 'run') == last:
        time.sleep(0.002)


@pytest.mark.parametrize('method', ['hcl', 'default'])
def test_a_run_killed_at_random_moments_ends_at_identical_weights(task, tmp_path, method):
    settings, out, rng = options(method, 36), tmp_path / 'killed', random.Random(0)
    unbroken = weights(mmhcl.adapt(*task, tmp_path / 'unbroken', **settings))
    assert not same(unbroken, weights(task[1]))
    for kill in range(5):
        process = start(task, out, settings)
        if kill > 1:
            wait_for_a_checkpoint(process, out)
        time.sleep(rng.uniform(0, 0.08 if kill > 1 else 0.6))
        process.kill()
        process.join()
        assert process.exitcode in (-signal.SIGKILL, 0)
        assert kill > 2 or not (out / 'adapted.pth').exists()
    assert same(weights(mmhcl.adapt(*task, out, **settings)), unbroken)


@pytest.mark.parametrize('number', [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first(task, tmp_path, number):
    def interrupt(runner, outputs):
        if runner.iter == 2:
            os.kill(os.getpid(), number)

    with pytest.raises(SystemExit) as exit:
        train(run_config(task, tmp_path / 'run', iters=6), interrupt)
    assert exit.value.code == 128 + number
    assert last_saved_run(tmp_path / 'run').name == 'iter_3.pth'
    resumed = train(run_config(task, tmp_path / 'run', iters=6, resume=True))
    unbroken = train(run_config(task, tmp_path / 'unbroken', iters=6))
    assert same(weights(resumed.model), weights(unbroken.model))


def test_a_signal_to_every_process_saves_first_although_the_loader_has_workers(task, tmp_path):
    settings, out = options('hcl', 100_000), tmp_path / 'out'
    settings['cfg_options']['train_dataloader.num_workers'] = 1

    def adapt_in_a_group_of_its_own():
        os.setpgrp()
        mmhcl.adapt(*task, out, **settings)

    process = multiprocessing.get_context('fork').Process(target=adapt_in_a_group_of_its_own)
    process.start()
    wait_for_a_checkpoint(process, out)
    os.killpg(process.pid, signal.SIGTERM)
    process.join()
    assert process.exitcode == 128 + signal.SIGTERM
    assert 'Interrupted. Saved' in next(out.glob('run/*/*.log')).read_text()


@pytest.mark.parametrize('finished', [True, False])
def test_resuming_with_other_inputs_is_refused(task, tmp_path, finished):
    out, settings = tmp_path / 'out', options('hcl', 3)
    adapted = mmhcl.adapt(*task, out, **settings)
    if not finished:
        adapted.unlink()
    other_model, other_images = (
        write_source(tmp_path / 'b', seed=1),
        write_scenes(tmp_path / 'b', seed=1),
    )
    with pytest.raises(InputError, match='source checkpoint'):
        mmhcl.adapt(*other_model, task[2], out, **settings)
    with pytest.raises(InputError, match='images'):
        mmhcl.adapt(*task[:2], other_images[0], out, **settings)
    with pytest.raises(InputError, match='seed was 0'):
        mmhcl.adapt(*task, out, seed=1, **settings)

    moved = shutil.move(out, tmp_path / 'moved')
    written = (moved / 'run/iter_3.pth').stat().st_mtime_ns
    result = mmhcl.adapt(*task, moved, **settings)
    assert same(weights(result), weights(moved / 'run/iter_3.pth'))
    assert (moved / 'run/iter_3.pth').stat().st_mtime_ns == written


@pytest.mark.parametrize('batch_statistics', [False, True])
def test_a_non_finite_loss_reaches_neither_weights_nor_history(task, tmp_path, batch_statistics):
    states, handles = [], []

    def poison_the_second_step(runner, outputs):
        states.append([weights(runner.model), weights(runner.model.history['ema'].module)])
        stem = runner.model.dense.segmentor.backbone.conv1
        if runner.iter == 0:
            handles.append(stem.register_forward_hook(lambda *args: args[2] * torch.nan))
        else:
            handles[0].remove()

    method = dict(type='HCL', batch_statistics=batch_statistics)
    cfg = run_config(task, tmp_path / 'run', method, [dict(type='HistoryEMAHook')])
    runner = train(cfg, poison_the_second_step)
    assert all(map(same, states[0], states[1])) and not any(map(same, states[1], states[2]))
    assert all(value.isfinite().all() for state in states[-1] for value in state.values())
    assert runner.train_loop.state.steps == 3


def test_a_full_disk_leaves_the_last_checkpoint_whole(task, tmp_path, monkeypatch):
    def write_half(self, data, path):
        with open(path, 'wb') as file:
            file.write(data[:100])
        raise OSError(errno.ENOSPC, 'No space left on device')

    def fill_the_disk(runner, outputs):
        if runner.iter == 2:
            monkeypatch.setattr('mmengine.fileio.backends.LocalBackend.put', write_half)

    cfg = run_config(task, tmp_path / 'run', **{'default_hooks.checkpoint.max_keep_ckpts': 1})
    with pytest.raises(InputError, match='disk is full.*--resume'):
        train(cfg, fill_the_disk)
    assert [path.name for path in (tmp_path / 'run').glob('*.pth')] == ['iter_2.pth']
    assert weights(last_saved_run(tmp_path / 'run'))


def test_exhausted_gpu_memory_says_what_to_do(task, tmp_path):
    def exhaust(runner, outputs):
        raise torch.cuda.OutOfMemoryError

    with pytest.raises(InputError, match='batch_size'):
        train(run_config(task, tmp_path / 'run'), exhaust)


ON_EACH_RANK = """
import sys, torch, mmengine, mmhcl
from mmengine.hooks import Hook
from tests.runs import SHORT_RUNS, weights

config, checkpoint, images, out = sys.argv[1:]

@mmengine.HOOKS.register_module()
class Dump(Hook):
    def after_train(self, runner):
        model = runner.train_loop.model
        states = [weights(model), *(weights(old.module) for old in model.history.values())]
        findings = vars(runner.train_loop.state.findings)
        torch.save((states, findings), f'{out}/{method}_{runner.rank}.pt')

for method, options in SHORT_RUNS.items():
    options = {**options, 'default_hooks.dump': dict(type='Dump')}
    adapted = mmhcl.adapt(config, checkpoint, images, f'{out}/{method}', method=method, iters=12,
                          device='cpu', cfg_options=options)
    assert adapted.exists()
"""


def test_two_processes_end_with_identical_weights_history_and_decisions(task, tmp_path):
    (tmp_path / 'ranks.py').write_text(ON_EACH_RANK)
    launch = [
        '-m',
        'torch.distributed.run',
        '--rdzv-backend',
        'c10d',
        '--rdzv-endpoint',
        '127.0.0.1:0',
    ]
    script = tmp_path / 'ranks.py', *task, tmp_path
    python(
        *launch,
        '--local-addr',
        '127.0.0.1',
        '--nproc_per_node',
        2,
        *script,
        env=dict(PYTHONPATH='.'),
    )
    for method in SHORT_RUNS:
        (first, findings), (second, others) = (
            torch.load(tmp_path / f'{method}_{rank}.pt') for rank in (0, 1)
        )
        assert len(first) == 2 and all(map(same, first, second)) and findings == others
        assert same(first[0], weights(tmp_path / method / 'adapted.pth'))
        assert not same(first[0], weights(task[1]))
