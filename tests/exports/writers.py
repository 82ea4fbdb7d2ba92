"""Masks of CLASSES, written as each labelling tool exports them, and read as the commands do."""

import base64
import json
from itertools import groupby

import cv2
import numpy as np
import shapely
from mmengine import Config
from pycocotools import mask as coco_masks

from mmhcl.images.finding import find_images
from mmhcl.seg.configs.label_conventions import LabelConvention
from mmhcl.seg.data.label_sets import open_labels
from mmhcl.seg.data.reader import ImageReader

CLASSES = ['background', 'cell body', 'nucleus']
NAMES = {1: 'Cell_Body', 2: 'NUCLEUS'}  # as the tools have them
CONVENTION, READER = LabelConvention(Config({})), ImageReader()


def read(images, labels, classes=CLASSES, **options):
    """Each image's classes by its name, and what is said with the result."""
    palette = [[index] * 3 for index in range(len(classes))]
    files = find_images(images)
    with open_labels(files, READER, labels, CONVENTION, classes, palette, **options) as given:
        masks = {file.name: given.files.read(path) for file, path in given.pairs.items()}
        return masks, '\n'.join(given.remarks)


def put(path, content):
    """Write text, bytes, a picture, or else JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = cv2.imencode(path.suffix, content)[1].tobytes()
    elif not isinstance(content, bytes):
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
    path.write_bytes(content)
    return path


def put_images(folder, masks):
    for name, mask in masks.items():
        put(
            folder / name, np.random.default_rng(0).integers(256, size=(*mask.shape, 3), dtype='u1')
        )
    return folder


def cells(seed, count=2):
    """Masks of any size, by their images' names: blobs with holes, and with nuclei in them."""
    rng, masks = np.random.default_rng(seed), {}
    for number in range(count):
        field = cv2.GaussianBlur(rng.normal(size=rng.integers(30, 70, 2)), (0, 0), 3)
        masks[f'{number}.png'] = np.uint8(np.digitize(field, np.quantile(field, [0.4, 0.8])))
    return masks


def parts(mask, names=NAMES):
    """The name and the shapely polygon of each connected part, along the edges of its pixels."""
    for index, name in names.items():
        y, x = np.nonzero(mask == index)
        whole = shapely.coverage_union_all(shapely.box(x, y, x + 1, y + 1)).buffer(0)
        yield from ((name, part) for part in shapely.get_parts(whole) if not part.is_empty)


def outlines(mask, names=NAMES):
    """As ``parts``, in Nx2 points that go round each hole and back, for formats without holes."""
    for name, part in parts(mask, names):
        points = [*part.exterior.coords]
        for hole in part.interiors:
            points += [*hole.coords, points[0]]
        yield name, np.array(points)


def runs(region):
    counts = [len([*run]) for _, run in groupby([False, *region.ravel('F')])]
    return dict(size=region.shape, counts=[counts[0] - 1, *counts[1:]])


def packed_runs(region):
    return dict(
        size=region.shape, counts=coco_masks.encode(np.asfortranarray(region))['counts'].decode()
    )


def coco(masks, encode=None, names=NAMES):
    # Neither the ids nor the order are the model's, and Roboflow adds a class of the project.
    ids = {name: 9 - index for index, name in names.items()}
    categories = [dict(id=id_, name=name) for name, id_ in {'project': 0, **ids}.items()]
    document = dict(categories=categories, images=[], annotations=[])
    for id_, (image, mask) in enumerate(masks.items()):
        document['images'] += [dict(id=id_, file_name=image, height=len(mask), width=len(mask.T))]
        if encode:
            areas = [(name, encode(mask == k)) for k, name in names.items() if k in mask]
        else:
            areas = [(name, [points.ravel().tolist()]) for name, points in outlines(mask, names)]
        for name, area in areas:
            document['annotations'] += [
                dict(image_id=id_, category_id=ids[name], segmentation=area)
            ]
    return document


def brush(region):
    """In runs of RGBA bytes: a header, then 1, the index of a length's bits, a length, a value."""
    values = np.repeat(region.ravel() * 255, 4).tolist()
    bits = f'{len(values):032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}'
    bits += ''.join(f'111{len([*run]) - 1:016b}{value:08b}' for value, run in groupby(values))
    return np.packbits([*map(int, bits)]).tolist()


def task(id_, image, values, size):
    sides = dict(original_height=size[0], original_width=size[1], image_rotation=0)
    results = [
        dict(id=f'r{at}', to_name='image', type=[*value][-1], value=value, **sides)
        for at, value in enumerate(values)
    ]
    data = dict(image=f'/data/upload/3/0a1b2c{id_:02}-{image}')
    return dict(id=id_, data=data, annotations=[dict(id=id_, result=results)], predictions=[])


def label_studio(masks, has_brush=True, names=NAMES):
    tasks = []
    for id_, (image, mask) in enumerate(masks.items(), start=1):
        if has_brush:
            values = [dict(rle=brush(mask == k), brushlabels=[name]) for k, name in names.items()]
        else:
            values = [
                dict(points=(100 * points / mask.shape[::-1]).tolist(), polygonlabels=[name])
                for name, points in outlines(mask, names)
            ]
        tasks.append(task(id_, image, values, mask.shape))
    return tasks


def labelme(image, size, shapes):
    return dict(
        shapes=shapes, imagePath=f'..\\images\\{image}', imageHeight=size[0], imageWidth=size[1]
    )


def feature(name, geometry):
    properties = dict(objectType='annotation', classification=name and dict(name=name))
    return dict(type='Feature', geometry=shapely.geometry.mapping(geometry), properties=properties)


def _each(write):
    """From a writer of one image's file."""

    def write_all(folder, masks, names=NAMES):
        for image, mask in masks.items():
            write(folder / image, image, mask, names)

    return write_all


@_each
def _labelme_polygons(path, image, mask, names):
    shapes = [dict(label=name, points=xy.tolist()) for name, xy in outlines(mask, names)]
    put(path.with_suffix('.json'), labelme(image, mask.shape, shapes))


@_each
def _labelme_masks(path, image, mask, names):
    shapes = []
    for index in names.keys() & set(mask.flat):
        x, y, width, height = cv2.boundingRect(region := np.uint8(mask == index))
        png = base64.b64encode(cv2.imencode('.png', region[y : y + height, x : x + width])[1])
        box = [[x, y], [x + width - 1, y + height - 1]]
        shapes.append(dict(label=names[index], shape_type='mask', points=box, mask=png.decode()))
    put(path.with_suffix('.json'), labelme(image, mask.shape, shapes))


@_each
def _qupath(path, image, mask, names):
    found = [*parts(mask, names)]
    wholes = {name: [part for one, part in found if one == name] for name, _ in found}
    features = [feature(name, shapely.MultiPolygon(each)) for name, each in wholes.items()]
    put(path.with_suffix('.geojson'), dict(type='FeatureCollection', features=features))


def _yolo(folder, masks, names=NAMES):
    listed = [*names.values()][::-1]
    put(folder / 'data.yaml', f'train: train.txt\nnc: {len(listed)}\nnames: {listed}\n')
    put(folder / 'train.txt', '\n'.join(masks))
    for image, mask in masks.items():
        rows = [
            ' '.join([str(listed.index(name)), *map(str, (points / mask.shape[::-1]).flat)])
            for name, points in outlines(mask, names)
        ]
        put((folder / 'labels/train' / image).with_suffix('.txt'), '\n'.join(rows))


def _brush_pngs(folder, masks, names=NAMES):
    tasks = [dict(id=id_, image=image) for id_, image in enumerate(masks, start=1)]
    put(folder / 'project.json', tasks)
    for id_, mask in enumerate(masks.values(), start=1):
        for index, name in names.items():
            file = f'task-{id_}-annotation-{id_}-by-a@b.org-tag-{name.replace("_", "-")}-0.png'
            put(folder / file, np.uint8(mask == index) * 255)


def _one_file(name, make, option):
    return lambda folder, masks, names=NAMES: put(folder / name, make(masks, option, names))


#: Each writes ``(folder, masks, names)``.
WRITERS = dict(
    coco_runs=_one_file('annotations/instances_default.json', coco, runs),
    coco_packed_runs=_one_file('train/_annotations.coco.json', coco, packed_runs),
    coco_polygons=_one_file('result.json', coco, None),
    labelme_masks=_labelme_masks,
    labelme_polygons=_labelme_polygons,
    label_studio_brushes=_one_file('project.json', label_studio, True),
    label_studio_polygons=_one_file('project.json', label_studio, False),
    label_studio_pngs=_brush_pngs,
    qupath=_qupath,
    yolo=_yolo,
)
#: Their tools paint a polygon's outline too.
GROWING = ('labelme_polygons', 'yolo')
