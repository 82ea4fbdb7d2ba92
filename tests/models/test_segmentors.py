"""Building stock segmentors offline, and refusing the ones without a dense head."""

import copy
from pathlib import Path

import pytest
import torch
from mmengine import Config, DefaultScope
from torch import nn

from mmhcl.errors import InputError
from mmhcl.seg.models.segmentors import build_segmentor, check_adaptable, check_adaptable_config
from tests.helpers import tiny_model_cfg

import mmseg  # isort: skip (mmhcl makes it importable)
from mmseg.models.backbones import timm_backbone  # isort: skip
from mmseg.registry import MODELS  # isort: skip

ZOO = Path(mmseg.__file__).parent / '.mim' / 'configs'


def test_sync_batch_norm_becomes_batch_norm_with_the_same_keys():
    cfg = Config(tiny_model_cfg(norm='SyncBN')).to_dict()
    segmentor = build_segmentor(cfg)
    with DefaultScope.overwrite_default_scope('mmseg'):
        stock = MODELS.build(cfg)
    assert any(isinstance(module, nn.SyncBatchNorm) for module in stock.modules())
    assert not any(isinstance(module, nn.SyncBatchNorm) for module in segmentor.modules())
    assert list(segmentor.state_dict()) == list(stock.state_dict())
    assert segmentor.test_cfg.mode == 'whole'


@pytest.mark.parametrize('place', ['model', 'backbone', 'init_cfg', 'list'])
def test_pretrained_weights_are_never_read(place, tmp_path):
    missing = str(tmp_path / 'missing.pth')
    init_cfg = dict(type='Pretrained', checkpoint=missing)
    cfg = tiny_model_cfg()
    if place == 'model':
        cfg['pretrained'] = missing
    elif place == 'backbone':
        cfg['backbone']['pretrained'] = missing
    else:
        constant = dict(type='Constant', layer='Conv2d', val=2)
        cfg['backbone']['init_cfg'] = init_cfg if place == 'init_cfg' else [constant, init_cfg]
    before = copy.deepcopy(cfg)
    segmentor = build_segmentor(cfg)
    segmentor.init_weights()
    assert cfg == before
    assert (segmentor.backbone.conv1.weight == 2).all() == (place == 'list')


@pytest.mark.parametrize('settings', [{}, dict(pretrained=True), dict(checkpoint_path='a.pth')])
def test_timm_is_not_asked_for_weights(settings, monkeypatch):
    class Timm:
        @staticmethod
        def create_model(pretrained, checkpoint_path, **_):
            module = nn.Identity()
            module.asked_for_weights = bool(pretrained or checkpoint_path)
            return module

    monkeypatch.setattr(timm_backbone, 'timm', Timm)
    backbone = dict(type='TIMMBackbone', model_name='resnet18', **settings)
    segmentor = build_segmentor(tiny_model_cfg() | dict(backbone=backbone))
    assert not segmentor.backbone.timm_model.asked_for_weights


def test_builds_under_another_default_scope():
    with DefaultScope.overwrite_default_scope('mmengine'):
        segmentor = build_segmentor(tiny_model_cfg())
        assert DefaultScope.get_current_instance().scope_name == 'mmengine'
    assert type(segmentor.data_preprocessor).__name__ == 'SegDataPreProcessor'


def test_unknown_class_is_named():
    with pytest.raises(InputError, match="can't be built.*NoSuchNet"):
        build_segmentor(tiny_model_cfg() | dict(backbone=dict(type='NoSuchNet')))


@pytest.mark.parametrize('family, name', [('san', 'SAN'), ('vpd', 'VPD')])
def test_zoo_models_without_a_dense_head_are_refused_by_name(family, name):
    cfg = Config.fromfile(min((ZOO / family).glob('*.py')), import_custom_modules=False)
    with pytest.raises(InputError, match=f"^{name} .*can't be adapted"):
        check_adaptable_config(cfg.model)


def test_vpd_is_never_built_as_that_would_download():
    with pytest.raises(InputError, match='^VPD'):
        build_segmentor(tiny_model_cfg() | dict(backbone=dict(type='VPD')))


def test_checking_a_model_draws_no_random_numbers():
    head = dict(type='LightHamHead', in_channels=[16], in_index=[1], channels=8, ham_channels=8)
    cfg = tiny_model_cfg() | dict(decode_head=dict(head, num_classes=3))
    check_adaptable_config(cfg)
    segmentor, images = build_segmentor(cfg), torch.randn(1, 3, 32, 32)
    state = torch.get_rng_state()
    check_adaptable(segmentor, images)
    assert torch.equal(torch.get_rng_state(), state)
