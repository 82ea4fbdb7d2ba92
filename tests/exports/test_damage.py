"""A damaged export gives an error that names the file and the cause."""

import re

import pytest

from mmhcl import InputError
from tests.exports.writers import WRITERS, cells, put, put_images, read

MASKS = cells(0)
COCO, PACKED = 'annotations/instances_default.json', 'train/_annotations.coco.json'
PNG, TEXT = 'task-1-annotation-1-by-a@b.org-tag-NUCLEUS-0.png', 'labels/train/0.txt'
# The format, its file, what is replaced in it once and by what, and the cause.
DAMAGE = [
    ('coco_runs', COCO, r'.{9}$', '', 'not valid JSON'),
    ('coco_runs', COCO, 'NUCLEUS', 'N\xc9', 'not UTF-8'),
    ('coco_runs', COCO, '"categories"', '"x"', 'no `categories`'),
    ('coco_runs', COCO, '"id": 1', '"id": 0', 'entry 2 of `images`: its id, 0, is that of an'),
    ('coco_runs', COCO, '"id": 7', '"id": 8', 'entry 3 of `categories`: its id'),
    ('coco_runs', COCO, '"category_id": 8', '"category_id": 1', 'annotation 1: .* not listed'),
    ('coco_runs', COCO, '"image_id": 1', '"image_id": 2', 'annotation 3: .* not listed'),
    ('coco_runs', COCO, '"width"', '"height": 1, "width"', "'height' appears twice"),
    ('coco_runs', COCO, r'"width": \d+', '"width": 640', 'was drawn on 640x'),
    ('coco_runs', COCO, r'"size": \[', '"size": [1', 'annotation 1: its mask is'),
    ('coco_runs', COCO, r'"counts": \[', '"counts": [5, ', 'do not add up'),
    ('coco_packed_runs', PACKED, r'("counts": ".{9})[^"]*', r'\g<1>0', 'do not add up'),
    ('coco_packed_runs', PACKED, '("counts": "[^"]*)', r'\1o1', 'do not add up'),
    ('coco_packed_runs', PACKED, '("counts": "[^"]*)', r'\1o', 'do not add up'),
    ('coco_polygons', 'result.json', r'\[\[.*?\]\]', '[]', 'a box does not say'),
    ('coco_polygons', 'result.json', r'\[\[', '[[1, ', 'not pairs'),
    ('coco_polygons', 'result.json', r'\[\[', '[[NaN, 1, ', 'expected a list of numbers'),
    ('coco_polygons', 'result.json', r'\[\[', '[[1e9, 1, ', 'far outside the image'),
    ('coco_polygons', 'result.json', r'\[\[.*?\]', '[[0, 0, 0.5, 0, 0.5, 1]', 'are fractions'),
    ('labelme_polygons', '0.json', '"shapes"', '"x"', 'no `shapes`'),
    ('labelme_polygons', '0.json', '"Cell_Body"', '" "', 'shape 1: .* no name of a class'),
    ('labelme_polygons', '0.json', r'\[\[', '[[1], [', r'shape 1: expected .* \[x, y\]'),
    ('labelme_polygons', '0.json', r'"imageWidth": \d+', '"imageWidth": -1', 'are no size'),
    ('labelme_masks', '0.json', '"mask",', '"cuboid",', 'is none of polygon'),
    ('labelme_masks', '0.json', '"iVBO', '"', 'cannot read its mask'),
    ('labelme_masks', '0.json', r'\[\[\d+', '[[20', 'does not fill its `points`'),
    ('label_studio_brushes', 'project.json', r'(, \d+){9}\]', ']', 'task 1, region 1: .* damaged'),
    ('label_studio_brushes', 'project.json', r'"rle": \[0', '"rle": [1', 'damaged, or not of'),
    ('label_studio_brushes', 'project.json', '"rle"', '"x_"', 'has a class, but no outline'),
    ('label_studio_brushes', 'project.json', '"Cell_Body"', '', 'needs one label'),
    ('label_studio_brushes', 'project.json', '"Cell_Body"', '"a", "b"', 'needs one label'),
    ('label_studio_polygons', 'project.json', r'"annotations": \[', r'\g<0>{}, ', '2 annotations'),
    ('label_studio_polygons', 'project.json', '"to_name": "image"', '"to_name": "b"', 'several im'),
    ('label_studio_polygons', 'project.json', '"original_width": ', r'\g<0>1', 'different sizes'),
    ('label_studio_polygons', 'project.json', '"image": "[^"]*"', '"a": 1', 'not name one image'),
    ('label_studio_pngs', PNG, '(?s)IDAT.*', '', 'cannot read its mask'),
    ('qupath', '0.geojson', r'\[\[\[\[', '[[[[900, 1], [', 'object 1: .* at another scale'),
    ('qupath', '0.geojson', '"features"', '"crs": {"a": 1}, "features"', "a map's coordinates"),
    ('qupath', '0.geojson', '"coordinates"', '"plane": {"z": 3}, "coordinates"', 'of a stack'),
    ('qupath', '0.geojson', 'classification(.*)classification', r'a\1b', 'none of its objects'),
    ('qupath', '0.geojson', 'MultiPolygon', 'Blob', 'no type of geometry'),
    ('qupath', '0.geojson', '(?s).*', '{}', 'no `features`'),
    ('qupath', '0.geojson', '(?s).*', 'true', 'expected a mapping'),
    ('yolo', TEXT, '^1', '2', "line 1: '2' is the id of no class in .*data.yaml"),
    ('yolo', TEXT, '^', '0 0.5 0.5 0.2 0.2\n', 'line 1: it is a box'),
    ('yolo', TEXT, '\n', ' 0.9\n', 'not pairs'),
    ('yolo', TEXT, '\n', ' 12 30\n', 'must be fractions'),
    ('yolo', TEXT, r'\.', ',', 'expected a list of numbers'),
    ('yolo', 'data.yaml', 'nc: 2', 'nc: 3', "`nc` is '3', but `names` has 2"),
    ('yolo', 'data.yaml', 'names', 'kpt_shape: [5, 3]\nnames', 'of key points'),
    ('yolo', 'data.yaml', 'names', 'x', 'no `names`'),
    ('yolo', 'data.yaml', r'\]', '', 'not valid YAML'),
]


@pytest.mark.parametrize('form, name, old, new, cause', DAMAGE)
def test_damage_is_named(form, name, old, new, cause, tmp_path):
    images, labels = put_images(tmp_path / 'images', MASKS), tmp_path / 'labels'
    WRITERS[form](labels, MASKS)
    text, count = re.subn(old, new, (labels / name).read_bytes().decode('latin-1'), count=1)
    put(labels / name, text.encode('latin-1'))
    with pytest.raises(InputError, match=cause) as error:
        read(images, labels)
    assert count and name in str(error.value)


def test_what_is_no_export_is_said_so(tmp_path):
    images, labels = put_images(tmp_path / 'images', MASKS), tmp_path / 'a/b/labels'
    with pytest.raises(InputError, match='scores.json: it is no export of COCO'):
        read(images, put(tmp_path / 'scores.json', dict(mIoU=1)))
    WRITERS['yolo'](labels, MASKS)
    table = (labels / 'data.yaml').rename(tmp_path / 'data.yaml')
    with pytest.raises(InputError, match='0.txt: no data.yaml or classes.txt names'):
        read(images, labels)
    assert len(read(images, labels, label_map=table)[0]) == 2
