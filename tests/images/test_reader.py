import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from mmengine.dataset import Compose
from mmseg.registry import TRANSFORMS
from PIL import Image

from mmhcl.errors import InputError
from mmhcl.images.finding import ImageFile, UnreadableImage
from mmhcl.seg.data import reader
from mmhcl.seg.data.reader import ImageReader

LOAD = dict(type='LoadImageFromFile')
UNCHANGED = dict(LOAD, color_type='unchanged')
HALVE = dict(type='Resize', scale=(24, 16), keep_ratio=True)
QUARTER = dict(HALVE, scale=(12, 8))
RGB = np.random.default_rng(0).integers(1, 256, (32, 48, 3), dtype=np.uint8)
BGR, GREY = RGB[..., ::-1], RGB[..., :1]


@TRANSFORMS.register_module(force=True)
class LoadBands:
    def __call__(self, results):
        return dict(results, img=np.load(results['img_path']))


@TRANSFORMS.register_module(force=True)
class LoadTwelveBits:
    def __call__(self, results):
        return dict(results, img=(cv2.imread(results['img_path'], -1) >> 4).astype(np.uint8))


@TRANSFORMS.register_module(force=True)
class TakeBands:
    def __init__(self, bands):
        self.bands = bands

    def __call__(self, results):
        return dict(results, img=results['img'][..., self.bands])


def read(path, *pipeline, **options):
    return ImageReader(pipeline, **options).read(ImageFile(path, path.name))


def save(path, pixels, **options):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == '.npy':
        np.save(path, pixels)
    elif pixels.dtype == np.uint8:
        Image.fromarray(pixels.squeeze()).save(path, **options)
    else:
        cv2.imwrite(str(path), pixels)
    return path


@pytest.mark.parametrize('name', ['a.png', 'a.bmp', 'a.tif', 'a.webp', 'é 街.PNG'])
def test_formats(tmp_path, name):
    image = read(save(tmp_path / name, RGB, lossless=True))
    assert np.array_equal(image.pixels, BGR)
    assert (image.valid, image.original_shape, image.is_tile) == (None, (32, 48), False)


def test_grey_and_alpha(tmp_path):
    grey = save(tmp_path / 'grey.png', GREY)
    assert np.array_equal(read(grey).pixels, GREY.repeat(3, axis=2))
    assert np.array_equal(read(grey, dict(LOAD, color_type='grayscale')).pixels, GREY)
    assert np.array_equal(read(save(tmp_path / 'a.png', np.dstack([RGB, GREY]))).pixels, BGR)


def test_exif_rotation_is_applied_as_in_stock_mmseg(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    stored = read(save(tmp_path / 'plain.jpeg', RGB)).pixels
    turned = save(tmp_path / 'turned.JPG', RGB, exif=exif)
    assert np.array_equal(read(turned).pixels, np.rot90(stored, -1))
    assert read(turned).original_shape == (48, 32)
    assert np.array_equal(read(turned, UNCHANGED).pixels, stored)


def test_pixels_equal_the_stock_pipelines(tmp_path):
    steps = [LOAD, HALVE, dict(type='ResizeToMultiple', size_divisor=32), dict(type='CLAHE')]
    path = save(tmp_path / 'a.jpg', RGB)
    stock = Compose([TRANSFORMS.build(step) for step in steps])(dict(img_path=str(path)))
    assert np.array_equal(read(path, *steps).pixels, stock['img'])


@pytest.mark.parametrize('suffix', ['png', 'tif'])
@pytest.mark.parametrize('darkening', [1, 8])
def test_full_range_16_bit(tmp_path, suffix, darkening):
    path = save(tmp_path / f'a.{suffix}', (BGR // darkening).astype(np.uint16) * 257)
    assert np.array_equal(read(path).pixels, BGR // darkening)


@pytest.mark.parametrize('suffix', ['png', 'tif'])
@pytest.mark.parametrize(('low', 'high'), [(0, 256), (0, 4096), (0, 16000), (29000, 31000)])
def test_narrow_16_bit_stops_unless_the_loader_keeps_it(tmp_path, suffix, low, high):
    values = np.random.default_rng(0).integers(low, high, (32, 48, 1), dtype=np.uint16)
    values[0, 0] = 65535  # a hot pixel
    path = save(tmp_path / f'a.{suffix}', values)
    for loader in (LOAD, dict(LOAD, to_float32=True)):
        with pytest.raises(InputError, match=f'a.{suffix} is a 16-bit.*crushes') as caught:
            read(path, loader)
        assert not isinstance(caught.value, UnreadableImage)
    assert np.array_equal(read(path, UNCHANGED).pixels, values)


@pytest.mark.parametrize('suffix', ['tif', 'jp2', 'ppm'])
def test_narrow_16_bit_colour_stops_in_any_format(tmp_path, suffix):
    path, values = tmp_path / f'a.{suffix}', RGB.astype(np.uint16) * 16
    if suffix == 'tif':
        tifffile.imwrite(path, values, bigtiff=True, byteorder='>', photometric='rgb')
    else:
        save(path, values)
    with pytest.raises(InputError, match='is a 16-bit.*crushes'):
        read(path)


def test_a_loader_with_its_own_scale_is_trusted(tmp_path):
    path = save(tmp_path / 'a.png', (GREY // 8).astype(np.uint16) * 16 + 7)
    assert np.array_equal(read(path, dict(type='LoadTwelveBits')).pixels, GREY // 8)


def test_16_bit_under_pillow_is_right_or_stops(tmp_path):
    path = save(tmp_path / 'a.png', GREY.astype(np.uint16) * 257)
    try:
        pixels = read(path, dict(LOAD, imdecode_backend='pillow')).pixels
    except InputError as error:  # most versions of Pillow clip
        assert 'clips at 255' in str(error)
    else:
        assert np.array_equal(pixels[..., :1], GREY)


@pytest.mark.parametrize('dtype', ['float32', 'int16'])
def test_signed_and_float_tiffs(tmp_path, dtype):
    values = GREY.astype(dtype) - 100
    path = save(tmp_path / 'a.tif', values)
    with pytest.raises(InputError, match=f'holds {dtype} values'):
        read(path)
    assert np.array_equal(read(path, UNCHANGED).pixels, values)


@pytest.mark.parametrize('suffix', ['jpg', 'png', 'bmp', 'tif', 'webp'])
def test_any_truncation_is_unreadable(tmp_path, suffix):
    path = save(tmp_path / f'a.{suffix}', RGB)
    data = path.read_bytes()
    for length in [0, *np.random.default_rng(0).integers(1, len(data) - 30, 12)]:
        path.write_bytes(data[:length])
        with pytest.raises(UnreadableImage, match=path.name):
            read(path)


def test_jpeg_ends(tmp_path):
    path = save(tmp_path / 'a.jpg', RGB, comment=b'a thumbnail ends in \xff\xd9')
    whole, data = read(path).pixels, path.read_bytes()
    path.write_bytes(data + b'a motion photo goes on')
    assert np.array_equal(read(path).pixels, whole)
    path.write_bytes(data[:-300] + bytes(300))
    with pytest.raises(UnreadableImage, match='truncated'):
        read(path)


def test_dicom_and_volumes_stop(tmp_path):
    (tmp_path / 'IM0001').write_bytes(bytes(128) + b'DICM' + bytes(20))
    (tmp_path / 'a.nii.gz').write_bytes(b'\x1f\x8b')
    save(tmp_path / 'a.tif', RGB, save_all=True, append_images=[Image.fromarray(RGB)])
    for name in ('IM0001', 'a.nii.gz', 'a.tif'):
        with pytest.raises(InputError, match=f'{name} is a .*volume'):
            read(tmp_path / name)
    volume = save(tmp_path / 'a.npy', np.zeros((2, 4, 4)))
    with pytest.raises(InputError, match='Only 2D'):
        read(volume, dict(type='LoadBiomedicalImageFromFile', decode_backend='numpy'))


def test_tiff_overviews_make_no_volume(tmp_path):
    overview = Image.fromarray(RGB[::2, ::2])
    path = save(tmp_path / 'a.tif', RGB, save_all=True, append_images=[overview])
    assert np.array_equal(read(path).pixels, BGR)


@pytest.mark.parametrize('suffix', ['png', 'jpg', 'tif', 'bmp'])
def test_huge_images_are_refused_from_their_header(tmp_path, suffix):
    layouts = dict(
        png=lambda w, h: struct.pack('>II', w, h),
        jpg=lambda w, h: struct.pack('>HH', h, w),
        tif=lambda w, h: struct.pack('<IHHII', w, 257, 4, 1, h),
        bmp=lambda w, h: struct.pack('<II', w, h),
    )
    path, pack = save(tmp_path / f'a.{suffix}', RGB), layouts[suffix]
    data = path.read_bytes().replace(pack(48, 32), pack(60000, 50000), 1)
    if suffix == 'png':
        data = data[:29] + struct.pack('>I', zlib.crc32(data[12:29])) + data[33:]
    path.write_bytes(data)
    with pytest.raises(InputError, match='60000x50000, past the limit'):
        read(path)


def test_a_large_photograph_is_resized_unless_it_is_placed_or_called_a_tile(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, 'TILE_SIDE', 30)
    photo = cv2.resize(RGB[:2, :3], (48, 32))
    path = save(tmp_path / 'a.png', photo)
    image = read(path, LOAD, QUARTER)
    assert not image.is_tile and np.array_equal(image.pixels, cv2.resize(photo, (12, 8))[..., ::-1])
    steps = LOAD, QUARTER, dict(type='RGB2Gray', weights=(1, 0, 0))
    tiles = [read(path, *steps, tiles=True), read(path, *steps, legacy=True)]
    (tmp_path / 'a.pgw').write_text('2\n0\n0\n-2\n101\n499\n')
    for tile in (*tiles, read(path, *steps)):
        assert tile.is_tile and np.array_equal(tile.pixels[..., 0], photo[..., 2])
    assert read(path, *steps, tiles=False).pixels.shape == (8, 12, 3)
    assert read(path, LOAD, dict(type='Resize', scale_factor=0.25)).pixels.shape == (8, 12, 3)


@pytest.mark.parametrize(
    'name, side, sign',
    [('a.png', 30, 'erases'), ('b.tif', 30, 'a format of maps'), ('c.png', 99, 'has coordinates')],
)
def test_what_may_be_a_tile_is_a_question(tmp_path, monkeypatch, name, side, sign):
    monkeypatch.setattr(reader, 'TILE_SIDE', side)
    path = save(tmp_path / name, RGB)
    (tmp_path / 'c.png.aux.xml').write_text('<PAMDataset><GeoTransform>0, 1, 0, 0, 0, -1')
    with pytest.raises(InputError, match=f'{name} is 48x32.*{sign}.*--tiles.*--no-tiles'):
        read(path, LOAD, QUARTER)
    assert read(path, LOAD, HALVE).pixels.shape == (16, 24, 3)
    assert read(path, LOAD, QUARTER, tiles=False).pixels.shape == (8, 12, 3)
    assert np.array_equal(read(path, LOAD, QUARTER, tiles=True).pixels, BGR)
    exif = Image.Exif()
    exif[271] = 'A camera maker'
    assert read(save(tmp_path / 'd.jpg', RGB, exif=exif), LOAD, QUARTER).pixels.shape == (8, 12, 3)


@pytest.mark.parametrize(
    'name, mode',
    [('a.png', 'RGBA'), ('a.png', 'LA'), ('a.png', 'P'), ('a.webp', 'RGBA'), ('a.tif', 'RGBA')],
)
def test_wholly_transparent_pixels_are_empty(tmp_path, name, mode):
    picture, path = Image.fromarray(with_clear_bonnet()), tmp_path / name
    if mode == 'P':
        indices = Image.fromarray(np.where(bonnet(), 0, GREY[..., 0])).convert('P')
        indices.save(path, transparency=0)
    else:
        picture.convert(mode).save(path, lossless=True)
    for loader in (LOAD, dict(LOAD, color_type='grayscale')):
        assert np.array_equal(read(path, loader).empty, bonnet() == 1)
    assert read(path, legacy=True).empty is None


def test_alpha_is_data_only_if_it_reaches_the_model(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    path = save(tmp_path / 'a.png', with_clear_bonnet(), exif=exif)
    assert np.array_equal(read(path).empty, np.rot90(bonnet(), -1) == 1)
    assert read(path, UNCHANGED).empty is None
    assert read(path, UNCHANGED, dict(type='TakeBands', bands=[3, 2, 1])).empty is None
    image = read(path, UNCHANGED, dict(type='TakeBands', bands=[0, 1, 2]))
    assert np.array_equal(image.empty, bonnet() == 1)


def test_infrared_that_a_tiff_calls_alpha_is_not_transparency(tmp_path):
    tifffile.imwrite(tmp_path / 'a.tif', np.dstack([RGB, np.where(bonnet(), 0, GREY[..., 0])]))
    steps = dict(LOAD, imdecode_backend='tifffile'), dict(type='TakeBands', bands=[0, 1, 2])
    assert read(tmp_path / 'a.tif').empty is None and read(tmp_path / 'a.tif', *steps).empty is None


def with_clear_bonnet():
    alpha = np.where(bonnet(), 0, 255).astype(np.uint8)
    alpha[0] = 1  # which is not wholly transparent
    return np.dstack([RGB, alpha])


def bonnet(shape=(32, 48)):
    mask = np.zeros(shape, np.uint8)
    mask[shape[0] * 3 // 4 :] = 1
    return mask


MASKS = {
    'ones.png': bonnet(),
    'white.jpg': bonnet() * 255,
    'small.png': bonnet((8, 12)),
    'red.png': np.dstack([bonnet() * 255, bonnet() * 0, bonnet() * 0]),
    'opaque.png': np.dstack([bonnet()] * 3 + [bonnet() * 0 + 255]),
    'black on a clear layer.png': np.dstack([bonnet() * 0] * 3 + [bonnet() * 255]),
}


@pytest.mark.parametrize('name', MASKS)
def test_ignore_mask_follows_the_resize(tmp_path, name):
    mask = save(tmp_path / name, MASKS[name])
    image = read(save(tmp_path / 'a.png', RGB), LOAD, HALVE, ignore_mask=mask)
    assert np.array_equal(image.valid, bonnet((16, 24)) == 0)


def test_folder_of_masks(tmp_path):
    masks = save(tmp_path / 'masks/a.png', bonnet()).parent
    save(masks / 'b.jpg.png', 1 - bonnet())
    save(masks / 'c.png', bonnet((32, 32)))
    a, b, c, d = (save(tmp_path / f'{stem}.jpg', RGB) for stem in 'abcd')
    assert np.array_equal(read(a, ignore_mask=masks).valid, bonnet() == 0)
    assert np.array_equal(read(b, ignore_mask=masks).valid, bonnet() == 1)
    with pytest.raises(InputError, match='is 32x32, but c.jpg is 48x32'):
        read(c, ignore_mask=masks)
    with pytest.raises(InputError, match='d.jpg has no ignore mask'):
        read(d, ignore_mask=masks)


def test_padding_is_invalid(tmp_path):
    image = read(save(tmp_path / 'a.png', RGB), LOAD, dict(type='Pad', size_divisor=32))
    assert np.array_equal(image.valid, np.pad(np.ones((32, 48), bool), [(0, 0), (0, 16)]))


@pytest.mark.parametrize(('nodata', 'row'), [(0, 0), ((255, 0, 0), 1), ('0,0,255', 2)])
def test_nodata_needs_every_band_in_the_files_order(tmp_path, nodata, row):
    pixels = RGB.copy()
    pixels[:3] = np.array([[0, 0, 0], [255, 0, 0], [0, 0, 255]])[:, None]
    valid = read(save(tmp_path / 'a.png', pixels), nodata=nodata).valid
    assert np.flatnonzero(~valid).tolist() == list(range(48 * row, 48 * row + 48))


@pytest.mark.parametrize(
    ('fill', 'nodata'),
    [(np.nan, 'nan'), (np.nan, None), (-9999, -9999), (np.finfo('f4').min, -3.4028235e38)],
)
def test_fill_values_do_not_spread(tmp_path, fill, nodata):
    bands = np.tile(np.arange(6, dtype=np.float32), (32, 48, 1))
    bands[23:] = fill
    image = read(save(tmp_path / 'a.npy', bands), dict(type='LoadBands'), HALVE, nodata=nodata)
    assert np.array_equal(image.pixels, np.tile(np.arange(6), (16, 24, 1)))
    assert image.valid[:11].all() and not image.valid[12:].any()


@pytest.mark.parametrize(
    ('nodata', 'message'), [(-9999, 'cannot occur'), ((0, 0), 'has 3 bands'), ('x', 'a number')]
)
def test_impossible_nodata(tmp_path, nodata, message):
    with pytest.raises(InputError, match=message):
        read(save(tmp_path / 'a.png', RGB), nodata=nodata)


def test_a_side_past_the_limit_is_refused(tmp_path):
    path = save(tmp_path / 'a.png', np.zeros((131_073, 1), np.uint8))
    with pytest.raises(InputError, match='a.png is 1x131073, past the limit of 131,072'):
        read(path)
