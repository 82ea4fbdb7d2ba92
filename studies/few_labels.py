"""Tasks with a few labels, and the stock fine-tunes that mmhcl is compared with on them."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from mmengine import Config
from mmengine.runner import Runner

from mmhcl.images.finding import find_images
from mmhcl.io.checkpoint import load_strictly

FINE_TUNE_ITERS = 100
T = TypeVar('T')


def evenly_spaced(items: Sequence[T], count: int) -> list[T]:
    """The middle items of ``count`` equal parts."""
    return [items[(2 * part + 1) * len(items) // (2 * count)] for part in range(count)]


def split_task(paths: Mapping[str, str], count: int, out: Path) -> None:
    """Label ``count`` images of the test split's first half, and score on its second half.

    ``out`` gets ``images``, which are the task's and the labelled ones, and the folders
    ``labelled``, ``pool`` (the first half) and ``test``, each with ``images`` and ``labels``.
    """
    files = sorted(file.path for file in find_images(paths['test_images']))
    pool, test = files[: len(files) // 2], files[len(files) // 2 :]
    labelled = evenly_spaced(pool, count)
    for name, part in dict(labelled=labelled, pool=pool, test=test).items():
        _copy(part, out / name / 'images')
        _copy(
            [Path(paths['test_labels'], f'{one.stem}.png') for one in part], out / name / 'labels'
        )
    _copy([file.path for file in find_images(paths['images'])], out / 'images')
    _copy(labelled, out / 'images')


def fine_tune(paths: Mapping[str, str], data: Path, out: Path, head_only: bool) -> Path:
    """Train with stock mmseg, under the source's own pipeline, batch and optimiser.

    All weights move at a tenth of the source's rate. The head alone moves at the full rate, on a
    backbone whose norm statistics stay too.
    """
    cfg = Config.fromfile(paths['config'])
    suffix = next((data / 'images').iterdir()).suffix
    cfg.train_dataloader.dataset.update(data_root=str(data), img_suffix=suffix)
    cfg.optim_wrapper.optimizer.lr /= 1 if head_only else 10
    cfg.update(
        work_dir=str(out),
        train_cfg=dict(type='IterBasedTrainLoop', max_iters=FINE_TUNE_ITERS),
        param_scheduler=[dict(type='PolyLR', by_epoch=False)],
        default_hooks=dict(checkpoint=dict(type='CheckpointHook', by_epoch=False, interval=-1)),
        randomness=dict(seed=0),
        **dict.fromkeys(('val_dataloader', 'val_evaluator', 'val_cfg')),
    )
    runner = Runner.from_cfg(cfg)
    model = runner.model
    model.init_weights = lambda: load_strictly(model, paths['checkpoint'])
    if head_only:
        model.backbone.requires_grad_(False).eval()
        model.backbone.train = lambda mode=True: model.backbone
    runner.train()
    return out / f'iter_{FINE_TUNE_ITERS}.pth'


def _copy(files: Sequence[Path], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copyfile(file, folder / file.name)
