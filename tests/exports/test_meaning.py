"""What shapes mean: their names, overlaps and gaps, and each tool's own kinds."""

import json

import numpy as np
import pytest
import shapely

from mmhcl import InputError
from tests.exports import writers
from tests.exports.writers import WRITERS, cells, feature, put, put_images, read, task

SIZE = 20, 40


def box(left, top, right, bottom, index=1):
    mask = np.zeros(SIZE, np.uint8)
    mask[top:bottom, left:right] = index
    return mask


@pytest.fixture
def read_one(tmp_path):
    """The classes of a.png by one file, and the remarks."""
    images = put_images(tmp_path / 'images', {'a.png': np.zeros(SIZE)})

    def read_one(content, name='a.json', **options):
        masks, remarks = read(images, put(tmp_path / 'labels' / name, content), **options)
        return masks['a.png'], remarks

    return read_one


def test_a_later_shape_is_on_top_unless_the_earlier_lies_inside_it(read_one):
    nucleus, body = (
        feature('nucleus', shapely.box(4, 4, 8, 8)),
        feature('cell body', shapely.box(2, 2, 12, 12)),
    )
    for order in ([nucleus, body], [body, nucleus]):
        mask, remarks = read_one(order)
        assert np.array_equal(mask, box(2, 2, 12, 12) + box(4, 4, 8, 8))
        assert 'overlap (2.0% of the pixels)' in remarks and '(87.5%) count as' in remarks
    astride = feature('nucleus', shapely.box(10, 4, 14, 8))
    assert [read_one(two)[0][5, 11] for two in ([astride, body], [body, astride])] == [1, 2]
    hole = feature('background', shapely.box(4, 4, 7, 7))
    assert read_one([nucleus, hole, body])[0][6:9, 6].tolist() == [0, 2, 1]
    remarks = read_one([body, body, feature('nucleus', shapely.box(3, 3, 3.2, 9))])[1]
    assert 'overlap' not in remarks and 'shapes that cover no pixel (1)' in remarks


def test_labelme_paints_its_shapes_in_order(read_one):
    def shape(label, kind, *points):
        return dict(label=label, shape_type=kind, points=points)

    shapes = [
        shape('nucleus', 'rectangle', [3, 3], [4, 4]),
        shape('cell body', 'rectangle', [9, 6], [2, 2]),
        shape('__ignore__', 'polygon', [0, 15], [3, 15], [3, 19], [0, 19]),
        shape('nucleus', 'circle', [30, 10], [33, 14]),
        shape('nucleus', 'polygon', [15, 1], [15, 9]),
    ]
    mask, remarks = read_one(writers.labelme('a.png', SIZE, shapes))
    assert np.array_equal(mask[:, :20], (box(2, 2, 10, 7) - np.int16(box(0, 15, 4, 20)))[:, :20])
    assert mask[10, 24:37].tolist() == [0, *[2] * 11, 0] and mask[5, 25] == 0
    assert 'as in LabelMe' in remarks and 'points and lines, left out (1)' in remarks
    mask, remarks = read_one(
        writers.labelme('a.png', SIZE, [shape('nucleus', 'line', [5, 9], [30, 9])])
    )
    assert np.count_nonzero(mask[:, 20]) == 10 and '10 pixels wide' in remarks


def test_label_studios_rectangles_and_ellipses_turn_in_pixels(read_one):
    values = [
        dict(x=25, y=10, width=25, height=20, rotation=90, rectanglelabels=['cell body']),
        dict(x=75, y=50, radiusX=20, radiusY=10, rotation=90, ellipselabels=['nucleus']),
        dict(x=1, y=1, width=0.3, keypointlabels=['nucleus']),
    ]
    mask, remarks = read_one([task(1, 'a.png', values, SIZE)])
    assert np.array_equal(mask == 1, box(6, 2, 10, 12))
    assert [np.count_nonzero((mask == 2).any(axis)) for axis in (0, 1)] == [4, 16]
    assert 'rectangles, filled (1); points and lines, left out (1)' in remarks


@pytest.mark.parametrize('is_short', [False, True], ids=['JSON', 'JSON-MIN'])
def test_the_boxes_that_label_studios_importer_adds_are_no_labels(read_one, is_short):
    def export(**tags):
        if is_short:
            return [dict(id=1, image='a.png', **{tag: [one] for tag, one in tags.items()})]
        whole = task(1, 'a.png', [*tags.values()], SIZE)
        for tag, result in zip(tags, whole['annotations'][0]['result'], strict=True):
            result['from_name'] = tag
        return [whole]

    frame = dict(x=0, y=0, width=50, height=50, rectanglelabels=['cell body'])
    outline = dict(points=[[0, 0], [25, 0], [25, 50], [0, 50]], polygonlabels=['cell body'])
    mask, _ = read_one(export(label_rectangles=frame, labelpolygons=outline))
    assert np.array_equal(mask, box(0, 0, 10, 10))
    with pytest.raises(InputError, match='a.json: task 1: it has only the boxes'):
        read_one(export(label_rectangles=frame))


def test_label_studios_other_ways_to_say_the_same(read_one):
    mask = box(3, 4, 9, 12, 2)
    rle, sides = writers.brush(mask > 0), dict(original_height=20, original_width=40)
    apart = task(1, 'a.png', [dict(rle=rle), dict(rle=rle, labels=['nucleus'])], SIZE)
    for result in apart['annotations'][0]['result']:
        result.update(id='same')
    wrong = task(1, 'a.png', [dict(rle=writers.brush(mask == 0), brushlabels=['nucleus'])], SIZE)
    ignored = dict(apart, predictions=wrong['annotations'])
    ignored['annotations'] = [
        *apart['annotations'],
        dict(wrong['annotations'][0], was_cancelled=True),
    ]
    chosen = dict(apart, annotations=[dict(apart['annotations'][0], ground_truth=True)])
    chosen['annotations'] += wrong['annotations']
    short = dict(id=1, image='/data/local-files/?d=site%201/a.png', annotation_id=1)
    short.update(
        tag=[dict(rle=rle, **sides)], segmentation=[dict(rle=rle, labels=['nucleus'], **sides)]
    )
    for one in (apart, ignored, chosen, short):
        assert np.array_equal(read_one([one])[0], mask)


def test_a_brush_has_soft_edges_and_single_values(read_one):
    """The editor writes values that don't repeat in a list, which its Python library never does."""
    opacities = [0, 40, 100, 150]
    bits = f'{3200:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}001{15:04b}'
    bits += ''.join(f'{0:024b}{one:08b}' for one in opacities) + f'111{3183:016b}{0:08b}'
    value = dict(rle=np.packbits([*map(int, bits)]).tolist(), brushlabels=['nucleus'])
    assert np.array_equal(read_one([task(1, 'a.png', [value], SIZE)])[0], box(2, 0, 4, 1, 2))


def test_qupaths_kinds_of_object(read_one):
    parent = feature(None, shapely.box(0, 0, 40, 20))
    parent['properties']['childObjects'] = [child := feature('?', shapely.box(1, 1, 5, 5))]
    child['properties']['classification'] = dict(names=['Cell', 'Body'])
    others = feature('Ignore*', shapely.box(30, 0, 41, 20)), feature('nucleus', shapely.Point(3, 3))
    mask, remarks = read_one([parent, *others], 'any name.geojson')
    assert np.array_equal(mask, box(1, 1, 5, 5) - np.int16(box(30, 0, 40, 20)))
    assert 'without a class, left out (1); points and lines, left out (1)' in remarks


def test_unpainted_pixels_follow_the_rule_for_masks(read_one):
    road, car = feature('road', shapely.box(0, 0, 4, 4)), feature('car', shapely.box(4, 0, 8, 4))
    classes = ['road', 'sky', 'car']
    mask, remarks = read_one([road, car], classes=classes)
    assert mask[0, [0, 5, 9]].tolist() == [0, 2, -1] and '(96.0%) are ignored' in remarks
    with pytest.raises(
        InputError, match=r"a.json has unpainted pixels, and no label paints 'road'"
    ):
        read_one([car], classes=classes)
    assert read_one([car], classes=classes, label_format='unpainted=sky')[0][0, 0] == 1
    assert read_one([car], classes=['soil', 'car'])[0][0, 0] == 0
    assert read_one([car], classes=['bg', 'car'], label_format='unpainted=ignore')[0][0, 0] == -1
    with pytest.raises(InputError, match='ids is for masks'):
        read_one([car], classes=classes, label_format='ids')


@pytest.mark.parametrize('form', ['coco_runs', 'yolo', 'masks'])
def test_an_unknown_name_shows_the_options_that_mend_it(form, tmp_path):
    masks, names = (
        {'a.png': box(0, 0, 9, 9) + box(20, 0, 29, 9, 2) + box(0, 12, 9, 19, 3)},
        {1: 'cell body', 2: 'Nuclei', 3: 'red dust'},
    )
    images, labels = put_images(tmp_path / 'images', masks), tmp_path / 'labels'
    if form == 'masks':
        put(labels / 'a.png', masks['a.png'])
        put(labels / 'classes.txt', '\n'.join(['background', *names.values()]))
    else:
        WRITERS[form](labels, masks, names)
    with pytest.raises(InputError, match="--add-class Nuclei --add-class 'red dust'") as error:
        read(images, labels)
    message = str(error.value)
    assert 'Nuclei, ' in message and 'are background, cell body, nucleus' in message
    assert "takes 'Nuclei' for 'nucleus'" in message and ('format ids' in message) == (
        form == 'masks'
    )
    (shown,) = (line for line in message.splitlines() if line.startswith('{'))
    assert json.loads(shown) == dict(classes=['background', *names.values()], map=[0, 1, 2])
    found, _ = read(images, labels, label_map=put(tmp_path / 'map.yaml', shown))
    assert found['a.png'][[5, 5, 15], [5, 25, 5]].tolist() == [1, 2, 3]


@pytest.mark.parametrize('form', ['coco_polygons', 'yolo'])
def test_an_image_without_shapes_may_be_empty_or_unlabelled(form, tmp_path):
    masks = cells(0) | {'blank.png': box(0, 0, 0, 0)}
    WRITERS[form](labels := tmp_path / 'labels', masks)
    found, remarks = read(images := put_images(tmp_path / 'images', masks), labels)
    assert not found['blank.png'].any() and 'blank.png. They count as wholly unpainted' in remarks
    for missing in ('skip', 'usual'):
        found, remarks = read(images, labels, missing=missing)
        assert [*found] == ['0.png', '1.png'] and 'count as unlabelled' in remarks

    WRITERS[form](labels, masks | {'1.png': 0 * masks['1.png']})
    with pytest.raises(InputError, match='2 of 3 images have no shape.*--skip-unlabelled'):
        read(images, labels)
    assert len(read(images, labels, label_format='unpainted=background')[0]) == 3


def test_a_submitted_task_without_regions_is_empty_and_an_open_one_is_unlabelled(tmp_path):
    masks = cells(0, count=3)
    tasks = writers.label_studio(masks)
    tasks[1]['annotations'][0]['result'], tasks[2]['annotations'] = [], []
    images, labels = put_images(tmp_path / 'images', masks), put(tmp_path / 'tasks.json', tasks)
    found, _ = read(images, labels, missing='usual')
    assert [*found] == ['0.png', '1.png'] and not found['1.png'].any()
    with pytest.raises(InputError, match='1 of 3 images have no label in .*: 2.png'):
        read(images, labels)
