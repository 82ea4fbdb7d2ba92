"""One shift's record: the evidence, and each option's true score as a teacher."""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from mmengine import DefaultScope
from mmengine.registry import HOOKS, MODELS
from mmengine.runner import set_random_seed

from mmhcl.apis.configuring import configure_run, crop_size, load_recipe
from mmhcl.apis.source import Source
from mmhcl.apis.teaching_options import pin_prior, teacher_settings
from mmhcl.benchmark.provenance import own_code
from mmhcl.engine.loop import build_dataset
from mmhcl.evaluation.scores import class_areas, confusion_matrix, mean_iou_present
from mmhcl.io.checkpoint import file_sha256
from mmhcl.labels.label_maps import read_label_map
from mmhcl.labels.label_space import NO_CLASS, LabelSpace
from mmhcl.seg.models.dense import DenseModel
from mmhcl.teaching import Teaching
from mmhcl.teaching.candidates.teacher import SiteTeacher
from mmhcl.teaching.pipeline import Trial
from mmhcl.teaching.profile import read_profile
from mmhcl.views import TargetSample, Window
from studies.few_labels import evenly_spaced

from .shifts import SCORED_IMAGES

FORMAT_VERSION = 2


def code_name() -> str:
    """A hash of the package, and of the files that make a record."""
    files = ('edits', 'recording', 'shifts', 'sites', 'sources')
    own = b''.join(Path(__file__).with_stem(name).read_bytes() for name in files)
    return hashlib.sha256(own_code().encode() + own).hexdigest()[:12]


def record(task: Mapping[str, str], profile: Path) -> dict:
    """Labels are read only once the evidence is in. A task without any gets no scores."""
    started = time.process_time()
    with DefaultScope.overwrite_default_scope('mmseg'):
        teaching, source, trial = examine(task, profile)
        scores = score_options(task, teaching, source, trial) if 'test_labels' in task else {}
    return dict(
        format_version=FORMAT_VERSION,
        checkpoint=file_sha256(task['checkpoint'])[:12],
        seconds=round(time.process_time() - started),
        own_candidates=_own_candidates(trial),
        scores=scores,
        evidence=asdict(trial.evidence),
    )


def examine(task: Mapping[str, str], profile: Path) -> tuple[Teaching, DenseModel, Trial]:
    """What ``mmhcl check --profile`` measures, at seed 0."""
    source = Source.open(task['config'], task['checkpoint'], {})
    dataset = dict(images=task['images'], copies=False)
    cfg = configure_run(source, dataset, load_recipe('default'), None, 0)
    targets = build_dataset(cfg, crop_size(cfg))
    pin_prior(cfg)
    set_random_seed(0)
    model = MODELS.build(cfg.model)
    model.init_weights()
    teaching = replace(HOOKS.build(teacher_settings(cfg)).teaching, profile=read_profile(profile))
    batch_size = cfg.train_dataloader.batch_size
    sample = TargetSample(targets, model.view, batch_size, 0, torch.device('cpu'))
    model.eval().dense.probe(next(sample.batches(1, size=1)).images)
    return teaching, model.dense, teaching.examine(model.dense, sample, targets.metainfo['classes'])


def score_options(
    task: Mapping[str, str], teaching: Teaching, source: DenseModel, trial: Trial
) -> dict:
    """The mIoU of the source, and in each setting, of the labels that each candidate teaches."""
    test, scale = TestImages(task, trial.evidence.classes), trial.sample.scale
    scores: dict = dict(keep=test.score(partial(_predict, source), 1))
    if scale != 1:
        scores['resize'] = test.score(partial(_predict, source), scale)

    def of_candidates(trial: Trial, count: int) -> list[float]:
        labellers = (teaching.prepare(source, trial, [index]) for index in range(count))
        return [test.score(replace(one, views=_cheap(one.views)).label, scale) for one in labellers]

    own, features = _own_candidates(trial), trial.features
    with features.holding([window.rescaled(scale) for window in test.windows]):
        scores['profile'] = of_candidates(trial, len(trial.candidates))
        features.profile = None
        scores['prior'] = of_candidates(trial, own)
    return dict(scores, bare=of_candidates(trial._replace(features=None), own))


def _own_candidates(trial: Trial) -> int:
    """How many there would be without the profile, whose own comes last."""
    return sum(not isinstance(one, SiteTeacher) for one in trial.candidates)


def _cheap(views: Sequence[tuple]) -> list[tuple]:
    """Mirrored views would double the bank's cost."""
    return [view for view in views if view[2] is None]


class TestImages:
    """Evenly spaced images of a task's test split, with their labels."""

    def __init__(self, task: Mapping[str, str], classes: Sequence[str]) -> None:
        files = sorted(Path(task['test_images']).iterdir())
        label_map = task.get('label_map')
        self.space = (
            read_label_map(label_map, classes) if label_map else LabelSpace.of_model(classes)
        )
        table = np.array([self.space.from_file.get(value, NO_CLASS) for value in range(256)])
        self.windows, self.labels = [], []
        for at, file in enumerate(evenly_spaced(files, min(len(files), SCORED_IMAGES))):
            image = torch.from_numpy(cv2.imread(str(file))).permute(2, 0, 1)
            # The prior keeps features by index, and no window of the target has a negative one.
            self.windows.append(Window(image, torch.ones(image.shape[1:], dtype=torch.bool), ~at))
            self.labels.append(table[cv2.imread(f'{task["test_labels"]}/{file.stem}.png', 0)])

    def score(self, label: Callable, scale: float) -> float:
        confusion, from_model = 0, np.array(self.space.from_model)
        for window, truth in zip(self.windows, self.labels, strict=True):
            (classes,) = label([window.rescaled(scale)], truth.shape)
            confusion += confusion_matrix(truth, from_model[classes.long()], len(self.space.names))
        return float(mean_iou_present(class_areas(confusion)))


@torch.no_grad()
def _predict(source: DenseModel, windows: Sequence[Window], shape: Sequence[int]) -> torch.Tensor:
    images = torch.stack([window.image for window in windows]).float()
    return source.decide(source.resize(source.infer(images), shape))
