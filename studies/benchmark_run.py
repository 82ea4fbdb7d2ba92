"""A whole run of the default on generated PNGs: its peak memory against the plan, and busy time."""

import argparse
import itertools
import json
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import mmseg
import numpy as np
import torch
from mmengine import Config

import mmhcl
from mmhcl.apis.configuring import crop_size
from mmhcl.apis.memory import Estimate
from mmhcl.benchmark.peaks import GpuPeak
from mmhcl.cli import reporting_mistakes
from mmhcl.engine.launch import choose_device
from mmhcl.engine.loop import build_dataset
from mmhcl.io.atomic import write_text
from mmhcl.io.config_text import config_text
from mmhcl.limits import Limits
from mmhcl.norms import estimate_statistics
from mmhcl.seg.configs.reading import load_config
from mmhcl.seg.models.dense import DenseModel
from mmhcl.seg.models.segmentors import build_segmentor

FORMAT_VERSION = 1
ZOO = Path(mmseg.__file__).parent / '.mim/configs'
MODELS = {
    'resnet18': Path(__file__).resolve().parents[1] / 'configs/_base_/models/camvid_day.py',
    'segformer-b0': ZOO / 'segformer/segformer_mit-b0_8xb1-160k_cityscapes-1024x1024.py',
    'segformer-b5': ZOO / 'segformer/segformer_mit-b5_8xb1-160k_cityscapes-1024x1024.py',
    'deeplabv3plus-r18': ZOO / 'deeplabv3plus/deeplabv3plus_r18-d8_4xb2-80k_cityscapes-512x1024.py',
    'deeplabv3plus-r101': ZOO
    / 'deeplabv3plus/deeplabv3plus_r101-d8_4xb2-40k_cityscapes-512x1024.py',
}
# Random weights earn no teacher and have no scale of their own, so both are imposed.
IMPOSED = {'custom_hooks.TeacherHook.min_support': None, 'custom_hooks.TeacherHook.scale': 1.0}
SHORT = {  # every phase still runs on batches of the same size, but on fewer
    'custom_hooks.TeacherHook.teachers': [dict(restore='norms', norm_amount=1.0, steps=2)],
    'custom_hooks.TeacherHook.num_batches': 1,
    'custom_hooks.GuardHook.num_batches': 1,
    'default_hooks.report.num_windows': 1,
}


def write_task(folder: Path, args: argparse.Namespace) -> tuple[Path, Path, Path]:
    """A config, random weights with sound norm statistics, and PNGs as slow to decode as photos."""
    model, rng = load_config(MODELS[args.model]).model, np.random.default_rng(0)
    if args.crop:
        model.data_preprocessor.size = tuple(args.crop)
        if model.test_cfg.mode == 'slide':
            model.test_cfg.update(crop_size=tuple(args.crop), stride=tuple(args.crop))
    write_text(folder / 'model.py', config_text(dict(default_scope='mmseg', model=model.to_dict())))

    (folder / 'images').mkdir()
    for index in range(args.images):
        scene = cv2.resize(rng.integers(0, 240, (8, 16, 3), np.uint8), args.size[::-1])
        scene += rng.integers(0, 8, scene.shape, np.uint8)
        cv2.imwrite(str(folder / f'images/{index}.png'), scene)

    torch.manual_seed(0)
    dense = DenseModel(build_segmentor(model))
    images = torch.nn.functional.interpolate(255 * torch.rand(4, 3, 4, 4), 64, mode='bilinear')
    estimate_statistics(dense, [(images, images[:, 0] >= 0)])
    torch.save(dense.segmentor.state_dict(), folder / 'model.pth')
    return folder / 'model.py', folder / 'model.pth', folder / 'images'


@contextmanager
def watching_gpu(device: torch.device, result: dict) -> Iterator[None]:
    """Busy is the driver's figure: the share of time in which any kernel ran."""
    torch.cuda.init()
    torch.cuda.reset_peak_memory_stats(device)
    query = ['--query-gpu=utilization.gpu', '--format=csv,noheader,nounits', '--loop-ms=200']
    uuid = getattr(torch.cuda.get_device_properties(device), 'uuid', None)  # from torch 2.5 on
    card = f'GPU-{uuid}' if uuid else device.index or 0
    with subprocess.Popen(['nvidia-smi', f'--id={card}', *query], stdout=subprocess.PIPE) as smi:
        try:
            with GpuPeak(device) as peak:
                yield
        finally:
            smi.terminate()
        readings = [int(word) for word in smi.communicate()[0].split() if word.isdigit()]
    result['busy_share'] = round(statistics.mean(readings) / 100, 3) if readings else None
    result['peak_megabytes'] = round(peak.bytes / 1e6)


@contextmanager
def watching_cpu(_: torch.device, result: dict) -> Iterator[None]:
    """The peak is of all that torch's allocator hands out, work space included."""
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        torch.autograd._enable_record_function(False)  # a run has millions of operators
        yield
        torch.autograd._enable_record_function(True)
    events = [event for event in profile.kineto_results.events() if event.name() == '[memory]']
    events.sort(key=lambda event: (getattr(event, 'start_ns', None) or event.start_us)())
    peak = max(itertools.accumulate(event.nbytes() for event in events))
    result.update(busy_share=None, peak_megabytes=round(peak / 1e6))


def measure(folder: Path, args: argparse.Namespace) -> dict:
    task, device = write_task(folder, args), choose_device(args.device)
    options = {**IMPOSED, **(SHORT if args.short else {}), 'log_level': 'WARNING'}
    settings = dict(iters=args.iters, device=str(device), max_memory=args.max_memory)
    result = dict(model=args.model, size=args.size, images=args.images, short=args.short)
    with (watching_gpu if device.type == 'cuda' else watching_cpu)(device, result):
        started = time.perf_counter()
        mmhcl.adapt(*task, folder / 'out', prior=args.prior, cfg_options=options, **settings)
        result['seconds'] = round(time.perf_counter() - started, 1)

    cfg = Config.fromfile(folder / 'out/config.py')
    memory = cfg.train_cfg.get('memory', [])
    estimate = Estimate(cfg, build_dataset(cfg, crop_size(cfg)), device)
    planned = round(estimate(Limits.at(memory, args.iters)) / 1e6)
    report = json.loads((folder / 'out/report.json').read_text(encoding='utf-8'))
    return dict(
        format_version=FORMAT_VERSION,
        **result,
        **settings,
        planned_megabytes=planned,
        crop=crop_size(cfg),
        batch=cfg.train_dataloader.batch_size,
        limits=memory,
        prior=report['prior'],
        notes=report['reasons'],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('model', choices=MODELS)
    parser.add_argument('--device', help='default: a GPU if there is one')
    parser.add_argument('--size', type=int, nargs=2, default=[1024, 2048], metavar=('H', 'W'))
    parser.add_argument('--crop', type=int, nargs=2, metavar=('H', 'W'), help="default: the zoo's")
    parser.add_argument('--images', type=int, default=16)
    parser.add_argument('--iters', type=int, default=60)
    parser.add_argument('--short', action='store_true', help='prepare on as few crops as can be')
    parser.add_argument('--prior', help='as for mmhcl adapt')
    parser.add_argument('--max-memory', type=float, metavar='GIB')
    parser.add_argument('--json', metavar='FILE')
    args = parser.parse_args()
    warnings.filterwarnings('ignore', module='mmseg|mmengine')
    with tempfile.TemporaryDirectory() as folder:
        result = measure(Path(folder), args)
    print(*(f'{key}={value}' for key, value in result.items()))
    if args.json:
        write_text(args.json, json.dumps(result, indent=1) + '\n')


if __name__ == '__main__':
    with reporting_mistakes():
        main()
