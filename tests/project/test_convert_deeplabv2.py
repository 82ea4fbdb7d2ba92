"""Converted checkpoints against a DeepLabv2 written here in plain torch."""

import pytest
import torch
from mmengine import Config
from torch.nn import functional as F

from mmhcl.seg.models.segmentors import build_segmentor
from tests.helpers import ROOT
from tools.convert_deeplabv2 import main

WIDTH = 4  # 64 in the real model, whose depth this one has
BLOCKS = dict(layer1=3, layer2=4, layer3=23, layer4=3)
RATES = (6, 12, 18, 24)


def random_weights(classes=19, width=WIDTH):
    """A state dict with the lineage's keys, as torch 0.4.0 wrote them."""
    torch.manual_seed(0)
    weights = {}

    def add(conv, norm, inputs, outputs, size, gain=1.0):
        fan_in = inputs * size * size
        weights[f'{conv}.weight'] = torch.randn(outputs, inputs, size, size) / fan_in**0.5
        weights[f'{norm}.weight'] = gain * (torch.rand(outputs) + 0.5)
        weights[f'{norm}.bias'] = 0.1 * torch.randn(outputs)
        weights[f'{norm}.running_mean'] = 0.1 * torch.randn(outputs)
        weights[f'{norm}.running_var'] = torch.rand(outputs) + 0.5

    add('conv1', 'bn1', 3, width, 7, gain=0.02)
    channels = width
    for stage, (layer, count) in enumerate(BLOCKS.items()):
        inner = width * 2**stage
        add(f'{layer}.0.downsample.0', f'{layer}.0.downsample.1', channels, 4 * inner, 1)
        for block in (f'{layer}.{index}' for index in range(count)):
            add(f'{block}.conv1', f'{block}.bn1', channels, inner, 1)
            add(f'{block}.conv2', f'{block}.bn2', inner, inner, 3)
            add(f'{block}.conv3', f'{block}.bn3', inner, 4 * inner, 1, gain=0.3)
            channels = 4 * inner
    for layer, inputs in dict(layer5=16 * width, layer6=32 * width).items():
        for branch in (f'{layer}.conv2d_list.{index}' for index in range(4)):
            weights[f'{branch}.weight'] = torch.randn(classes, inputs, 3, 3) / (9 * inputs) ** 0.5
            weights[f'{branch}.bias'] = torch.randn(classes)
    return weights


def reference_logits(weights, bgr, branches):
    """The auxiliary and the main logits, at the size of the image."""

    def unit(x, conv, norm, **settings):
        names = ('running_mean', 'running_var', 'weight', 'bias')
        x = F.conv2d(x, weights[f'{conv}.weight'], **settings)
        return F.batch_norm(x, *(weights[f'{norm}.{name}'] for name in names))

    def classify(x, layer):
        total = 0
        for index, rate in enumerate(RATES[:branches]):
            key = f'{layer}.conv2d_list.{index}'
            total += F.conv2d(x, weights[f'{key}.weight'], weights[f'{key}.bias'], 1, rate, rate)
        return F.interpolate(total, bgr.shape[2:], mode='bilinear', align_corners=True)

    x = bgr - torch.tensor([104.00698793, 116.66876762, 122.67891434]).view(3, 1, 1)
    x = unit(x, 'conv1', 'bn1', stride=2, padding=3).relu()
    x = F.max_pool2d(x, 3, stride=2, padding=1, ceil_mode=True)
    outputs = {}
    for (layer, count), stride, rate in zip(
        BLOCKS.items(), (1, 2, 1, 1), (1, 1, 2, 4), strict=True
    ):
        for index in range(count):
            block = f'{layer}.{index}'
            y = unit(x, f'{block}.conv1', f'{block}.bn1', stride=1 if index else stride).relu()
            y = unit(y, f'{block}.conv2', f'{block}.bn2', padding=rate, dilation=rate).relu()
            if index == 0:
                x = unit(x, f'{block}.downsample.0', f'{block}.downsample.1', stride=stride)
            x = (x + unit(y, f'{block}.conv3', f'{block}.bn3')).relu()
        outputs[layer] = x
    return classify(outputs['layer3'], 'layer5'), classify(outputs['layer4'], 'layer6')


def convert(weights, lineage, folder):
    torch.save(weights, folder / 'old.pth')
    main([str(folder / 'old.pth'), str(folder / 'new.pth'), '--lineage', lineage])
    return torch.load(folder / 'new.pth', weights_only=True)


@torch.no_grad()
def converted_logits(checkpoint, bgr, width=WIDTH):
    cfg = Config.fromfile(ROOT / 'configs/_base_/models/deeplabv2_r101.py').model
    cfg.backbone.update(stem_channels=width, base_channels=width)
    cfg.auxiliary_head.in_channels //= 64 // width
    cfg.decode_head.in_channels //= 64 // width
    model = build_segmentor(cfg).eval()
    assert set(checkpoint['state_dict']) == set(model.state_dict())
    model.load_state_dict(checkpoint['state_dict'])
    images = model.data_preprocessor(dict(inputs=list(bgr)))['inputs']
    metas = [dict(img_shape=images.shape[2:])]
    auxiliary = model.auxiliary_head.predict(model.extract_feat(images), metas, None)
    return auxiliary, model.encode_decode(images, metas)


@pytest.fixture
def bgr():
    # An even side shows how the pooling rounds; the long one is wider than the largest rate.
    return torch.randint(256, (1, 3, 57, 256), generator=torch.Generator().manual_seed(0)).float()


@pytest.mark.parametrize('lineage, branches', [('adaptsegnet', 2), ('advent', 4), ('hcl', 4)])
def test_logits_equal_the_lineages(lineage, branches, bgr, tmp_path):
    stored = weights = random_weights()
    if lineage == 'hcl':
        projector = {'projector_1.linear1.weight': torch.ones(8, 64, 1, 1)}
        stored = {f'module.{key}': value for key, value in (weights | projector).items()}
    checkpoint = convert(stored, lineage, tmp_path)
    expected = reference_logits(weights, bgr, branches)
    assert expected[1].std((2, 3)).min() > 0.01
    torch.testing.assert_close(converted_logits(checkpoint, bgr), expected, atol=1e-4, rtol=0)
    assert checkpoint['meta']['dataset_meta']['classes'][13] == 'car'


def test_single_level_model_with_synthias_16_classes(bgr, tmp_path):
    weights = random_weights(classes=16)
    stored = {key: value for key, value in weights.items() if not key.startswith('layer5')}
    _, logits = converted_logits(convert(stored, 'advent', tmp_path), bgr)
    _, expected = reference_logits(weights, bgr, 4)
    kept = [index for index in range(19) if index not in (9, 14, 16)]
    torch.testing.assert_close(logits.softmax(1)[:, kept], expected.softmax(1))


@pytest.mark.parametrize(
    'weights, message',
    [
        (lambda: {'backbone.conv1.weight': torch.ones(1)}, 'has no conv1.weight'),
        (lambda: random_weights() | {'layer7.bias': torch.ones(1)}, 'layer7.bias is no part'),
        (lambda: random_weights(classes=21), 'has 21 classes'),
    ],
)
def test_other_models_are_refused(weights, message, tmp_path):
    with pytest.raises(SystemExit, match=f'old.pth.*{message}'):
        convert(weights(), 'advent', tmp_path)
    assert not (tmp_path / 'new.pth').exists()


def test_lineage_must_be_told_and_nothing_is_overwritten(tmp_path, capsys):
    path = tmp_path / 'old.pth'
    path.write_bytes(b'weights')
    with pytest.raises(SystemExit):
        main([str(path), str(tmp_path / 'new.pth')])
    assert 'required: --lineage' in capsys.readouterr().err
    with pytest.raises(SystemExit, match='exists already'):
        main([str(path), str(path), '--lineage', 'hcl'])
    assert path.read_bytes() == b'weights'
