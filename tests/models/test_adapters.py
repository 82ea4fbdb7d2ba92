"""`dense_forward` on one tiny stock model for each kind of head."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from mmhcl.errors import InputError
from mmhcl.seg.adapters import HEAD_ADAPTERS, DenseOutput, dense_forward, final_head
from mmhcl.seg.models.segmentors import build_segmentor, check_adaptable
from tests.helpers import tiny_model_cfg

from mmseg.models.decode_heads import DAHead, FCNHead  # isort: skip (mmhcl makes it importable)

NORM = dict(type='SyncBN')
BOTH_LEVELS = dict(in_channels=(8, 16), in_index=(0, 1))


def head(kind, **settings):
    return dict(type=kind, in_channels=16, channels=8, num_classes=3, norm_cfg=NORM) | settings


def model(decode_head, **settings):
    return tiny_model_cfg() | dict(decode_head=decode_head, **settings)


def vit(**settings):
    sizes = dict(img_size=(64, 96), patch_size=16, embed_dims=16, num_layers=2, num_heads=2)
    return dict(type='VisionTransformer', **sizes, **settings)


KERNEL_UPDATE = dict(
    type='KernelUpdateHead',
    num_classes=3,
    num_heads=2,
    feedforward_channels=8,
    in_channels=8,
    out_channels=8,
    conv_kernel_size=1,
    kernel_updator_cfg=dict(type='KernelUpdator', in_channels=8, feat_channels=8, out_channels=8),
)
MODELS = dict(
    auxiliary=model(head('PSPHead', align_corners=True), auxiliary_head=head('FCNHead')),
    sigmoid=tiny_model_cfg(sigmoid=True),
    no_batch_norm=tiny_model_cfg(norm='GN'),
    neck=model(
        head('FPNHead', in_channels=(8, 8), in_index=(0, 1), feature_strides=(4, 4)),
        neck=dict(type='FPN', in_channels=[8, 16], out_channels=8, num_outs=2),
    ),
    cascade=model(
        [head('FCNHead'), head('OCRHead', ocr_channels=4), head('OCRHead', ocr_channels=4)],
        type='CascadeEncoderDecoder',
        num_stages=3,
    ),
    ann=model(head('ANNHead', project_channels=4, **BOTH_LEVELS)),
    danet=model(head('DAHead', pam_channels=4)),
    encnet=model(head('EncHead', num_codes=4, **BOTH_LEVELS)),
    encnet_plain=model(head('EncHead', num_codes=4, use_se_loss=False, **BOTH_LEVELS)),
    emanet=model(head('EMAHead', ema_channels=8, num_bases=4, num_stages=2)),
    segnext=model(head('LightHamHead', ham_channels=8, ham_kwargs=dict(MD_R=2), **BOTH_LEVELS)),
    lraspp=model(
        head(
            'LRASPPHead',
            in_channels=(8, 8, 16),
            in_index=(0, 0, 1),
            branch_channels=(4, 4),
            input_transform='multiple_select',
        )
    ),
    knet=model(
        dict(
            type='IterativeDecodeHead',
            num_stages=2,
            kernel_generate_head=head('FCNHead'),
            kernel_update_head=[KERNEL_UPDATE] * 2,
        )
    ),
    pidnet=model(
        head('PIDHead', align_corners=True),
        backbone=dict(type='PIDNet', channels=4, ppm_channels=4, norm_cfg=NORM),
    ),
    ddrnet=model(
        head('DDRHead'), backbone=dict(type='DDRNet', channels=4, ppm_channels=4, norm_cfg=NORM)
    ),
    segmenter=model(
        head('SegmenterMaskTransformerHead', num_layers=1, num_heads=2, embed_dims=8)
        | dict(norm_cfg=dict(type='LN')),
        backbone=vit(),
    ),
    setr=model(head('SETRUPHead', up_scale=2), backbone=vit()),
    dpt=model(
        head(
            'DPTHead',
            in_channels=(16,) * 4,
            in_index=(0, 1, 2, 3),
            input_transform='multiple_select',
            embed_dims=16,
            post_process_channels=[4, 4, 4, 4],
        ),
        backbone=vit(output_cls_token=True) | dict(num_layers=4, out_indices=(0, 1, 2, 3)),
    ),
)
# LR-ASPP pools with a 49 x 49 kernel.
SIZES = dict(lraspp=(200, 208))


def build(name):
    torch.manual_seed(0)
    return build_segmentor(MODELS[name]), torch.randn(2, 3, *SIZES.get(name, (64, 96)))


def resized_and_stock(segmentor, images):
    size = images.shape[2:]
    torch.manual_seed(1)
    logits = dense_forward(segmentor, images).logits
    align_corners = final_head(segmentor).align_corners
    torch.manual_seed(1)
    stock = copy.deepcopy(segmentor).eval().encode_decode(images, [dict(img_shape=size)] * 2)
    return F.interpolate(logits, size, mode='bilinear', align_corners=align_corners), stock


@pytest.mark.parametrize('name', MODELS)
def test_logits_are_stock_whatever_the_flags_outside_norm_and_dropout(name):
    segmentor, images = build(name)
    torch.testing.assert_close(*resized_and_stock(segmentor.eval(), images))

    for module in segmentor.modules():
        is_random = isinstance(module, _DropoutNd) or type(module).__name__ == 'DropPath'
        module.training = not (is_random or isinstance(module, _BatchNorm))
    flags = [module.training for module in segmentor.modules()]
    state = copy.deepcopy(segmentor.state_dict())
    torch.testing.assert_close(*resized_and_stock(segmentor, images), atol=1e-4, rtol=1e-4)
    check_adaptable(segmentor, images)
    assert [module.training for module in segmentor.modules()] == flags
    torch.testing.assert_close(segmentor.state_dict(), state, atol=0, rtol=0)


@pytest.mark.parametrize('name', MODELS)
def test_both_outputs_train_the_backbone(name):
    segmentor, images = build(name)
    first_weight = next(p for p in segmentor.backbone.parameters() if p.ndim == 4)
    output = dense_forward(segmentor.train(), images)
    assert output.logits.shape[:2] == (2, final_head(segmentor).out_channels)
    assert output.features.shape[1] == 8
    assert output.features.shape[2:] == output.logits.shape[2:]
    for value in output:
        loss = (value * torch.randn_like(value)).sum()
        (gradient,) = torch.autograd.grad(loss, first_weight, retain_graph=True)
        assert gradient.isfinite().all() and gradient.any()
    assert not any(module._forward_hooks for module in segmentor.modules())


@pytest.mark.parametrize('name', ['auxiliary', 'cascade', 'ann', 'danet', 'pidnet', 'ddrnet'])
def test_features_feed_the_classifier(name):
    segmentor, images = build(name)
    logits, features = dense_forward(segmentor.eval(), images)
    torch.testing.assert_close(final_head(segmentor).conv_seg(features), logits)


def test_features_come_before_dropout_and_logits_after_it():
    segmentor = build_segmentor(model(head('FCNHead', dropout_ratio=0.9))).eval()
    images = torch.randn(4, 3, 32, 32)
    plain = dense_forward(segmentor, images)
    segmentor.decode_head.dropout.train()
    dropped = dense_forward(segmentor, images)
    assert torch.equal(dropped.features, plain.features)
    assert not torch.equal(dropped.logits, plain.logits)


def test_norm_layers_train_but_auxiliary_heads_never_run():
    segmentor, images = build('auxiliary')
    dense_forward(segmentor.train(), images)
    assert segmentor.backbone.bn1.num_batches_tracked == 1
    assert segmentor.decode_head.bottleneck.bn.num_batches_tracked == 1
    assert segmentor.auxiliary_head.convs[0].bn.num_batches_tracked == 0


def test_knet_has_a_threshold():
    assert final_head(build('knet')[0]).threshold is None


class HeadWithOwnClassifier(FCNHead):
    def cls_seg(self, features):
        return features[:, :3]


class HeadWithDict(FCNHead):
    def forward(self, inputs):
        return dict(main=super().forward(inputs), edges=inputs[0])


class ChildOfHeadWithDict(HeadWithDict):
    pass


class HeadWithOwnPrediction(FCNHead):
    def predict_by_feat(self, logits, metas):
        return -super().predict_by_feat(logits, metas)


class PlainDAHead(DAHead):
    def forward(self, inputs):
        return super().forward(inputs)[0]


@pytest.fixture
def adapters(monkeypatch):
    monkeypatch.setattr(HEAD_ADAPTERS, '_module_dict', dict(HEAD_ADAPTERS.module_dict))
    return HEAD_ADAPTERS


def test_head_without_conv_seg_falls_back_on_its_input():
    segmentor = build_segmentor(model(head(HeadWithOwnClassifier, in_channels=8, in_index=0)))
    images = torch.randn(2, 3, 32, 32)
    features = dense_forward(segmentor.eval(), images).features
    assert torch.equal(features, segmentor.backbone(images)[0])


def test_inherited_adapter_leaves_plain_logits_whole():
    segmentor = build_segmentor(model(head(PlainDAHead, pam_channels=4)))
    assert dense_forward(segmentor, torch.randn(2, 3, 32, 32)).logits.shape == (2, 3, 8, 8)


def test_unusual_head_needs_an_adapter_which_subclasses_inherit(adapters):
    segmentor = build_segmentor(model(head(ChildOfHeadWithDict)))
    images = torch.randn(2, 3, 32, 32)
    with pytest.raises(InputError, match='ChildOfHeadWithDict gives dict.*HEAD_ADAPTERS'):
        dense_forward(segmentor, images)
    assert all(module.training for module in segmentor.modules())

    @adapters.register_module(name='HeadWithDict')
    def main_output(head, inputs):
        return head(inputs)['main']

    logits, features = dense_forward(segmentor.eval(), images)
    assert torch.equal(logits, segmentor._forward(images)['main'])
    torch.testing.assert_close(segmentor.decode_head.conv_seg(features), logits)


def test_head_that_predicts_something_else_is_refused_until_it_has_an_adapter(adapters):
    segmentor = build_segmentor(model(head(HeadWithOwnPrediction)))
    images = torch.randn(1, 3, 32, 32)
    with pytest.raises(InputError, match='other than the resized output of HeadWithOwnPrediction'):
        check_adaptable(segmentor, images)

    @adapters.register_module(name='HeadWithOwnPrediction')
    def negated(head, inputs):
        return DenseOutput(-head(inputs), inputs[0])

    check_adaptable(segmentor, images)
    assert dense_forward(segmentor, images).features.shape == (1, 8, 8, 8)


def test_model_without_a_decode_head_is_refused():
    with pytest.raises(InputError, match="Conv2d can't be adapted"):
        check_adaptable(nn.Conv2d(3, 3, 1))
