"""The masks that go out to labelling tools."""

import json
import zipfile

import cv2
import numpy as np
import pytest

import mmhcl
from mmhcl import InputError
from mmhcl.images.finding import find_images
from mmhcl.labels.draft_files import DraftFiles
from mmhcl.labels.outlines import coco_annotations
from tests.runs import SHORT_RUNS

coco = pytest.importorskip('pycocotools.coco')


def test_polygons_hold_just_the_pixels_of_lines_specks_and_holes():
    rng = np.random.default_rng(0)
    for number in range(60):
        noise = rng.random(rng.integers(1, 40, 2))
        region = cv2.blur(noise, (1 + number % 4,) * 2) > rng.uniform(0.35, 0.6)
        painted = np.zeros(region.shape, int)
        for one in coco_annotations(region):
            (runs,) = coco.maskUtils.frPyObjects(one['segmentation'], *region.shape)
            assert one['area'] == coco.maskUtils.area(runs)
            assert one['bbox'] == coco.maskUtils.toBbox(runs).tolist()
            painted += coco.maskUtils.decode(runs)
        assert np.array_equal(painted, region), number


def test_both_files_hold_the_same_masks_and_no_class_on_nodata(world, tmp_path):
    config, checkpoint, images, _, _ = world
    (tmp_path / 'images/sub').mkdir(parents=True)
    image = cv2.imread(str(images / '0.png'))
    image[:10] = 0
    cv2.imwrite(str(tmp_path / 'images/sub/a.png'), image)
    mmhcl.adapt(
        config, checkpoint, tmp_path / 'images', tmp_path / 'out', method='source', nodata=0
    )

    with zipfile.ZipFile(tmp_path / 'out/to_label.zip') as archive:
        png = np.frombuffer(archive.read('SegmentationClass/sub/a.png'), np.uint8)
        lines = [line.split(':') for line in archive.read('labelmap.txt').decode().splitlines()[1:]]
    picture, colours = cv2.imdecode(png, 1), {one[0]: json.loads(f'[{one[1]}]') for one in lines}
    assert not picture[:10].any() and picture[10:].any(2).all()
    dataset, painted = coco.COCO(tmp_path / 'out/to_label.json'), np.zeros_like(picture)
    for one in dataset.anns.values():
        painted[dataset.annToMask(one) > 0] = colours[dataset.cats[one['category_id']]['name']][
            ::-1
        ]
    assert np.array_equal(painted, picture) and dataset.imgs[1]['file_name'] == 'sub/a.png'

    # The drafts are still known once the model has a further class.
    palette = [colours[f'class_{index}'] for index in range(3)]
    wider = DraftFiles(['class_0', 'class_1', 'class_2', 'car'], [*palette, [1, 2, 3]])
    assert len(list(wider.copies(find_images(tmp_path / 'images')[0]))) == 1


def test_check_writes_coco_by_the_suffix_and_spares_a_corrected_one(world, tmp_path):
    inputs, path = world[:3], tmp_path / 'next.JSON'
    options = dict(to_label=path, prior='none', cfg_options=SHORT_RUNS['default'])
    suggested = mmhcl.check(*inputs, **options)['suggested_images']
    assert {one['file_name'] for one in coco.COCO(path).imgs.values()} == {*suggested}
    path.write_text(path.read_text().replace('"category_id": 1', '"category_id": 2', 1))
    with pytest.raises(InputError, match='next.JSON exists'):
        mmhcl.check(*inputs, **options)


def test_nothing_is_written_without_a_mask(world, tmp_path):
    (tmp_path / 'images').mkdir()
    for name in ('a.png', 'a.jpg'):  # which no tool could tell apart
        cv2.imwrite(str(tmp_path / 'images' / name), cv2.imread(str(world[2] / '0.png')))
    mmhcl.adapt(*world[:2], tmp_path / 'images', tmp_path / 'out', method='source')
    assert not list(tmp_path.glob('out/to_label*'))
