"""Images are mirrored only as the source's training pipeline mirrored them."""

import cv2
import numpy as np
import pytest
import torch

import mmhcl
from mmhcl.seg.configs.mirroring import training_mirror
from mmhcl.seg.models.dense import DenseModel
from mmhcl.teaching import Glance, SourceTeacher, Supervision
from mmhcl.teaching.evidence.signals import SteadinessSignal
from mmhcl.teaching.supervision import compress
from mmhcl.views import Mirror, RandomCropView, Window
from tests.helpers import write_scenes, write_source
from tests.runs import SHORT_RUNS, run_config, train

LOAD = dict(type='LoadImageFromFile')


def flip(**settings):
    return dict(type='RandomFlip', **{'prob': 0.5, **settings})


@pytest.mark.parametrize(
    ('step', 'mirrors'),
    [
        (flip(), True),
        (flip(prob=[0.3, 0.3], direction=['vertical', 'horizontal']), True),
        (flip(prob=1, direction=['vertical', 'horizontal']), True),
        (dict(type='RandomChoice', transforms=[[LOAD], [flip()]]), True),
        (dict(type='Albu', transforms=[dict(type='HorizontalFlip', p=0.5)]), True),
        (dict(type='RandomRotFlip'), True),
        (dict(type='PhotoMetricDistortion'), False),
        (flip(prob=0), False),
        (flip(prob=None), False),
        (flip(prob=1), False),
        (flip(direction='vertical'), False),
        (flip(direction='diagonal'), False),
        (flip(prob=[0.5, 0], direction=['vertical', 'horizontal']), False),
        (dict(type='RandomApply', transforms=[flip()], prob=0), False),
        (dict(type='RandomRotFlip', flip_prob=0), False),
    ],
)
def test_which_steps_mirror(step, mirrors):
    assert training_mirror([LOAD, step]) == dict(flip=mirrors, swap_seg_labels=None)


@pytest.mark.parametrize('mirrors', [False, True])
def test_no_part_of_a_run_sees_a_mirror_image_unless_the_source_did(tmp_path, monkeypatch, mirrors):
    """Blue rises to the right and green to the bottom, so a mirror reverses just one of them."""
    task = write_source(tmp_path, train_pipeline=[LOAD, *[flip()] * mirrors])
    images = write_scenes(tmp_path, size=(64, 64))[0]
    for path in images.iterdir():
        image = cv2.imread(str(path))
        image[..., 0], image[..., 1] = np.meshgrid(*[np.arange(64) * 3 + 30] * 2)
        cv2.imwrite(str(path), image)
    hands, forward = set(), DenseModel.forward

    def watched(model, images):
        corner = images.detach()[..., :8, :8]
        right, down = corner[:, 0].diff(dim=2).sum((1, 2)), corner[:, 1].diff(dim=1).sum((1, 2))
        hands.update((right * down).sign().tolist())
        return forward(model, images)

    monkeypatch.setattr(DenseModel, 'forward', watched)
    options = {**SHORT_RUNS['default'], 'model.method.mix': None}
    options['custom_hooks.TeacherHook.teachers'] = [dict(norm_amount=1.0)]
    mmhcl.adapt(*task, images, tmp_path / 'out', iters=2, remember=True, cfg_options=options)
    assert 1 in hands and (-1 in hands) == mirrors


def test_a_config_follows_its_training_pipeline_unless_it_says_otherwise(task, tmp_path):
    steps = dict(train_pipeline=[LOAD, flip(swap_seg_labels=[(1, 2)])])
    cases = [(steps, Mirror([[1, 2]])), ({}, None), (steps | {'model.view.flip': False}, None)]
    for number, (options, mirror) in enumerate(cases):
        cfg = run_config(task, tmp_path / str(number), iters=0, param_scheduler=None, **options)
        assert train(cfg).model.view.mirror == mirror


class Sides(DenseModel):
    """Calls what is bright class 1 in the left half of an image, and class 2 in the right."""

    def __init__(self):
        torch.nn.Module.__init__(self)
        self.align_corners = False

    def infer(self, images, scale=1.0, flip=False):
        images = images.flip(3) if flip else images
        is_right = torch.arange(images.shape[3]) >= images.shape[3] // 2
        classes = (images[:, 0] > 0.5) * (1 + is_right)
        logits = 9 * torch.eye(3)[classes].movedim(-1, 1)
        return logits.flip(3) if flip else logits


def test_classes_change_sides_in_a_mirror():
    image = (torch.rand(1, 8, 8, generator=torch.Generator().manual_seed(0)) > 0.5).float()
    teacher = SourceTeacher()
    teacher.model = Sides()
    view = RandomCropView((8, 8), flip=True, swap_seg_labels=[(1, 2)])
    labels = teacher(image[None]).argmax(1)[0]
    assert torch.equal(teacher(image[None], 1.0, view.mirror).argmax(1)[0], labels)

    batch = view([Window(image, torch.ones(8, 8).bool(), 0)] * 8, [[seed] for seed in range(8)])
    assert 0 < (batch.placement[:, 0, 0] < 0).sum() < 8
    supervision = Supervision(torch.ones(3), {0: compress(labels)})
    assert torch.equal(supervision.cut(batch), teacher(batch.images).argmax(1))
    glance, steadiness = Glance(teacher, batch, None), SteadinessSignal()
    assert steadiness.level([steadiness.observe(glance)]) == pytest.approx(100)
    counts = glance.logits.argmax(1).flatten().bincount()
    assert torch.equal(counts, 8 * labels.flatten().bincount())
