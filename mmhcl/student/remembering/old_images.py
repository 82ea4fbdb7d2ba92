"""The user's own images of an old site. Some are held out, to see how far the result moved."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from mmengine import Config

from mmhcl.errors import InputError, building
from mmhcl.evaluation.scores import class_areas, confusion_matrix, iou
from mmhcl.seg.configs.reading import image_pipeline
from mmhcl.seg.data.datasets import TargetImages
from mmhcl.seg.models.dense import DenseModel
from mmhcl.student.changes import changed_share, predict_classes
from mmhcl.teaching.evidence.screening import is_blank
from mmhcl.views import RandomCropView, TargetSample

HELD_OUT = 0.2  # of the images
MAX_HELD_OUT = 48  # images, and windows of them that are compared
SAME_PICTURE = 0.04  # of a thumbnail's spread of levels: saving again changes none by more


def open_old_images(cfg: Config, settings: dict, target: TargetImages) -> TargetImages:
    """Read them as the run reads its ``target``, and stop if they can't serve."""
    run = cfg.train_dataloader.dataset
    inherited = dict(
        pipeline=run['pipeline'] if 'pipeline' in run else image_pipeline(cfg),
        nodata=run.get('nodata'),
        tiles=run.get('tiles'),
        legacy=run.get('legacy', False),
        cache_dir=run.get('cache_dir'),
        window_size=target.window_size,
    )
    with building('the old images'):
        old = TargetImages(**{**inherited, **settings})
    where = f'The old images in {settings["images"]}'
    if len(old.files) < 2:
        raise InputError(f'{where} are too few. Some are held out, so give two, or a few dozen.')
    kinds = [f'{one.channels} bands of {one[0]["inputs"].dtype}' for one in (old, target)]
    if kinds[0] != kinds[1]:
        raise InputError(f'{where} have {kinds[0]}, but the new ones have {kinds[1]}.')
    if both := _same_file(old, target) or _same_picture(old, target):
        raise InputError(
            f'{where} include {both[0]}, which is also to be adapted to, as {both[1]}.'
        )
    return old


def _same_file(old: TargetImages, new: TargetImages) -> tuple[str, str] | None:
    names = dict(zip(new.digests, (file.name for file in new.files), strict=True))
    pairs = zip(old.files, old.digests, strict=True)
    return next(((file.name, names[digest]) for file, digest in pairs if digest in names), None)


def _same_picture(old: TargetImages, new: TargetImages) -> tuple[str, str] | None:
    """One that was resized or saved in another format, if a sample of each set shows it."""
    old_ones, new_ones = _thumbnails(old), _thumbnails(new)
    for name, levels in old_ones.items():
        for other, others in new_ones.items():
            if (levels - others).abs().max() < SAME_PICTURE * (levels.max() - levels.min()):
                return name, other
    return None


def _thumbnails(dataset: TargetImages) -> dict[str, torch.Tensor]:
    sample = TargetSample(dataset, RandomCropView((1, 1)), 2, 0, torch.device('cpu'))
    return {
        dataset.name(window.index): F.adaptive_avg_pool2d(window.image.float(), 8)
        for window in sample.windows()
        if not is_blank(window)
    }


def split(sample: TargetSample) -> tuple[TargetSample, TargetSample]:
    """One sample to train on, and one of the last images: neighbouring files are alike."""
    dataset = sample.dataset
    count = min(math.ceil(HELD_OUT * len(dataset.files)), MAX_HELD_OUT)
    numbers = range(len(dataset.files) - count, len(dataset.files))
    held_out = {index for number in numbers for index in dataset.windows_of(number)}
    return sample.among(set(range(len(dataset))) - held_out), sample.among(held_out)


def compare(source: DenseModel, result: DenseModel, sample: TargetSample, classes: int) -> dict:
    """The percentage of pixels that changed class, and the mIoU between the two models."""
    indices, areas = sample.indices[:MAX_HELD_OUT], np.zeros((3, classes))
    for window in sample.windows(indices):
        before, after = (predict_classes(model, window) for model in (source, result))
        areas += class_areas(confusion_matrix(before, after, classes))
    return dict(
        images=len({sample.dataset.name(index) for index in indices}),
        changed=changed_share(areas),
        agreement=float(np.mean(iou(areas[:, areas[1] > 0]))),
    )
