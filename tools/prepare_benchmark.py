"""Make a downloaded dataset ready for the configs in configs/benchmarks.

cityscapes, gta5, synthia: write a *_labelTrainIds.png beside each label that lacks one.
acdc, foggy: list the training images, whose folders hold other images too.
"""

import argparse
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from mmhcl.errors import InputError
from mmhcl.io.atomic import atomic_path, write_text
from mmhcl.io.progress import track
from mmhcl.seg.benchmarks.datasets import ACDC_CONDITIONS
from mmhcl.seg.benchmarks.labels import read_cityscapes_ids, read_synthia_ids

Reader = Callable[[Path], np.ndarray]

# Dataset: (its labels, how to read one).
LABELS: dict[str, tuple[str, Reader]] = dict(
    cityscapes=('gtFine/*/*/[!.]*_gtFine_labelIds.png', read_cityscapes_ids),
    gta5=('labels/[0-9]*[0-9].png', read_cityscapes_ids),
    synthia=('GT/LABELS/[0-9]*[0-9].png', read_synthia_ids),
)
# Dataset: (the list to write, the images in it).
LISTS = dict(
    acdc=(
        'train_images.txt',
        [f'rgb_anon/{condition}/train/*/[!.]*_rgb_anon.png' for condition in ACDC_CONDITIONS],
    ),
    foggy=('foggy_train_images.txt', ['leftImg8bit_foggy/train/*/[!.]*_beta_0.02.png']),
)


def find(root: Path, pattern: str) -> list[Path]:
    paths = sorted(root.glob(pattern))
    if not paths:
        raise InputError(f'{root} has no {pattern}. docs/benchmarks.md gives the layout.')
    return paths


def convert_label(path: Path, read: Reader) -> None:
    target = path.with_name(f'{path.stem.removesuffix("_labelIds")}_labelTrainIds.png')
    if not target.exists():
        label = Image.fromarray(read(path))
        with atomic_path(target) as scratch:
            label.save(scratch)


def convert_labels(root: Path, pattern: str, read: Reader, workers: int) -> None:
    paths = find(root, pattern)
    pool = ThreadPoolExecutor(workers)
    try:
        jobs = [pool.submit(convert_label, path, read) for path in paths]
        for job in track(jobs, 'Converting labels'):
            job.result()
    finally:
        pool.shutdown(cancel_futures=True)
    print(f'{len(paths)} labels are ready in {root}.')


def list_images(root: Path, name: str, patterns: Sequence[str]) -> None:
    paths = [path for pattern in patterns for path in find(root, pattern)]
    write_text(root / name, ''.join(f'{path.relative_to(root).as_posix()}\n' for path in paths))
    print(f'{root / name} lists {len(paths)} images.')


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument('dataset', choices=[*LABELS, *LISTS])
    parser.add_argument('root', type=Path, help='the folder that the download was unpacked into')
    parser.add_argument('--workers', type=int, default=4, help='labels to convert at once')
    args = parser.parse_args(arguments)
    try:
        if args.dataset in LABELS:
            convert_labels(args.root, *LABELS[args.dataset], max(args.workers, 1))
        else:
            list_images(args.root, *LISTS[args.dataset])
    except (InputError, OSError) as error:
        raise SystemExit(f'error: {error}') from error


if __name__ == '__main__':
    main()
