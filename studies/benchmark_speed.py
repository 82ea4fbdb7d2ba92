"""Step time and peak tensor memory of adaptation, against stock mmseg's supervised step."""

import argparse
import itertools
import json
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import cv2
import mmseg
import numpy as np
import torch
from mmengine import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner

import mmhcl
from mmhcl.apis.configuring import configure_run, load_recipe
from mmhcl.apis.source import Source
from mmhcl.cli import reporting_mistakes
from mmhcl.engine.launch import choose_device, enable_amp, running
from mmhcl.io.atomic import write_text
from mmhcl.seg.configs.reading import load_config
from mmhcl.seg.models.segmentors import build_segmentor

FORMAT_VERSION = 1
TASKS = Path(os.environ.get('MMHCL_TASKS', '../shared'))
RESNET18 = Path(__file__).resolve().parents[1] / 'configs/_base_/models/camvid_day.py'
ZOO = Path(mmseg.__file__).parent / '.mim/configs/_base_/models'
# Each model's config, then its (crop, batch) on the CPU and on a GPU.
MODELS = {
    'resnet18': (RESNET18, (160, 4), (160, 4)),
    'segformer-b0': (ZOO / 'segformer_mit-b0.py', (256, 2), (512, 4)),
    'deeplabv3plus-r50': (ZOO / 'deeplabv3plus_r50-d8.py', (256, 2), (512, 4)),
}
METHODS = ('self-training', 'hcl', 'hcl+1', 'default')  # hcl+1 has a second historical model
# They act outside steps, and the whole run counts them.
UNTIMED_HOOKS = ('AdaBNHook', 'GuardHook', 'ImitationHook')


class StopAfterOneStep(Hook):
    def after_train_iter(self, runner: Runner, *args, **kwargs) -> None:
        runner.train_loop.stop_training = True


def write_inputs(folder: Path, source: Config, crop: int, batch: int) -> None:
    """Random weights, smooth random images and random labels."""
    torch.save(build_segmentor(source.model).state_dict(), folder / 'source.pth')
    rng = np.random.default_rng(0)
    for kind, index in itertools.product(('images', 'labels'), range(batch)):
        (folder / kind).mkdir(exist_ok=True)
        small = rng.integers(0, *((255, (8, 8, 3)) if kind == 'images' else (2, (8, 8))), np.uint8)
        cv2.imwrite(str(folder / kind / f'{index}.png'), cv2.resize(small, (crop, crop)))


def supervised_config(source: Config, folder: Path, batch: int) -> Config:
    dataset = dict(
        type='BaseSegDataset',
        data_root=str(folder),
        img_suffix='.png',
        data_prefix=dict(img_path='images', seg_map_path='labels'),
        pipeline=[dict(type=t) for t in ('LoadImageFromFile', 'LoadAnnotations', 'PackSegInputs')],
    )
    sampler = dict(type='InfiniteSampler')
    settings = dict(
        default_scope='mmseg',
        model=source.model,
        train_dataloader=dict(batch_size=batch, dataset=dataset, sampler=sampler),
        train_cfg=dict(type='IterBasedTrainLoop', max_iters=10_000),
        optim_wrapper=dict(type='OptimWrapper', optimizer=dict(type='AdamW', lr=1e-5)),
    )
    return Config(settings)


def adaptation_config(source: Config, folder: Path, batch: int, method: str) -> Config:
    recipe = {**load_recipe(method.removesuffix('+1')), 'whole_images': False}
    if 'hisnce_probability' in recipe['method']:  # time its dearest kind of step
        recipe['method']['hisnce_probability'] = 1.0
    hooks = [hook for hook in recipe['custom_hooks'] if hook['type'] not in UNTIMED_HOOKS]
    if method.endswith('+1'):
        hooks.append(dict(type='SourceModelHook'))
    for hook in hooks:
        if hook['type'] == 'TeacherHook':  # random weights earn no teacher, so one is imposed
            teachers = [dict(restore='inputs')]
            hook.update(teachers=teachers, min_support=None, scales=[1.0], num_batches=1)
            hook.update(prior=None, scale=1.0)  # neither is part of a step
    weights, images = folder / 'source.pth', dict(images=str(folder / 'images'))
    model = Source(folder, {}, source, weights, meta={}, weight_size=0.1)
    cfg = configure_run(model, images, recipe, 10_000, seed=0)
    cfg.custom_hooks, cfg.train_dataloader.batch_size = hooks, batch
    return cfg


def prepare(cfg: Config, folder: Path, args: argparse.Namespace) -> tuple[Runner, Callable]:
    """Start a run, and return it with a function that takes one more step, hooks included."""
    cfg.update(work_dir=str(folder / 'run'), log_level='ERROR')
    cfg.default_hooks = dict(checkpoint=None, logger=None)
    if args.amp:
        enable_amp(cfg, args.device)
    if args.compile and cfg.train_cfg.type == 'AdaptLoop':
        cfg.train_cfg.compile = True
    with running(cfg, args.device, quiet=True) as runner:
        runner.register_hook(StopAfterOneStep())
        runner.train()
    runner.model.train()
    data = next(iter(runner.train_dataloader))
    return runner, lambda: runner.train_loop.run_iter(data)


def seconds(call: Callable, args: argparse.Namespace) -> float:
    synchronise = torch.cuda.synchronize if args.device.type == 'cuda' else lambda: None
    clock = time.process_time if args.cpu_time else time.perf_counter
    synchronise()
    started = clock()
    call()
    synchronise()
    return clock() - started


def peak_bytes(runner: Runner, step: Callable, device: torch.device) -> int:
    """Weights, history and optimiser state, plus the most that one step holds besides."""
    modules = [runner.model, *(old.module for old in getattr(runner.model, 'history', {}).values())]
    tensors = [tensor for module in modules for tensor in (*module.parameters(), *module.buffers())]
    tensors += [
        t for state in runner.optim_wrapper.optimizer.state.values() for t in state.values()
    ]
    resident = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
    if device.type == 'cuda':
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return resident + torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        step()
    events = [event for event in profile.kineto_results.events() if event.name() == '[memory]']
    events.sort(key=lambda event: (getattr(event, 'start_ns', None) or event.start_us)())
    return resident + max(itertools.accumulate(event.nbytes() for event in events))


def measure_steps(name: str, folder: Path, args: argparse.Namespace) -> list[dict]:
    path, on_cpu, on_gpu = MODELS[name]
    crop, batch = on_cpu if args.device.type == 'cpu' else on_gpu
    source = load_config(
        path, {'model.data_preprocessor.size': (crop, crop), 'model.pretrained': None}
    )
    write_inputs(folder, source, crop, batch)
    configs = {method: adaptation_config(source, folder, batch, method) for method in args.methods}
    configs = dict(supervised=supervised_config(source, folder, batch), **configs)
    runs = {method: prepare(cfg, folder, args) for method, cfg in configs.items()}
    memory = {method: peak_bytes(*run, args.device) for method, run in runs.items()}
    # Methods take turns, so that a machine's slow spells fall on all alike.
    rounds = [{m: seconds(step, args) for m, (_, step) in runs.items()} for _ in range(args.steps)]
    return [
        dict(
            model=name,
            method=method,
            step_seconds=round(statistics.median(one[method] for one in rounds), 4),
            step_ratio=round(
                statistics.median(one[method] / one['supervised'] for one in rounds), 3
            ),
            peak_megabytes=round(memory[method] / 1e6),
            memory_ratio=round(memory[method] / memory['supervised'], 3),
        )
        for method in runs
    ]


def measure_whole_runs(folder: Path, args: argparse.Namespace) -> dict:
    """The default on dusk, start to finish, against supervised training on like batches."""
    pairs = [
        (time_default(folder, args, 'none'), time_supervised(folder, args))
        for _ in range(args.whole_runs)
    ]
    adapting, supervised = map(statistics.median, zip(*pairs, strict=True))
    ratios = [round(first / second, 3) for first, second in pairs]
    result = dict(
        iters=Config.fromfile(folder / 'dusk/config.py').train_cfg.max_iters,
        default_seconds=round(adapting, 1),
        supervised_seconds=round(supervised, 1),
        ratio=statistics.median(ratios),
        ratios=ratios,
    )
    if args.prior:
        extra = time_default(folder, args, args.prior) - adapting
        result.update(prior=args.prior, prior_seconds=round(extra, 1))
    return result


def time_default(folder: Path, args: argparse.Namespace, prior: str) -> float:
    task = RESNET18, TASKS / 'models/camvid_day.pth', TASKS / 'data/camvid/dusk/adapt/images'
    options = dict(device=str(args.device), amp=args.amp, cfg_options=dict(log_level='ERROR'))
    options.update(prior=prior, compile=args.compile, overwrite=True)
    return seconds(lambda: mmhcl.adapt(*task, folder / 'dusk', **options), args)


def time_supervised(folder: Path, args: argparse.Namespace) -> float:
    run = Config.fromfile(folder / 'dusk/config.py')
    crop = tuple(run.model.view.crop_size)
    cfg = load_config(RESNET18, {'model.data_preprocessor.size': crop})
    cfg.update(val_cfg=None, val_dataloader=None, val_evaluator=None)
    cfg.train_cfg.max_iters = run.train_cfg.max_iters
    cfg.train_dataloader.batch_size = run.train_dataloader.batch_size
    for transform in cfg.train_dataloader.dataset.pipeline:
        if transform.type == 'RandomCrop':
            transform.crop_size = crop
    cfg.update(work_dir=str(folder / 'day'), log_level='ERROR')
    cfg.default_hooks = dict(checkpoint=dict(type='CheckpointHook', by_epoch=False, interval=100))
    if args.amp:
        enable_amp(cfg, args.device)
    with running(cfg, args.device, quiet=True) as runner:
        return seconds(runner.train, args)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--device', help='default: a GPU if there is one')
    parser.add_argument('--amp', action=argparse.BooleanOptionalAction, help='default: on CUDA')
    parser.add_argument('--models', nargs='*', choices=MODELS, default=list(MODELS))
    parser.add_argument('--steps', type=int, default=7, help='timed steps of each method')
    parser.add_argument('--whole-run', action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument('--methods', nargs='*', choices=METHODS, default=list(METHODS))
    parser.add_argument('--whole-runs', type=int, default=3, help='how many the median is of')
    parser.add_argument('--prior', help='time one more whole run with this prior')
    parser.add_argument('--compile', action='store_true', help="the methods' steps")
    parser.add_argument('--cpu-time', action='store_true', help='for one thread on a busy machine')
    parser.add_argument('--json', metavar='FILE')
    args = parser.parse_args()
    warnings.filterwarnings('ignore', module='mmseg|mmengine')
    args.device = choose_device(args.device)
    args.amp = args.device.type == 'cuda' if args.amp is None else args.amp

    setting = dict(device=str(args.device), amp=args.amp, threads=torch.get_num_threads())
    setting.update(compile=args.compile, cpu_time=args.cpu_time)
    result = dict(format_version=FORMAT_VERSION, torch=torch.__version__, **setting, rows=[])
    for name in args.models:
        with tempfile.TemporaryDirectory() as folder:
            for row in measure_steps(name, Path(folder), args):
                result['rows'].append(row)
                print(*(f'{key}={value}' for key, value in row.items()), flush=True)
    if args.whole_run and not (TASKS / 'models').is_dir():
        print(f'The whole run on dusk is left out: there are no shared tasks in {TASKS}.')
    elif args.whole_run:
        with tempfile.TemporaryDirectory() as folder:
            result['whole_run'] = measure_whole_runs(Path(folder), args)
        print('whole run on dusk:', result['whole_run'])
    if args.json:
        write_text(args.json, json.dumps(result, indent=1) + '\n')


if __name__ == '__main__':
    with reporting_mistakes():
        main()
