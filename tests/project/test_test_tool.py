"""``tools/test.py`` takes the flags of mmseg's."""

import re
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from mmhcl.seg.configs.reading import load_config
from mmhcl.seg.inference.testing import SCALES, augment
from mmhcl.seg.models.segmentors import build_segmentor
from tests.helpers import scenes_dataset, tiny_model_cfg, write_scenes, write_source
from tests.project.test_docs import examples
from tests.runs import tool, weights


def write_project(sigmoid=False, **settings):
    write_scenes('.', count=2, num_classes=2 if sigmoid else 3)
    dataset = dict(scenes_dataset(), metainfo=dict(classes=list('ab' if sigmoid else 'abc')))
    loader = dict(batch_size=1, dataset=dataset, sampler=dict(type='DefaultSampler', shuffle=False))
    settings = dict(test_dataloader=loader, test_evaluator=dict(type='IoUMetric')) | settings
    model = tiny_model_cfg(sigmoid=sigmoid)
    model['decode_head']['threshold'] = 0.5 if sigmoid else None
    write_source('.', model, test_cfg={}, **settings)
    Path('adapt.py').write_text(examples('configs.md')[0])


@torch.no_grad()
def averaged(mirrors):
    """The probabilities of image 0, over the scales and these flips."""
    model = build_segmentor(load_config('source.py').model).eval()
    model.load_state_dict(weights('source.pth'))
    views = []
    for scale in SCALES:
        image = cv2.resize(cv2.imread('images/0.png'), None, fx=scale, fy=scale)
        data = dict(inputs=[torch.from_numpy(image).permute(2, 0, 1)])
        inputs = model.data_preprocessor(data)['inputs']
        for axes in mirrors:
            logits = F.interpolate(model(inputs.flip(axes)), image.shape[:2], mode='bilinear')
            logits = F.interpolate(logits.flip(axes), (40, 48), mode='bilinear')[0]
            views.append(logits.softmax(0) if len(logits) > 1 else logits.sigmoid())
    return torch.stack(views).mean(0).numpy()


@pytest.mark.parametrize('sigmoid', [False, True])
def test_tta_writes_and_paints_the_average_of_the_views(tmp_path, monkeypatch, sigmoid):
    monkeypatch.chdir(tmp_path)
    swapped = [(0, 1)] if sigmoid else None  # then a mirror image has other classes
    write_project(
        sigmoid, train_pipeline=[dict(type='RandomFlip', prob=0.5, swap_seg_labels=swapped)]
    )
    flags = '--tta', '--out', 'masks', '--show-dir', 'painted'
    assert re.search(r'mIoU: \d', tool('test.py', 'adapt.py', 'source.pth', *flags).stdout)
    expected = averaged([[]])[0] > 0.5 if sigmoid else averaged([[], [3]]).argmax(0)
    assert len(np.unique(expected)) > 1
    assert np.mean(cv2.imread('masks/0.png', cv2.IMREAD_GRAYSCALE) == expected) > 0.998
    assert len(list(Path('painted').rglob('*.png'))) == 2


def test_tta_goes_by_the_dataloader_and_not_by_a_leftover_variable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    leftover = [dict(type='RandomFlip', prob=0.5)]
    write_project(train_pipeline=leftover, train_dataloader=dict(dataset=scenes_dataset()))
    augment(cfg := load_config('source.py'))
    assert 'RandomFlip' not in str(cfg.test_dataloader)


def test_mapped_classes_are_painted_and_labels_are_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_project(
        test_evaluator=dict(type='MappedIoUMetric', class_map=[1, 1, 1], classes=['x', 'y', 'z'])
    )
    cv2.imwrite('labels/0.png', np.ones((40, 48), np.uint8))
    tool('test.py', 'source.py', 'source.pth', '--show-dir', 'painted')
    truth, predicted = np.hsplit(cv2.imread(str(min(Path('painted').rglob('*.png')))), 2)
    assert np.array_equal(truth, predicted)

    result = tool('test.py', 'source.py', 'source.pth', '--out', 'labels', check=False)
    assert 'would replace' in result.stderr and cv2.imread('labels/0.png').min() == 1
