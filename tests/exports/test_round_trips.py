"""Random masks come back from every format, through the readers and through the commands."""

import shutil
import tempfile

import cv2
import numpy as np
import pytest
from mmengine import Config

import mmhcl
from mmhcl import InputError
from mmhcl.seg.data.datasets import TargetImages
from mmhcl.teaching.guidance.labelled import LabelledImages
from tests.exports.writers import GROWING, WRITERS, cells, outlines, put, put_images, read


def edges(mask):
    """The pixels that an outline touches."""
    shifts = (0, 0), (0, 1), (1, 0), (1, 1)
    lines = [np.int32(points - shift) for _, points in outlines(mask) for shift in shifts]
    return cv2.polylines(np.zeros_like(mask), lines, True, 1, lineType=4) > 0


@pytest.mark.parametrize('form', WRITERS)
def test_random_masks_come_back(form, tmp_path):
    for seed in range(6):
        masks, labels = cells(seed), tmp_path / f'{seed}/export'
        images = put_images(tmp_path / f'{seed}/images', masks)
        WRITERS[form](labels, masks)
        if seed % 2:  # as it is downloaded, or as a folder that somebody has zipped
            labels = shutil.make_archive(
                labels, 'zip', *[labels] * (seed > 1) or [labels.parent, 'export']
            )
        found, remarks = read(images, labels)
        assert found.keys() == masks.keys() and "count as 'background'" in remarks
        for name, mask in masks.items():
            free = edges(mask) if form in GROWING else False
            assert ((found[name] == mask) | free).all(), seed


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The folder for temporary files."""
    (tmp_path / 'tmp').mkdir()
    monkeypatch.setattr(tempfile, 'tempdir', str(tmp_path / 'tmp'))
    return tmp_path / 'tmp'


def masks_in(folder, count):
    return {
        f'{number}.png': cv2.imread(str(folder / f'{number}.png'), 0) for number in range(count)
    }


def test_the_commands_take_an_archive_as_they_take_its_masks(world, tmp_path, scratch, capsys):
    config, checkpoint, images, _, labels = world
    masks = masks_in(labels, 3)
    for name, mask in masks.items():
        put(tmp_path / 'masks' / name, mask)
    WRITERS['coco_polygons'](tmp_path / 'coco', masks, {index: str(index) for index in range(3)})
    archive = shutil.make_archive(tmp_path / 'coco', 'zip', tmp_path / 'coco')
    label_map = put(tmp_path / 'map.json', dict(classes=['0', '1', '2'], map=[0, 1, 2]))
    options = dict(label_map=label_map, skip_unlabelled=True)

    right = mmhcl.evaluate(config, checkpoint, images, tmp_path / 'masks', **options)
    assert mmhcl.evaluate(config, checkpoint, images, archive, **options) == right
    inputs = TargetImages(images), Config.fromfile(config), {}
    taught = [
        LabelledImages(one, 'auto', label_map).read(*inputs)
        for one in (archive, tmp_path / 'masks')
    ]
    assert taught[0].fingerprint == taught[1].fingerprint and len(taught[0].windows) == 3

    with pytest.raises(InputError, match=r'13 of 16 images have no label in \S+coco.zip'):
        mmhcl.evaluate(config, checkpoint, images, archive, label_map=label_map)
    with pytest.raises(InputError, match=r"coco.zip/result.json holds '\d'") as error:
        mmhcl.evaluate(config, checkpoint, images, archive, skip_unlabelled=True)
    assert str(scratch) not in str(error.value) + capsys.readouterr().out
    assert not list(scratch.glob('mmhcl-labels*'))

    masks['0.png'][:20] = 9
    WRITERS['coco_runs'](tmp_path / 'part', masks, {index: str(index) for index in range(3)})
    mmhcl.evaluate(config, checkpoint, images, tmp_path / 'part', **options)
    assert capsys.readouterr().out.endswith('pixels of the labels (16.7%) are ignored.\n')


def test_untouched_drafts_are_known_in_every_format(world, tmp_path):
    config, checkpoint, _, dark, truth = world
    images = tmp_path / 'images'
    shutil.copytree(dark, images, ignore=lambda _, names: set(names) - {'0.png', '1.png', '2.png'})
    adapted = mmhcl.adapt(config, checkpoint, images, tmp_path / 'run', method='adabn')
    mmhcl.predict(config, adapted, images, tmp_path / 'drafts')
    masks = masks_in(tmp_path / 'drafts/masks', 2) | {'2.png': masks_in(truth, 3)['2.png']}
    right = mmhcl.evaluate(config, checkpoint, images, truth)
    names = {index: one['name'] for index, one in enumerate(right['classes'])}
    for form, write in WRITERS.items():
        write(tmp_path / form / 'export', masks, names)
        result = mmhcl.evaluate(config, checkpoint, images, tmp_path / form / 'export')
        assert result.get('drafts') == ['0.png', '1.png'], form
    with pytest.raises(InputError, match='No image is left to score.*--reviewed'):
        mmhcl.evaluate(config, checkpoint, images, archive := tmp_path / 'run/to_label.zip')
    options = dict(labels=archive, reviewed=True, overwrite=True, prior='none')
    with pytest.raises(InputError, match='would overwrite its input'):
        mmhcl.adapt(config, checkpoint, images, tmp_path / 'run', **options)
