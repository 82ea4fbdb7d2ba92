"""Finding a model's first stage, and fitting it to stand in for a tone curve."""

import copy

import pytest
import torch

from mmhcl.norms import batch_norms
from mmhcl.seg.models.dense import DenseModel
from mmhcl.seg.models.segmentors import build_segmentor
from mmhcl.student.front import Front
from mmhcl.student.imitation import Lesson, cut_patches, imitate, mismatch
from mmhcl.teaching.candidates.tone import ToneCurve
from mmhcl.views import Window
from tests.helpers import tiny_model_cfg

RESNET = dict(type='ResNet', depth=18, stem_channels=8, base_channels=8)
BACKBONES = {
    'layer1': RESNET,
    'encoder.1': dict(type='UNet', base_channels=4),
    'stages.0': dict(
        type='SwinTransformer', embed_dims=8, depths=(2, 2, 2, 2), num_heads=(1, 1, 1, 1)
    ),
}


def dense(backbone):
    torch.manual_seed(0)
    cfg = tiny_model_cfg()
    head = dict(type='FCNHead', channels=4, num_classes=3, in_index=-1)
    head['in_channels'] = 4 if backbone['type'] == 'UNet' else 64
    return DenseModel(build_segmentor({**cfg, 'backbone': backbone, 'decode_head': head})).eval()


def images(count):
    coarse = torch.rand(count, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    return 255 * torch.nn.functional.interpolate(coarse, (32, 32), mode='bilinear') ** 2


@pytest.mark.parametrize('last', BACKBONES)
def test_the_front_is_the_first_stage_and_nothing_later_runs(last):
    model = dense(BACKBONES[last])
    front = Front.find(model, images(1))
    assert front.last == f'segmentor.backbone.{last}'
    front(model, images(2)).square().sum().backward()
    reached = {id(p) for p in model.parameters() if p.grad is not None}
    assert reached == set(map(id, front.parameters(model)))


def test_a_branch_that_only_runs_earlier_is_no_part_of_the_front():
    model = dense(RESNET)
    backbone = model.segmentor.backbone
    backbone.side = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 1), torch.nn.BatchNorm2d(2)).eval()

    def run_side_branch(module, inputs):
        module.side(*inputs)

    backbone.register_forward_pre_hook(run_side_branch)
    Front.find(model, images(1)).freeze(model)
    assert not backbone.conv1.weight.requires_grad and backbone.bn1 not in batch_norms(model)
    assert backbone.side[0].weight.requires_grad and backbone.side[1] in batch_norms(model)


def test_the_fitted_front_stands_in_for_the_curve_and_the_rest_is_untouched():
    source = dense(RESNET)
    curve = ToneCurve(3, 0, 255).requires_grad_(False)
    curve.log_gamma.fill_(-0.7)
    front, pupil = Front.find(source, images(1)), copy.deepcopy(source)
    seen, unseen = images(40).split(32)
    imitate(pupil, front, [Lesson(source, curve, list(seen))], steps=60, rate=0.006)
    with torch.no_grad():
        after, before = (mismatch(one, front, source, curve, unseen) for one in (pupil, source))
    assert after < before / 4
    changed = {
        key.rpartition('.')[0]
        for key, value in source.state_dict().items()
        if not torch.equal(value, pupil.state_dict()[key])
    }
    assert changed and changed <= set(front.layers)


def test_patches_hold_no_masked_pixel_and_skip_small_windows():
    valid = torch.ones(20, 40, dtype=torch.bool)
    valid[:, :15] = False
    windows = [Window(valid[None].float(), valid, 0), Window(torch.zeros(1, 5, 40), valid[:5], 1)]
    patches = cut_patches(windows, each=30, side=8, seed=0)
    assert 5 < len(patches) < 30
    assert all(torch.equal(patch, torch.ones(1, 8, 8)) for patch in patches)
