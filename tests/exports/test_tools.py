"""Against the tools' own writers and painters. Each test skips where its tool is not installed."""

import numpy as np
import pytest

import mmhcl
from tests.exports import writers
from tests.exports.writers import CLASSES, NAMES, cells, put, put_images, read

TAGS = '<View><Image name="image" value="$image"/><{0} name="tag" toName="image">{1}</{0}></View>'
LABELS = ''.join(f'<Label value="{name}"/>' for name in NAMES.values())


def test_labelme_paints_the_same(tmp_path):
    files = pytest.importorskip('labelme._label_file')
    from labelme import utils

    counts = dict(polygon=7, rectangle=2, circle=2, line=2, linestrip=4, point=1, mask=2)
    for seed in range(30):
        rng, shapes = np.random.default_rng(seed), []
        for kind in rng.permutation([*counts]).tolist():
            shape = dict(points=rng.uniform(0, [120, 90], (counts[kind], 2)).tolist(), mask=None)
            if kind == 'mask':
                x, y = rng.integers(60, size=2).tolist()
                shape['points'] = [[x, y], [x + 19, y + 9]]
                shape['mask'] = utils.img_arr_to_b64(rng.integers(2, size=(10, 20), dtype='u1'))
            shapes.append(dict(shape, label=CLASSES[rng.integers(1, 3)], shape_type=kind))
        put_images(tmp_path, {'a.png': np.zeros((90, 120))})
        sides = dict(image_height=90, image_width=120)
        files.write_label_file(
            path := str(tmp_path / 'a.json'), shapes=shapes, image_path='a.png', **sides
        )
        ids = {name: index for index, name in enumerate(CLASSES)}
        theirs, _ = utils.shapes_to_label((90, 120), files.read_label_file(path).shapes, ids)
        assert np.array_equal(read(tmp_path / 'a.png', tmp_path)[0]['a.png'], theirs), seed


@pytest.mark.parametrize('form', ['JSON', 'JSON_MIN', 'BRUSH_TO_PNG', 'COCO', 'YOLO'])
def test_label_studios_exports(form, tmp_path):
    converter = pytest.importorskip('label_studio_sdk.converter.converter')
    from label_studio_sdk.converter.brush import mask2rle

    has_brush = form not in ('COCO', 'YOLO')
    tags = TAGS.format('BrushLabels' if has_brush else 'PolygonLabels', LABELS)
    for seed in range(10):
        masks, folder = cells(seed), tmp_path / str(seed)
        tasks = writers.label_studio(masks, has_brush)
        for task, mask in zip(tasks, masks.values(), strict=True):
            task['annotations'][0]['completed_by'] = 1
            for index, result in enumerate(task['annotations'][0]['result'], start=1):
                result['from_name'] = 'tag'
                if has_brush:
                    result['value']['rle'] = mask2rle(np.uint8(mask == index) * 255)
        source = put(folder / 'tasks.json', tasks)
        uploads = {
            task['data']['image'].removeprefix('/data/'): mask
            for task, mask in zip(tasks, masks.values(), strict=True)
        }
        upload = str(put_images(folder, uploads) / 'upload')
        tool = converter.Converter(tags, str(folder), upload_dir=upload)
        (folder / 'out').mkdir()
        tool.convert(str(source), str(folder / 'out'), form, is_dir=False)
        found, _ = read(put_images(folder / 'photos', masks), folder / 'out')
        for name, mask in masks.items():
            assert (found[name] == mask).mean() >= (0.75 if form == 'YOLO' else 1), seed


def test_drafts_come_back_whole_through_label_studios_importer(world, tmp_path):
    importer = pytest.importorskip('label_studio_sdk.converter.imports.coco')
    mmhcl.adapt(*world[:3], tmp_path, method='source')
    importer.convert_coco_to_ls(str(tmp_path / 'to_label.json'), tasks := str(tmp_path / 'ls.json'))
    with pytest.raises(mmhcl.InputError, match='--reviewed'):
        mmhcl.evaluate(*world[:3], tasks, skip_unlabelled=True, against=world[1])
    assert mmhcl.evaluate(*world[:3], tasks, skip_unlabelled=True, reviewed=True)['mIoU'] == 100


def test_ultralytics_paints_the_same(tmp_path):
    utils = pytest.importorskip('ultralytics.data.utils')
    images = put_images(tmp_path / 'images', {'a.png': np.zeros((90, 120))})
    put(tmp_path / 'data.yaml', 'names: {0: nucleus}')
    for seed in range(30):
        points = np.random.default_rng(seed).uniform(size=(7, 2)).round(6)
        put(tmp_path / 'labels/a.txt', ' '.join(['0', *map(str, points.flat)]))
        theirs = utils.polygon2mask((90, 120), [(points * [120, 90]).ravel()], color=2)
        assert np.array_equal(read(images, tmp_path / 'labels')[0]['a.png'], theirs), seed
