"""Mask2Former, MaskFormer and PointRend, whose heads give no plain map of logits."""

import json
import shutil
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from mmengine import Config
from mmengine.optim import OptimWrapper
from mmengine.structures import PixelData

import mmhcl
from mmhcl import InputError
from mmhcl.seg import adapters
from mmhcl.seg.adapters import HEAD_ADAPTERS, DenseOutput, dense_forward
from mmhcl.seg.configs.reading import load_config
from mmhcl.seg.models.segmentors import build_segmentor, check_adaptable
from studies.check_zoo import ZOO
from tests.helpers import ROOT, tiny_model_cfg, write_scenes
from tests.runs import SHORT_RUNS, weights
from tests.world import darken, read

from mmseg.apis import inference_model, init_model  # isort: skip (mmhcl makes it importable)
from mmseg.structures import SegDataSample  # isort: skip

needs_mmdet = pytest.mark.skipif(not find_spec('mmdet'), reason='needs mmdet')
QUERY_HEADS = [pytest.param(name, marks=needs_mmdet) for name in ('mask2former', 'maskformer')]
ALL = [*QUERY_HEADS, 'point_rend']


def model_cfg(name):
    cfg = tiny_model_cfg(crop=(40, 48))
    if name == 'point_rend':
        points = dict(type='PointHead', in_channels=[8], in_index=[0], channels=8, num_classes=3)
        return cfg | dict(
            type='CascadeEncoderDecoder',
            num_stages=2,
            train_cfg=dict(num_points=128, oversample_ratio=3, importance_sample_ratio=0.75),
            decode_head=[cfg['decode_head'], points],
            test_cfg=dict(
                mode='whole', subdivision_steps=2, subdivision_num_points=64, scale_factor=2
            ),
        )
    small = Config.fromfile(ROOT / 'configs/_base_/models/camvid_mask2former.py')
    head = small.model.decode_head.to_dict() | dict(num_classes=3, in_channels=[8, 16, 32])
    head['loss_cls']['class_weight'] = [1, 1, 1, 0.1]
    head['train_cfg']['num_points'] = 128
    head['num_queries'] = 4
    if name == 'maskformer':
        del head['num_transformer_feat_level']
        head['transformer_decoder']['return_intermediate'] = True
        decoder = dict(type='mmdet.PixelDecoder', norm_cfg=dict(type='GN', num_groups=8))
        focal = dict(type='mmdet.FocalLoss', loss_weight=20.0)
        head.update(type='MaskFormerHead', pixel_decoder=decoder, loss_mask=focal)
    cfg['backbone'].update(
        num_stages=3, strides=(1, 2, 2), dilations=(1, 1, 1), out_indices=(0, 1, 2)
    )
    return cfg | dict(decode_head=head)


def build(name):
    torch.manual_seed(0)
    return build_segmentor(model_cfg(name)).eval(), torch.randn(2, 3, 32, 48)


def write_config(path, name, test_cfg=None, padding=None, scale=None):
    cfg = model_cfg(name)
    cfg['test_cfg'].update(test_cfg or {})
    cfg['data_preprocessor']['test_cfg'] = padding
    resize = [dict(type='Resize', scale=scale, keep_ratio=True)] if scale else []
    pipeline = [dict(type='LoadImageFromFile'), *resize, dict(type='PackSegInputs')]
    path.write_text(f'model = {cfg!r}\ntest_pipeline = {pipeline!r}\n')
    return path


@pytest.fixture(scope='module', params=ALL)
def source(request, tmp_path_factory):
    """A model that mmseg's own losses have trained on light scenes, and a dark copy of them."""
    name, folder = request.param, tmp_path_factory.mktemp(request.param)
    images, labels = write_scenes(folder, count=8)
    samples = [
        SegDataSample(gt_sem_seg=PixelData(data=label[None].long())) for label in read(labels)
    ]
    pixels = list(read(images).permute(0, 3, 1, 2))
    model = build(name)[0].train()
    optimizer = OptimWrapper(torch.optim.Adam(model.parameters(), 3e-3))
    for step in range(60):
        part = slice(step % 4, None, 4)
        model.train_step(dict(inputs=pixels[part], data_samples=samples[part]), optimizer)
    meta = dict(dataset_meta=dict(classes=list('abc'), palette=[[0, 0, 0]] * 3))
    torch.save(dict(state_dict=dict(model.state_dict()), meta=meta), folder / 'source.pth')
    (folder / 'dark').mkdir()
    for path in images.iterdir():
        cv2.imwrite(str(folder / 'dark' / path.name), darken(cv2.imread(str(path))))
    task = write_config(folder / 'source.py', name), folder / 'source.pth', folder / 'dark'
    return SimpleNamespace(name=name, task=task, light=images, labels=labels)


@pytest.mark.parametrize('name', QUERY_HEADS)
def test_the_softmax_is_each_class_s_share_of_the_stock_scores(name):
    segmentor, images = build(name)
    logits, features = dense_forward(segmentor, images)
    assert logits.shape == (2, 3, 8, 12) and features.shape == (2, 64, 8, 12)
    scores = segmentor.encode_decode(images, [dict(img_shape=(8, 12)) for _ in images])
    torch.testing.assert_close(logits.softmax(1), scores / scores.sum(1, keepdim=True))


@pytest.mark.parametrize('name', QUERY_HEADS)
@pytest.mark.parametrize('half', [False, True])
def test_a_class_that_no_query_claims_can_still_be_learnt(name, half):
    segmentor, images = build(name)
    bias = segmentor.decode_head.cls_embed.bias
    bias.data[0] = -15
    bias.data[1] = -1000
    with torch.autocast('cpu', torch.bfloat16, enabled=half):
        logits = dense_forward(segmentor, images).logits
    assert logits.dtype == torch.float32 and logits.isfinite().all()
    logits.log_softmax(1)[:, :2].mean().backward()
    assert bias.grad.isfinite().all() and bias.grad[0] > 0.4


def test_point_rend_trains_its_coarse_head_alone():
    segmentor, images = build('point_rend')
    logits = dense_forward(segmentor, images).logits
    assert torch.equal(logits, segmentor.decode_head[0](segmentor.extract_feat(images)))
    check_adaptable(segmentor, images)
    assert segmentor.test_cfg.subdivision_steps == 2


@pytest.mark.parametrize('name', ALL)
def test_wrong_logits_are_noticed(name, monkeypatch):
    segmentor, images = build(name)
    run_head = adapters._run_head

    def swapped(*inputs):
        logits, features = run_head(*inputs)
        return DenseOutput(logits.roll(1, 1), features)

    monkeypatch.setattr(adapters, '_run_head', swapped)
    with pytest.raises(InputError, match='predicts something other than'):
        check_adaptable(segmentor, images)


def test_hcl_trains_the_head_and_exports_a_stock_checkpoint(source, tmp_path):
    options = dict(method='hcl', iters=2, no_images=True, cfg_options=SHORT_RUNS['hcl'])
    before = weights(source.task[1])
    after = weights(mmhcl.adapt(*source.task, tmp_path, **options))
    init_model(str(source.task[0]), device='cpu').load_state_dict(after, strict=True)
    moved = {key for key in before if not torch.equal(before[key], after[key])}
    assert 'backbone.conv1.weight' in moved
    if source.name == 'point_rend':
        assert 'decode_head.0.conv_seg.weight' in moved
        assert not any(key.startswith('decode_head.1.') for key in moved)
    else:
        assert {'decode_head.cls_embed.weight', 'decode_head.query_embed.weight'} <= moved


def test_the_default_gains_on_dark_scenes_with_or_without_labels(source, tmp_path):
    config, checkpoint, dark = source.task
    options = dict(iters=10, no_images=True, cfg_options=SHORT_RUNS['default'])
    if source.name == 'maskformer':  # the two query heads share their adapter
        unlabelled = shutil.ignore_patterns('[3-7].png')
        options['labels'] = shutil.copytree(source.labels, tmp_path / 'few', ignore=unlabelled)
    adapted = mmhcl.adapt(*source.task, tmp_path / 'out', **options)
    if 'labels' in options:
        assert len(json.loads((tmp_path / 'out/report.json').read_text())['labels']['images']) == 3
    scores = mmhcl.evaluate(config, adapted, dark, source.labels, against=checkpoint)
    assert scores['mIoU'] > scores['against']['mIoU'] + 25


@pytest.mark.parametrize(
    'settings',
    [
        dict(scale=(60, 60)),
        dict(padding=dict(size_divisor=32)),
        dict(test_cfg=dict(mode='slide', crop_size=(32, 32), stride=(16, 16))),
    ],
    ids=['resized', 'padded', 'sliding'],
)
def test_masks_are_stock_mmsegs(source, settings, tmp_path):
    config = write_config(tmp_path / 'source.py', source.name, **settings)
    checkpoint, images = source.task[1], source.light
    mmhcl.predict(config, checkpoint, images, tmp_path / 'out')
    model = init_model(str(config), str(checkpoint), device='cpu')
    for path in sorted(images.iterdir())[:3]:
        stock = inference_model(model, str(path)).pred_sem_seg.data[0].numpy()
        assert len(np.unique(stock)) > 1
        mask = cv2.imread(str(tmp_path / 'out/masks' / path.name), cv2.IMREAD_UNCHANGED)
        assert np.array_equal(mask, stock)


@needs_mmdet
def test_a_users_own_adapter_comes_first(monkeypatch):
    monkeypatch.setattr(HEAD_ADAPTERS, '_module_dict', dict(HEAD_ADAPTERS.module_dict))
    HEAD_ADAPTERS.register_module('Mask2FormerHead', module=lambda _, levels: levels[0][:, :3])
    segmentor, images = build('mask2former')
    logits = dense_forward(segmentor, images).logits
    assert torch.equal(logits, segmentor.extract_feat(images)[0][:, :3])


@needs_mmdet
def test_a_query_head_with_one_class_is_refused():
    cfg = model_cfg('mask2former')
    cfg['decode_head']['num_classes'] = 1
    with pytest.raises(InputError, match='num_classes=1.*background'):
        check_adaptable(build_segmentor(cfg))


@pytest.mark.parametrize('family', ['mask2former', 'maskformer'])
def test_without_mmdet_the_message_says_how_to_install_it(family, monkeypatch):
    monkeypatch.setitem(sys.modules, 'mmdet.models', None)
    (config,) = (ZOO / family).glob('*_r50*ade20k*.py')
    with pytest.raises(InputError, match='needs MMDetection.*pip install mmdet==3.3.0'):
        load_config(config)
    with pytest.raises(InputError, match='pip install mmdet==3.3.0'):
        build_segmentor(Config.fromfile(config, import_custom_modules=False).model)
