"""Run a standard benchmark, from its downloads to its table. Run it again to go on.

Put each dataset's zip files in its folder under data/, or under $MMHCL_DATA.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import torch
import yaml
from mmengine import Config, DictAction

from mmhcl.apis.configuring import load_recipe
from mmhcl.apis.options import split_options
from mmhcl.benchmark.leaderboard import SOURCE, Leaderboard
from mmhcl.benchmark.runs import read_results, run_all
from mmhcl.benchmark.suite import read_suite
from mmhcl.cli import reporting_mistakes
from mmhcl.errors import InputError
from mmhcl.io.atomic import write_text
from mmhcl.io.paths import user_path
from mmhcl.seg.benchmarks.labels import SYNTHIA_13, SYNTHIA_16
from mmhcl.seg.benchmarks.preparation import LABELS, prepare, unpack
from mmhcl.seg.configs.overrides import check_options
from mmhcl.seg.configs.reading import load_config
from mmhcl.seg.configs.steps import type_name

TOOLS = Path(__file__).resolve().parent
CONFIGS = TOOLS.parent / 'configs' / 'benchmarks'
ZOO_CHECKPOINT = Path('pretrain/segformer_b5_cityscapes.pth')
ZOO_HASH = '87a052ec'  # the start of its SHA-256
ZOO_URL = (
    'https://download.openmmlab.com/mmsegmentation/v0.5/segformer/'
    'segformer_mit-b5_8x1_1024x1024_160k_cityscapes/'
    f'segformer_mit-b5_8x1_1024x1024_160k_cityscapes_20211206_072934-{ZOO_HASH}.pth'
)


class Target(NamedTuple):
    """A target dataset's folder, and the paths in it that a suite needs."""

    folder: str
    images: str
    test_images: str
    test_labels: str


TARGETS = dict(
    cityscapes=Target('cityscapes', 'leftImg8bit/train', 'leftImg8bit/val', 'gtFine/val'),
    foggy=Target('cityscapes', 'foggy_train_images.txt', 'foggy_val_images.txt', 'gtFine/val'),
    acdc=Target('acdc', 'train_images.txt', 'val_images.txt', 'gt'),
    dark_zurich=Target('dark_zurich', 'rgb_anon/train/night', 'rgb_anon/val/night', 'gt/val/night'),
)
FOGGY = 'leftImg8bit_foggy/{}/*/*_beta_0.02.png'
# What each dataset's downloads hold, of what a benchmark reads.
DOWNLOADS = dict(
    cityscapes=['leftImg8bit/train/*/*', 'leftImg8bit/val/*/*', 'gtFine/val/*/*_labelIds.png'],
    foggy=[FOGGY.format('train'), FOGGY.format('val'), 'gtFine/val/*/*'],
    acdc=['rgb_anon/*/train/*/*', 'rgb_anon/*/val/*/*', 'gt/*/val/*/*'],
    dark_zurich=['rgb_anon/train/night/*/*', 'rgb_anon/val/night/*/*', 'gt/val/night/*/*'],
    gta5=['images/*.png', LABELS['gta5'][0]],
    synthia=['RGB/*.png', LABELS['synthia'][0]],
)


def parse_args(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add('benchmark', choices=sorted(path.name for path in CONFIGS.glob('*_to_*')))
    add('--model', choices=['segformer', 'deeplabv2'], default='segformer')
    add('--checkpoint', type=user_path, help='the source model (default: downloaded, or trained)')
    add('--methods', nargs='+', default=['hcl', 'default'], help='default: hcl default')
    add('--seeds', nargs='+', type=int, default=[0], help='default: 0')
    add('--iters', type=int, help="length of each run (default: the method's own)")
    add('--cfg-options', nargs='+', action=DictAction, metavar='K=V', help='as for mmhcl adapt')
    add('--work-dir', type=user_path, help='default: work_dirs/benchmark/BENCHMARK_MODEL')
    return parser.parse_args(arguments)


def check_downloads(datasets: Sequence[str], data: Path, files: Sequence[str] = ()) -> None:
    """Name all that is missing, before any label is converted. ``files`` are other downloads."""
    roots = {name: data / (TARGETS[name].folder if name in TARGETS else name) for name in datasets}
    missing = [file for file in files if not os.path.isfile(file)]
    # Unpacking takes long, so it is spared once anything is known to be missing.
    for name, root in sorted(roots.items(), key=lambda item: any(item[1].glob('*.zip'))):
        if not (missing and any(root.glob('*.zip'))):
            unpack(root)
            missing += [str(root / one) for one in DOWNLOADS[name] if not any(root.glob(one))]
    if missing:
        raise InputError(f'Missing: {", ".join(missing)}. docs/benchmarks.md lists the downloads.')


def trained_checkpoint(cfg: Config) -> Path:
    return Path(cfg.work_dir, f'iter_{cfg.train_cfg.max_iters}.pth')


def first_weights(cfg: Config) -> list[str]:
    """The file that the source's training starts from, unless it downloads that itself."""
    path = (cfg.model.backbone.get('init_cfg') or {}).get('checkpoint')
    return [path] if path and '://' not in path else []


def options_by_method(methods: Sequence[str], options: dict) -> dict[str, dict]:
    """An option for a hook goes to the methods that have that hook."""
    shared = {}
    for method in methods:  # a misspelt name shouldn't wait for the source's training
        hooks = load_recipe(method)['custom_hooks']
        names = {*map(type_name, hooks), *map(str, range(len(hooks)))}
        shared[method] = {
            key: value
            for key, value in options.items()
            if not key.startswith('custom_hooks.') or key.split('.')[1] in names
        }
    for key in options:
        if not any(key in own for own in shared.values()):
            raise InputError(f'{key} names no hook of {" or ".join(methods)}.')
    return shared


def prepare_target(name: str, data: Path) -> dict[str, str]:
    paths = TARGETS[name]._asdict()
    root = data / paths.pop('folder')
    prepare(name, root)
    return {key: str(root / path) for key, path in paths.items()}


def obtain_source(dataset: str, config: Path, data: Path) -> Path:
    """The checkpoint of mmseg's zoo for Cityscapes, and otherwise one that is trained here."""
    if dataset == 'cityscapes':
        if not ZOO_CHECKPOINT.exists():
            ZOO_CHECKPOINT.parent.mkdir(exist_ok=True)
            print(f'Downloading {ZOO_URL} to {ZOO_CHECKPOINT}.')
            torch.hub.download_url_to_file(ZOO_URL, str(ZOO_CHECKPOINT), ZOO_HASH)
        return ZOO_CHECKPOINT
    checkpoint = trained_checkpoint(load_config(config))
    if not checkpoint.exists():
        prepare(dataset, data / dataset)
        # In a process of its own, which gives the GPU's memory back.
        command = [sys.executable, TOOLS / 'train.py', config, '--resume', '--cfg-options']
        command.append('default_hooks.plain.type=WeightsOnlyCheckpointHook')
        if subprocess.run(command).returncode:
            raise InputError(f'Training the source model with {config} failed.')
    return checkpoint


def over_subset(result: dict, classes: Sequence[str]) -> dict:
    """A result as a task of its own, which is scored on these classes alone."""
    result = dict(result, task=f'{len(classes)} classes')
    if 'IoU' in result:
        result['IoU'] = {name: result['IoU'][name] or 0 for name in classes}
        result['mIoU'] = round(mean(result['IoU'].values()), 2)
    return result


def main(arguments: Sequence[str] | None = None) -> None:
    args = parse_args(arguments)
    source, target = args.benchmark.split('_to_')
    config = CONFIGS / args.benchmark / f'source_{args.model}.py'
    if not config.is_file():
        raise InputError(f'{args.benchmark} has no config for {args.model}.')
    if args.checkpoint and not args.checkpoint.is_file():
        raise InputError(f'The checkpoint {args.checkpoint} does not exist.')
    options = options_by_method(args.methods, args.cfg_options or {})
    source_options, run_options = split_options(args.cfg_options or {})
    cfg = load_config(config, source_options)
    check_options(cfg, run_options)

    data, checkpoint = Path(os.environ.get('MMHCL_DATA', 'data')), args.checkpoint
    if checkpoint or source == 'cityscapes' or trained_checkpoint(cfg).exists():
        check_downloads([target], data)
        checkpoint = checkpoint or obtain_source(source, config, data)
    else:
        check_downloads([target, source], data, first_weights(cfg))
    task = prepare_target(target, data)  # the source's training validates on it
    checkpoint = checkpoint or obtain_source(source, config, data)

    name = f'{args.benchmark}_{args.model}'
    work_dir = args.work_dir or Path('work_dirs/benchmark', name)
    settings = dict(seeds=args.seeds) | ({} if args.iters is None else dict(iters=args.iters))
    methods = {
        Path(method).stem: dict(settings, method=method, cfg_options=options[method])
        for method in args.methods
    }
    suite = dict(
        tasks={target: dict(config=str(config), checkpoint=str(checkpoint), **task)},
        methods={SOURCE: dict(cfg_options=source_options), **methods},
    )
    write_text(work_dir / 'suite.yaml', yaml.safe_dump(suite, sort_keys=False))
    runs = read_suite(work_dir / 'suite.yaml')
    run_all(runs, work_dir)

    results = read_results(runs, work_dir)
    failures = sum(result['status'] == 'failed' for result in results)
    if source == 'synthia':
        results = [over_subset(one, names) for names in (SYNTHIA_16, SYNTHIA_13) for one in results]
    Leaderboard(results).write(work_dir / name)
    print(f'Wrote {work_dir / name}.md, .json and .png')
    if failures:
        sys.exit(f'{failures} runs failed.')


if __name__ == '__main__':
    with reporting_mistakes():
        main()
