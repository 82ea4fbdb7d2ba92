"""Rebuild the small tasks from their public downloads, and train their source models.

docs/tasks.md says what to download. Splits and models that exist already are kept.
"""

import argparse
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from mmengine import Config, DictAction
from mmengine.runner import Runner
from PIL import Image

from mmhcl.errors import InputError
from mmhcl.io.atomic import atomic_path
from mmhcl.io.checkpoint import read_checkpoint
from mmhcl.io.paths import user_path
from mmhcl.seg.configs.reading import load_config
from mmhcl.seg.models.segmentors import build_segmentor

ROOT = Path(__file__).resolve().parents[1]
LISTS = ROOT / 'tools' / 'task_lists'
MODELS = ('camvid_day', 'hrf')
Size = tuple[int, int]  # width, height


@dataclass(frozen=True)
class Dataset:
    """How a download becomes splits. In a path, the groups of a pattern spell a file's name."""

    image_pattern: str
    label_pattern: str
    size: Size
    num_classes: int
    jpeg_quality_of_split: dict[str, int]


DATASETS = dict(
    camvid=Dataset(
        r'(?:train|val|test)/(\w+)\.png',
        r'(?:train|val|test)annot/(\w+)\.png',
        size=(240, 180),
        num_classes=11,
        jpeg_quality_of_split={
            'camvid/day/train': 88,
            'camvid/day/test': 88,
            'camvid/dusk/adapt': 95,
            'camvid/dusk/test': 95,
        },
    ),
    idd=Dataset(
        r'leftImg8bit/\w+/(\d+)/(\d+)_image\.jpg',
        r'gtFine/\w+/(\d+)/(\d+)_label\.png',
        size=(256, 180),
        num_classes=7,
        jpeg_quality_of_split={'idd/adapt': 88, 'idd/test': 88},
    ),
    hrf=Dataset(
        r'(\d\d_[a-z]+)\.jpg',
        r'(\d\d_[a-z]+)\.tif',
        size=(576, 384),
        num_classes=2,
        jpeg_quality_of_split={'fundus/hrf/train': 92, 'fundus/hrf/test': 92},
    ),
    chase=Dataset(
        r'(Image_\d\d[LR])\.jpg',
        r'(Image_\d\d[LR])_1stHO\.png',
        size=(400, 384),
        num_classes=2,
        jpeg_quality_of_split={'fundus/chase/adapt': 95, 'fundus/chase/test': 95},
    ),
)


def locate(names: Sequence[str], download: Path, pattern: str) -> dict[str, Path]:
    """Find the one file of each name, at any depth."""
    found: dict[str, list[Path]] = {name: [] for name in names}
    for path in sorted(download.resolve().rglob('*')):
        if match := re.search(f'/{pattern}$', path.as_posix(), re.IGNORECASE):
            found.get('_'.join(match.groups()), []).append(path)
    for name, paths in found.items():
        if not paths:
            raise InputError(
                f'{download} has no file like {pattern} for {name}. docs/tasks.md gives the layout.'
            )
        if len(paths) > 1:
            raise InputError(f'{name} could be {paths[0]} or {paths[1]}. Keep one of them.')
    return {name: paths[0] for name, paths in found.items()}


def small_label(path: Path, dataset: Dataset) -> Image.Image:
    with Image.open(path) as label:
        if dataset.num_classes == 2:  # white vessels; a pixel is one if half of it is
            share = np.asarray(label.convert('L').resize(dataset.size, Image.Resampling.BOX))
            return Image.fromarray((share >= 128).astype(np.uint8))
        classes = np.array(label.resize(dataset.size, Image.Resampling.NEAREST))
    # Void is the index after the last class in CamVid, and 255 in IDD.
    if classes.ndim != 2 or ((classes > dataset.num_classes) & (classes != 255)).any():
        raise InputError(f'{path} does not hold the indices of {dataset.num_classes} classes.')
    return Image.fromarray(np.where(classes < dataset.num_classes, classes, 255).astype(np.uint8))


def build_split(dataset: Dataset, download: Path, split: str, folder: Path) -> None:
    names = (LISTS / f'{split.replace("/", "_")}.txt').read_text().split()
    images = locate(names, download, dataset.image_pattern)
    labels = {} if split.endswith('adapt') else locate(names, download, dataset.label_pattern)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix='.partial-', dir=folder.parent) as scratch:
        partial = Path(scratch, folder.name)
        (partial / 'images').mkdir(parents=True)
        for name, path in images.items():
            with Image.open(path) as image:
                small = image.convert('RGB').resize(dataset.size, Image.Resampling.BOX)
            quality = dataset.jpeg_quality_of_split[split]
            small.save(partial / 'images' / f'{name}.jpg', quality=quality, subsampling='4:4:4')
        for name, path in labels.items():
            (partial / 'labels').mkdir(exist_ok=True)
            small_label(path, dataset).save(partial / 'labels' / f'{name}.png')
        partial.rename(folder)
    print(f'Wrote {len(names)} images to {folder}.')


def start_from_imagenet(cfg: Config, weights: Path | None) -> None:
    """Point the backbone at a copy of the tensors it needs, which must all be there."""
    if weights is None:
        raise InputError("camvid_day starts from timm's resnet18.a1_in1k: give --imagenet FILE.")
    state_dict = read_checkpoint(weights).state_dict
    needed = {}
    for key, value in build_segmentor(cfg.model).get_submodule('backbone').state_dict().items():
        if key in state_dict and state_dict[key].shape == value.shape:
            needed[key] = state_dict[key]
        elif not key.endswith('num_batches_tracked'):
            raise InputError(f'{weights} has no {key} of shape {tuple(value.shape)}.')
    copy = Path(cfg.work_dir, 'imagenet.pth')
    with atomic_path(copy) as scratch:
        torch.save(needed, scratch)
    cfg.model.backbone.init_cfg = dict(type='Pretrained', checkpoint=str(copy))


def train_source(name: str, out: Path, imagenet: Path | None, cfg_options: dict | None) -> None:
    config = ROOT / 'configs' / '_base_' / 'models' / f'{name}.py'
    cfg = load_config(config, cfg_options)
    if not Path(cfg.train_dataloader.dataset.data_root).is_dir():
        raise InputError(f'{name} trains on {cfg.train_dataloader.dataset.data_root}: build it.')
    cfg.update(
        work_dir=str(out / 'work_dirs' / name),
        randomness=dict(seed=0),
        default_hooks=dict(checkpoint=None),
        log_processor=dict(by_epoch=False),
    )
    if name == 'camvid_day':
        start_from_imagenet(cfg, imagenet)
    model = Runner.from_cfg(cfg).train()
    meta = dict(format_version=1, dataset_meta=cfg.metainfo.to_dict())
    with atomic_path(out / 'models' / f'{name}.py') as scratch:
        shutil.copyfile(config, scratch)
    with atomic_path(out / 'models' / f'{name}.pth') as scratch:
        torch.save(dict(state_dict=dict(model.cpu().state_dict()), meta=meta), scratch)


def is_kept(path: Path) -> bool:
    if path.exists():
        print(f'Kept {path}, which exists already.')
    return path.exists()


def prepare(args: argparse.Namespace) -> None:
    for name, dataset in DATASETS.items():
        if download := getattr(args, name):
            for split in dataset.jpeg_quality_of_split:
                if not is_kept(folder := args.out / 'data' / split):
                    build_split(dataset, download, split, folder)
    os.environ['MMHCL_TASKS'] = args.out.resolve().as_posix()  # where the configs find data
    for name in args.train:
        if not is_kept(args.out / 'models' / f'{name}.pth'):
            train_source(name, args.out, args.imagenet, args.cfg_options)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('out', type=user_path, help='gets data/ and models/; set MMHCL_TASKS to it')
    for name in DATASETS:
        parser.add_argument(
            f'--{name}', type=user_path, metavar='DIR', help='the unpacked download'
        )
    parser.add_argument('--train', nargs='+', choices=MODELS, default=[], help='models to train')
    parser.add_argument('--imagenet', type=user_path, metavar='FILE', help='weights of ResNet-18')
    parser.add_argument('--cfg-options', nargs='+', action=DictAction, metavar='K=V')
    args = parser.parse_args(arguments)
    if not args.train and not any(getattr(args, name) for name in DATASETS):
        parser.error('give a download or --train')
    try:
        prepare(args)
    except (InputError, OSError) as error:
        raise SystemExit(f'error: {error}') from error


if __name__ == '__main__':
    main()
