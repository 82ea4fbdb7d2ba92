"""One shift's record: the evidence, the plan, and each option's true score as a teacher."""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict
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
from mmhcl.teaching.decision.doubts import SUBJECT
from mmhcl.teaching.labelling.labeller import share_views
from mmhcl.teaching.pipeline import Trial
from mmhcl.teaching.plan import make_plan
from mmhcl.views import TargetSample, Window
from studies.few_labels import evenly_spaced

from .shifts import SCORED_IMAGES

FORMAT_VERSION = 1
KEEP, RESIZE = 'keep', 'resize'


def code_name() -> str:
    """A hash of the package, and of the files that make a record."""
    files = ('edits', 'recording', 'shifts', 'sites', 'sources')
    own = b''.join(Path(__file__).with_stem(name).read_bytes() for name in files)
    return hashlib.sha256(own_code().encode() + own).hexdigest()[:12]


def record(task: Mapping[str, str]) -> dict:
    """Labels are read only once the plan is made. A task without any gets no scores."""
    started = time.process_time()
    with DefaultScope.overwrite_default_scope('mmseg'):
        teaching, source, trial = examine(task)
        plan = make_plan(teaching.policy, trial.evidence)
        scores = score_options(task, teaching, source, trial, plan.teachers)
    return dict(
        format_version=FORMAT_VERSION,
        checkpoint=file_sha256(task['checkpoint'])[:12],
        seconds=round(time.process_time() - started),
        course=plan.course,
        choice=option_name(plan.teachers),
        doubts_subject=SUBJECT in plan.doubts,
        scores=scores,
        evidence=asdict(trial.evidence),
    )


def option_name(teachers: Sequence[int]) -> str:
    """The teachers' positions among the evidence's candidates."""
    return '+'.join(map(str, teachers)) or KEEP


def examine(task: Mapping[str, str]) -> tuple[Teaching, DenseModel, Trial]:
    """What ``mmhcl check`` measures, at seed 0."""
    source = Source.open(task['config'], task['checkpoint'], {})
    dataset = dict(images=task['images'], copies=False)
    cfg = configure_run(source, dataset, load_recipe('default'), None, 0)
    targets = build_dataset(cfg, crop_size(cfg))
    pin_prior(cfg)
    set_random_seed(0)
    model = MODELS.build(cfg.model)
    model.init_weights()
    teaching = HOOKS.build(teacher_settings(cfg)).teaching
    batch_size = cfg.train_dataloader.batch_size
    sample = TargetSample(targets, model.view, batch_size, 0, torch.device('cpu'))
    model.eval().dense.probe(next(sample.batches(1, size=1)).images)
    return teaching, model.dense, teaching.examine(model.dense, sample, targets.metainfo['classes'])


def score_options(
    task: Mapping[str, str], teaching: Teaching, source: DenseModel, trial: Trial, chosen: tuple
) -> dict[str, float]:
    """The mIoU of the source, and of the labels that each candidate and the plan would teach."""
    if 'test_labels' not in task:
        return {}
    test, scale = TestImages(task, trial.evidence.classes), trial.sample.scale
    scores = {KEEP: test.score(partial(_predict, source), 1)}
    if scale != 1:
        scores[RESIZE] = test.score(partial(_predict, source), scale)
    alone = [(index,) for index in range(len(trial.candidates))]
    windows = [window.rescaled(scale) for window in test.windows]
    with trial.features.holding(windows) if trial.features else nullcontext():
        for teachers in dict.fromkeys([*alone, chosen or (0,)]):
            labeller = teaching.prepare(source, trial, teachers)
            # Mirrored views would double the bank's cost.
            team = [trial.candidates[index] for index in teachers]
            labeller.views = share_views(team, sorted({view[1] for view in labeller.views}), None)
            scores[option_name(teachers)] = test.score(labeller.label, scale)
    return scores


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
