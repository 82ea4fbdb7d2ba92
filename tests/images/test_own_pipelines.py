"""Files and test steps of the user's own give the masks that plain images do."""

import os
import random

import cv2
import numpy as np
import pytest
import tifffile
from mmseg.datasets import BaseSegDataset
from mmseg.registry import DATASETS, TRANSFORMS
from PIL import Image

import mmhcl
from mmhcl import InputError
from mmhcl.images.array_cache import ArrayCache
from mmhcl.images.finding import ImageFile
from mmhcl.seg.data.reader import ImageReader
from tests.helpers import tiny_model_cfg, write_scenes, write_source
from tests.runs import same, weights

LOAD = dict(type='LoadImageFromFile')
UNCHANGED = dict(LOAD, color_type='unchanged')
VALUES = dict(
    normalise=lambda image: (image - np.float32([104, 116, 124])) / 58,
    standardise=lambda image: (image - image.mean()) / image.std(),
    stretch=lambda image: cv2.normalize(image, None, 0, 255, cv2.NORM_MINMAX),
    gamma=lambda image: (image / 255) ** 2.2,
    invert=lambda image: 255 - image,
    table=lambda image: cv2.LUT(image, np.uint8(np.arange(256) // 2)),  # which takes no floats
)


@TRANSFORMS.register_module(force=True)
class Apply:
    def __init__(self, function):
        self.function = function

    def __call__(self, results):
        return dict(results, img=np.ascontiguousarray(self.function(results['img'])))


@TRANSFORMS.register_module(force=True)
class Permute(Apply):
    def __init__(self, order):
        super().__init__(lambda image: image.transpose(order))


@TRANSFORMS.register_module(force=True)
class LoadArray:
    def __call__(self, results):
        return dict(results, img=np.load(results['img_path']))


@TRANSFORMS.register_module(force=True)
class AddRed:
    def __call__(self, results):
        results['img'][..., 2] = cv2.imread(results['red_path'], 0)
        return results


@DATASETS.register_module(force=True)
class RedByName(BaseSegDataset):
    def load_data_list(self):
        items = super().load_data_list()
        return [dict(one, red_path=one['img_path'].replace('/two/', '/red/')) for one in items]


@DATASETS.register_module(force=True)
class RedByPrefix(BaseSegDataset):
    def get_data_info(self, index):
        item = super().get_data_info(index)
        name = os.path.relpath(item['img_path'], self.data_prefix['img_path'])
        return dict(item, red_path=os.path.join(self.data_prefix['red_path'], name))


@pytest.fixture(scope='module')
def source(tmp_path_factory):
    return write_source(tmp_path_factory.mktemp('model'))


def read(path, *pipeline):
    return ImageReader(pipeline).read(ImageFile(path, path.name))


def masks(source, images, out, *pipeline, **options):
    options.setdefault('cfg_options', dict(test_pipeline=list(pipeline)))
    written = mmhcl.predict(*source, images, out, **options)['images']
    return np.stack([Image.open(entry['mask']) for entry in written])


@pytest.mark.parametrize('values', VALUES)
def test_a_step_that_moves_pixels_and_changes_them_is_undone(tmp_path, values):
    rng = random.Random(values)
    for mode in ('reflect', 'symmetric', 'edge', 'constant') * 3:
        shape, turns = (rng.randint(30, 130), rng.choice([64, 121, 300])), rng.randrange(4)
        pads = [(rng.randrange(12), rng.randrange(25)) for _ in shape]
        factor = rng.choice([1, 1, 0.5, 1.5])
        size = [int(side * factor) for side in shape[::-1]]

        def step(image, mode=mode, turns=turns, pads=pads, size=size):
            image = np.rot90(cv2.resize(image, size), turns)
            return VALUES[values](np.pad(image, [*pads, (0, 0)], mode))

        pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
        cv2.imwrite(str(tmp_path / 'a.png'), pixels)
        place = read(tmp_path / 'a.png', LOAD, dict(type='Apply', function=step)).placement
        margins = [
            (s.start, side - s.stop) for s, side in zip(place.window, place.after, strict=True)
        ]
        np.testing.assert_allclose(margins, pads, atol=factor != 1)  # a resize blurs the edge
        np.testing.assert_allclose(place.kept, [(0, 0), shape], atol=0.01 if factor == 1 else 2.1)
        assert np.array_equal(place.turn_back(np.rot90(pixels, turns)), pixels)


@pytest.mark.parametrize(
    'function',
    [
        lambda image: image - cv2.GaussianBlur(image, (0, 0), 3).astype(np.float32),
        lambda image: cv2.GaussianBlur(image, (0, 0), 4) / 255,
        lambda image: cv2.Canny(image, 50, 150),
        lambda image: cv2.createCLAHE(2).apply(image[..., 0]),
        lambda image: image * np.linspace(0.3, 1, image.shape[1])[:, None],
    ],
)
@pytest.mark.parametrize('size', [(90, 70), (40, 50)])
def test_filters_move_nothing(tmp_path, function, size):
    images, _ = write_scenes(tmp_path, 1, (70, 90))
    step = dict(type='Apply', function=lambda image: function(cv2.resize(image, size)))
    np.testing.assert_allclose(
        read(images / '0.png', LOAD, step).placement.matrix,
        np.diag([size[1] / 70, size[0] / 90, 1]),
    )


@pytest.mark.parametrize('order', [(1, 2, 0), (2, 1, 0)])
def test_a_band_on_each_page(tmp_path, source, order):
    images, _ = write_scenes(tmp_path, 1)
    planes = cv2.imread(str(images / '0.png')).transpose(np.argsort(order))
    tifffile.imwrite(tmp_path / '0.tif', planes, photometric='minisblack')
    steps = dict(LOAD, imdecode_backend='tifffile'), dict(type='Permute', order=order)
    found = masks(source, tmp_path / '0.tif', tmp_path / 'a', *steps)
    assert np.array_equal(found, masks(source, images, tmp_path / 'b', LOAD))


@pytest.mark.parametrize('shape', [(40, 48, 3), (20, 24, 100), (100, 20, 24)])
def test_bands_may_lie_first_anywhere_in_the_pipeline(tmp_path, shape):
    pixels = np.random.default_rng(0).random(shape, np.float32)
    np.save(tmp_path / 'first.npy', pixels.transpose(2, 0, 1))
    np.save(tmp_path / 'last.npy', pixels)
    for name, order in (('first', (1, 2, 0)), ('last', (2, 0, 1)), ('last', (0, 1, 2))):
        steps = dict(type='LoadArray'), dict(type='Permute', order=order)
        image = read(tmp_path / f'{name}.npy', *steps)
        assert np.array_equal(image.pixels, pixels) and image.original_shape == shape[:2]


@pytest.mark.parametrize('kind', ['RedByName', 'RedByPrefix'])
def test_a_dataset_names_a_second_file(tmp_path, source, kind):
    images, _ = write_scenes(tmp_path, 2)
    for path in images.iterdir():
        pixels = cv2.imread(str(path))
        for folder, part in (('two', pixels * np.uint8([1, 1, 0])), ('red', pixels[..., 2])):
            (tmp_path / folder / 'day').mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(tmp_path / folder / 'day' / path.name), part)
    prefixes = dict(img_path='two', red_path='red') if kind == 'RedByPrefix' else {}
    dataset = dict(type=kind, data_root='gone', data_prefix=prefixes, ann_file='gone.txt')
    dataset.update(metainfo=dict(classes=list('abc')), pipeline=[LOAD, dict(type='AddRed')])
    options = dict(cfg_options=dict(test_dataloader=dict(dataset=dataset)))
    found = masks(source, tmp_path / 'two', tmp_path / 'a', **options)
    assert np.array_equal(found, masks(source, images, tmp_path / 'b', LOAD))

    dataset['data_root'] = str(tmp_path)  # whose second files are not those of other images
    with pytest.raises(InputError, match=f'{kind} (gives .*0.png itself as its|also reads) red_'):
        masks(source, images, tmp_path / 'c', **options)


@pytest.mark.parametrize('steps', [[], [dict(type='Apply', function=np.float32)]])
def test_a_mix_of_8_and_16_bits_stops_unless_the_pipeline_evens_it_out(tmp_path, source, steps):
    images, labels = write_scenes(tmp_path, 2)
    expected = mmhcl.evaluate(*source, images, labels)['mIoU']
    cv2.imwrite(str(images / '1.png'), cv2.imread(str(images / '1.png')) * np.uint16(257))
    options = dict(cfg_options=dict(test_pipeline=[UNCHANGED, *steps]))
    for command, last in ((mmhcl.evaluate, labels), (mmhcl.predict, tmp_path / 'out')):
        with pytest.raises(InputError, match='0.png has 3 of uint8, 1.png has 3 of uint16'):
            command(*source, images, last, **options)
    assert not list(tmp_path.glob('out/masks/*'))
    even = dict(type='Apply', function=lambda image: image / (np.iinfo(image.dtype).max // 255))
    for pipeline in ([LOAD], [UNCHANGED, even]):
        scores = mmhcl.evaluate(*source, images, labels, cfg_options=dict(test_pipeline=pipeline))
        assert scores['mIoU'] == expected


def test_an_image_of_a_size_that_the_model_refuses_is_padded(tmp_path):
    model = tiny_model_cfg()
    model['backbone'] = dict(type='UNet', base_channels=1)  # which takes multiples of 16
    model['decode_head']['in_index'] = 0
    source = write_source(tmp_path / 'model', model)
    images, _ = write_scenes(tmp_path, 1, (24, 24))
    padded = masks(source, images, tmp_path / 'a', LOAD, dict(type='Pad', size=(32, 32)))
    assert np.array_equal(masks(source, images, tmp_path / 'b', LOAD), padded)
    with pytest.raises(InputError, match='model fails on .*0.png, an input of 24x24 with 2 band'):
        masks(
            source, images, tmp_path / 'c', LOAD, dict(type='Apply', function=lambda x: x[..., 1:])
        )


def test_every_command_takes_images_for_tiles_if_told(tmp_path, source):
    images, labels = write_scenes(tmp_path, 2)
    resize = dict(type='Resize', scale=(16, 16))
    options = dict(tiles=True, cfg_options=dict(test_pipeline=[LOAD, resize]))
    assert np.array_equal(
        masks(source, images, tmp_path / 'a', **options),
        masks(source, images, tmp_path / 'b', LOAD),
    )
    assert mmhcl.evaluate(*source, images, tmp_path / 'b/masks', **options)['mIoU'] == 100
    adapted = [
        weights(mmhcl.adapt(*source, images, tmp_path / name, method='tent', iters=2, **given))
        for name, given in dict(told=options, plain={}).items()
    ]
    assert same(*adapted)


def test_check_copies_no_images(tmp_path, source, monkeypatch):
    stored = []
    monkeypatch.setattr(ArrayCache, 'store', stored.append)
    result = mmhcl.check(*source, write_scenes(tmp_path)[0], prior='none', scale=1)
    assert result['images']['used'] == 4 and not stored
