"""Tiny stock models and images for tests."""

import ast
import importlib.metadata
import io
import os
from functools import lru_cache
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import pytest
import torch
from mmengine import Config, ConfigDict
from mmengine.registry import init_default_scope

import mmhcl.seg  # noqa: F401

ROOT = Path(__file__).resolve().parents[1]
TASKS = Path(os.environ.get('MMHCL_TASKS', ROOT.parent / 'shared'))
IS_FORK = any(importlib.metadata.distributions(name='onedl-mmcv'))
needs_tasks = pytest.mark.skipif(
    not (TASKS / 'models').is_dir(), reason='set MMHCL_TASKS to the shared tasks'
)


def tiny_model_cfg(num_classes=3, sigmoid=False, norm='BN', crop=(32, 32)):
    """A two-stage ResNet under an FCN head: softmax, or one sigmoid channel."""
    norm_cfg = dict(type='GN', num_groups=2) if norm == 'GN' else dict(type=norm)
    head = dict(num_classes=num_classes)
    if sigmoid:
        loss = dict(type='CrossEntropyLoss', use_sigmoid=True)
        head = dict(num_classes=2, out_channels=1, threshold=0.4, loss_decode=loss)
    return dict(
        type='EncoderDecoder',
        data_preprocessor=dict(
            type='SegDataPreProcessor',
            mean=[123.675, 116.28, 103.53],
            std=[58.395, 57.12, 57.375],
            bgr_to_rgb=True,
            size=crop,
        ),
        backbone=dict(
            type='ResNet',
            depth=18,
            stem_channels=8,
            base_channels=8,
            num_stages=2,
            strides=(1, 1),
            dilations=(1, 1),
            out_indices=(0, 1),
            norm_cfg=norm_cfg,
        ),
        decode_head=dict(
            type='FCNHead', in_channels=16, channels=8, num_convs=1, norm_cfg=norm_cfg, **head
        ),
        test_cfg=dict(mode='whole'),
    )


def write_source(folder, model_cfg=None, seed=0, **settings):
    """Write a config with only a model, and random weights for it. Returns both paths."""
    model_cfg = model_cfg or tiny_model_cfg()
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    config, checkpoint = folder / 'source.py', folder / 'source.pth'
    cfg = Config(dict(default_scope='mmseg', model=model_cfg, **settings))
    config.write_text(''.join(f'{key} = {value!r}\n' for key, value in cfg.to_dict().items()))
    init_default_scope('mmseg')
    content, random_state = _random_checkpoint(repr(cfg.to_dict()['model']), seed)
    checkpoint.write_bytes(content)
    torch.set_rng_state(random_state)
    return config, checkpoint


@lru_cache(16)
def _random_checkpoint(model_text, seed):
    """Hundreds of tests share a few models."""
    from mmseg.registry import MODELS

    torch.manual_seed(seed)
    model = MODELS.build(ConfigDict(ast.literal_eval(model_text)))
    with torch.no_grad():  # real statistics, so that the model predicts several classes
        for _ in range(30):
            model._forward(torch.nn.functional.interpolate(torch.randn(2, 3, 4, 4), (32, 32)))
        for name, parameter in model.named_parameters():
            if name.endswith('conv_seg.bias'):
                parameter.zero_()
    torch.save(dict(state_dict=dict(model.state_dict()), meta={}), file := io.BytesIO())
    return file.getvalue(), torch.get_rng_state()


def write_scenes(folder, count=4, size=(40, 48), num_classes=3, seed=0):
    """Write blocky pictures to ``images`` and their classes to ``labels``. Returns both."""
    rng = np.random.default_rng(seed)
    colours = rng.integers(30, 225, (num_classes, 3))
    images, labels = Path(folder) / 'images', Path(folder) / 'labels'
    images.mkdir(parents=True, exist_ok=True)
    labels.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        blocks = rng.integers(0, num_classes, (4, 4), dtype=np.uint8)
        label = cv2.resize(blocks, size[::-1], interpolation=cv2.INTER_NEAREST)
        image = colours[label] + rng.integers(-25, 25, (*size, 3))
        cv2.imwrite(str(images / f'{index}.png'), image.astype(np.uint8))
        cv2.imwrite(str(labels / f'{index}.png'), label)
    return images, labels


def scenes_dataset():
    """The stock dataset of what `write_scenes` has put in the working directory."""
    steps = 'LoadImageFromFile', 'LoadAnnotations', 'PackSegInputs'
    return dict(
        type='BaseSegDataset',
        img_suffix='.png',
        metainfo=dict(classes=list('abc')),
        data_prefix=dict(img_path='images', seg_map_path='labels'),
        pipeline=[dict(type=name) for name in steps],
    )


def portable_dropout():
    """A context in which every build of torch draws the same masks. With MKL, some don't."""

    def dropout2d(maps, p, training, _):
        if not training:
            return maps
        kept = torch.full((*maps.shape[:2], 1, 1), 1 - p, dtype=torch.double).bernoulli()
        return maps * (kept.to(maps) / (1 - p))

    return patch('torch.nn.functional.dropout2d', dropout2d)
