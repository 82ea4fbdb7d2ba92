"""Submissions, read back as the servers' instructions say that they are."""

import fnmatch
import zipfile

import cv2
import numpy as np
import pytest
import torch
from mmengine import Config

import mmhcl
from mmhcl.errors import InputError
from mmhcl.images.finding import find_images
from mmhcl.labels.cityscapes import LABEL_IDS
from mmhcl.seg.inference.predictor import Predictor
from mmhcl.seg.models.segmentors import build_segmentor
from tests.helpers import tiny_model_cfg, write_scenes, write_source

FRAMES = 'GOPR0364_frame_000001', 'GP010364_frame_000020'
CITIES = 'berlin_000000_000019', 'bonn_000001_000019'


@pytest.fixture(scope='module')
def source(tmp_path_factory):
    return write_source(tmp_path_factory.mktemp('model'), tiny_model_cfg(19))


def lay_out(folder, names):
    images, _ = write_scenes(folder, count=len(names))
    for index, name in enumerate(names):
        (images / str(index)).mkdir()
        (images / f'{index}.png').rename(images / str(index) / name)
    return images


def stock_probabilities(source, path):
    model = build_segmentor(Config.fromfile(source[0]).model).eval()
    model.load_state_dict(torch.load(source[1])['state_dict'])
    image = torch.from_numpy(cv2.imread(str(path))).permute(2, 0, 1)
    with torch.no_grad():
        return model.test_step(dict(inputs=[image]))[0].seg_logits.data.softmax(0).numpy()


@pytest.mark.parametrize(
    'server, frames, ending, folders',
    [
        ('acdc', FRAMES, '_rgb_anon.png', 'labelTrainIds'),
        ('dark-zurich', FRAMES, '_rgb_anon.png', 'labelTrainIds labelTrainIds_invalid confidence'),
        ('cityscapes', CITIES, '_leftImg8bit.png', 'labelIds'),
    ],
)
def test_the_zip_holds_what_the_server_looks_for(
    tmp_path, source, monkeypatch, server, frames, ending, folders
):
    warnings = []
    monkeypatch.setattr('mmhcl.seg.benchmarks.submissions.warn', warnings.append)
    images = lay_out(tmp_path, [frame + ending for frame in frames])
    stale = tmp_path / 'out/submission' / folders.split()[0] / f'{frames[0]}_old.png'
    stale.parent.mkdir(parents=True)
    stale.touch()
    result = mmhcl.predict(*source, images, tmp_path / 'out', submission=server, overwrite=True)
    assert 'holds the predictions of 2.' in warnings[0]
    with zipfile.ZipFile(result['submission']) as archive:
        assert {name.split('/')[0] for name in archive.namelist()} == set(folders.split())
        for index, frame in enumerate(frames):
            probabilities = stock_probabilities(source, images / f'{index}/{frame}{ending}')
            for folder in folders.split():
                (name,) = fnmatch.filter(archive.namelist(), f'{folder}/{frame}*.png')
                found = cv2.imdecode(np.frombuffer(archive.read(name), np.uint8), -1)
                if folder == 'confidence':
                    assert found.dtype == np.uint16
                    np.testing.assert_allclose(found / 65535, probabilities.max(0), atol=1e-4)
                else:
                    ids = np.uint8(LABEL_IDS if folder == 'labelIds' else range(19))
                    np.testing.assert_array_equal(found, ids[probabilities.argmax(0)], strict=True)


@pytest.mark.parametrize(
    'server, names, message',
    [
        ('kitti', ['a.png'], 'choose from acdc'),
        ('acdc', [f'{FRAMES[0]}_rgb_ref_anon.png'], 'without the reference images'),
        ('acdc', [f'{FRAMES[0]}_rgb_anon.png', f'{FRAMES[0]}_rgb.png'], 'the same frame'),
    ],
)
def test_what_a_server_would_reject_is_refused_at_once(tmp_path, source, server, names, message):
    with pytest.raises(InputError, match=message):
        mmhcl.predict(*source, lay_out(tmp_path, names), tmp_path / 'out', submission=server)
    assert not (tmp_path / 'out').exists()


def test_a_submission_needs_19_classes_and_whole_images(tmp_path):
    images = lay_out(tmp_path, [f'{FRAMES[0]}_rgb_anon.png'])
    with pytest.raises(InputError, match='19 classes, and this one has 3'):
        mmhcl.predict(*write_source(tmp_path), images, tmp_path / 'out', submission='acdc')
    crops = [dict(type='LoadImageFromFile'), dict(type='CenterCrop', crop_size=32)]
    source = write_source(tmp_path, tiny_model_cfg(19), test_pipeline=crops)
    with pytest.raises(InputError, match='crops it'):
        mmhcl.predict(*source, images, tmp_path / 'out', submission='acdc')


def test_a_query_heads_confidence_is_its_share_of_the_scores(tmp_path, source, monkeypatch):
    monkeypatch.setattr('mmhcl.seg.inference.predictor.is_query_head', lambda head: True)
    predictor = Predictor(Config.fromfile(source[0]), source[1])
    scores = torch.tensor([0.3, 0.1, *[0.0] * 17]).view(1, 19, 1, 1).repeat(1, 1, 40, 48)
    monkeypatch.setattr(predictor.model, 'inference', lambda *_: scores)
    (file,) = find_images(write_scenes(tmp_path, count=1)[0])
    classes, confidence = predictor.segment_with_confidence(predictor.reader.read(file))
    assert not classes.any() and np.allclose(confidence, 0.75)
