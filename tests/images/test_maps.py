"""GeoTIFFs: their bands, their empty pixels and their coordinates, in every command."""

import os
import sys

import cv2
import numpy as np
import pytest
import tifffile
import torch
from mmengine import Config
from PIL import Image

import mmhcl
from mmhcl.errors import InputError
from mmhcl.images import rasters
from mmhcl.images.finding import ImageFile, UnreadableImage, find_images
from mmhcl.seg.data import maps, reader
from mmhcl.seg.data.datasets import TargetImages
from mmhcl.seg.data.reader import ImageReader
from mmhcl.seg.inference import predictor
from mmhcl.seg.inference.results import ResultWriter
from mmhcl.seg.models.segmentors import build_segmentor
from tests.commands.test_resume import cut_off
from tests.helpers import IS_FORK, tiny_model_cfg, write_scenes, write_source
from tests.runs import python, same, weights

rasterio = pytest.importorskip('rasterio')

LOAD = dict(type='LoadImageFromFile')
UNCHANGED = dict(LOAD, color_type='unchanged')
BANDS = dict(type='LoadRasterBandsFromFile')
PLACE = dict(crs='EPSG:32632', transform=rasterio.Affine(0.5, 0.1, 465e3, 0.1, -0.5, 5247e3))
SHAPE = 40, 48
BORDER = np.add.outer(np.arange(40), np.arange(48)) < 25  # a corner, as of a turned swath


def noise(count, dtype=np.uint8):
    high = 255 if dtype == np.uint8 else 30_000
    return np.random.default_rng(0).integers(1, high, (*SHAPE, count)).astype(dtype)


def save(path, pixels, fill=None, valid=None, **options):
    """Write a GeoTIFF, with ``fill`` in its border."""
    pixels = pixels.copy()
    if fill is not None:
        pixels[BORDER] = fill
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, count = pixels.shape
    layout = dict(height=height, width=width, count=count, dtype=pixels.dtype)
    with rasterio.open(path, 'w', 'GTiff', **layout, **PLACE | options) as file:
        file.write(np.moveaxis(pixels, 2, 0))
        if valid is not None:
            file.write_mask(valid)
    return path


def read(path, *pipeline, by_windows=False, **options):
    return ImageReader(pipeline, **options).read(ImageFile(path, path.name), by_windows)


def png(path):
    return np.asarray(Image.open(path))


def model_of(count):
    model = tiny_model_cfg()
    means = 1 if IS_FORK else count  # its preprocessor takes only one or three
    model['data_preprocessor'].update(mean=[15e3] * means, std=[4e3] * means, bgr_to_rgb=False)
    model['backbone']['in_channels'] = count
    return model


def write_model(folder, model, **settings):
    """As ``write_source``, for any number of bands."""
    config, checkpoint = folder / 'model.py', folder / 'model.pth'
    config.write_text(''.join(f'{k} = {v!r}\n' for k, v in dict(settings, model=model).items()))
    torch.manual_seed(0)
    state = build_segmentor(Config.fromfile(config).model).state_dict()
    torch.save(dict(state_dict=state), checkpoint)
    return config, checkpoint


@pytest.fixture(scope='module')
def source(tmp_path_factory):
    return write_source(tmp_path_factory.mktemp('model'))


@pytest.fixture
def tiles(monkeypatch):
    """Make the tests' images tiles, of several strips and windows."""
    monkeypatch.setattr(reader, 'TILE_SIDE', 30)
    monkeypatch.setattr(predictor, 'MIN_WINDOW', 16)
    monkeypatch.setattr(rasters, '_STRIP_ROWS', 16)


@pytest.mark.parametrize(
    'count, dtype, loader',
    [
        *[(count, dtype, LOAD) for count in (1, 3) for dtype in (np.uint8, np.uint16)],
        *[(count, np.uint16, UNCHANGED) for count in (1, 3)],
        *[(count, np.float32, UNCHANGED) for count in (1, 3, 4)],
        (3, np.uint8, dict(LOAD, to_float32=True)),
        (3, np.uint8, dict(LOAD, color_type='grayscale')),
        (3, np.uint8, dict(LOAD, imdecode_backend='pillow')),
        (6, np.int16, dict(LOAD, imdecode_backend='tifffile')),
    ],
)
def test_a_map_is_read_as_the_stock_loader_reads_it(tmp_path, count, dtype, loader):
    colours = dict(photometric='rgb') if count == 3 else {}
    path = save(tmp_path / 'a.tif', noise(count, dtype), **colours)
    stock = np.atleast_3d(reader.build_step(loader)(dict(img_path=str(path)))['img'])
    image = read(path, loader)
    assert image.georeference and image.pixels.dtype == stock.dtype
    np.testing.assert_allclose(image.pixels, stock, atol='gray' in str(loader))


def test_a_palette_is_read_as_its_colours(tmp_path):
    path = save(tmp_path / 'a.tif', noise(1), photometric='palette')
    with rasterio.open(path, 'r+') as file:
        file.write_colormap(1, {value: (value, 255 - value, 7) for value in range(256)})
    np.testing.assert_array_equal(read(path).pixels, cv2.imread(str(path)))


@pytest.mark.parametrize(
    'count, dtype, options, loader, order',
    [
        (4, np.uint8, {}, LOAD, [2, 1, 0]),  # OpenCV would multiply by the infrared
        (4, np.uint8, {}, UNCHANGED, [2, 1, 0, 3]),
        (3, np.uint16, {}, UNCHANGED, [2, 1, 0]),  # it would give one grey band
        (3, np.uint8, dict(compress='zstd', interleave='band'), LOAD, [2, 1, 0]),
        (2, np.float32, {}, UNCHANGED, [0, 1]),
        (6, np.uint8, dict(photometric='rgb'), LOAD, [2, 1, 0]),
        (13, np.uint16, {}, UNCHANGED, range(13)),
        (13, np.uint16, {}, dict(BANDS, bands=[4, 3, 2, 8]), [3, 2, 1, 7]),
        (5, np.float32, {}, dict(type='LoadSingleRSImageFromFile'), range(5)),
    ],
)
def test_bands_that_opencv_misreads(tmp_path, count, dtype, options, loader, order):
    pixels = noise(count, dtype)
    image = read(save(tmp_path / 'a.tif', pixels, **options), loader)
    np.testing.assert_array_equal(image.pixels, pixels[..., order], strict=True)


def test_the_band_loader_works_in_a_stock_pipeline(tmp_path):
    tifffile.imwrite(tmp_path / 'a.tif', noise(5), planarconfig='contig', photometric='minisblack')
    step = reader.build_step(dict(BANDS, bands=[5, 1], to_float32=True))
    result = step(dict(img_path=str(tmp_path / 'a.tif'), seg_fields=[]))
    np.testing.assert_array_equal(result['img'], np.float32(noise(5)[..., [4, 0]]), strict=True)
    assert result['ori_shape'] == SHAPE and result['seg_fields'] == []
    assert read(tmp_path / 'a.tif', UNCHANGED).pixels.shape == (*SHAPE, 5)


@pytest.mark.parametrize(
    'pixels, loader, message',
    [
        (noise(6), LOAD, "has 6 bands, and doesn't say which are red"),
        (noise(3), dict(BANDS, bands=[1, 4]), 'takes band 4, but .*a.tif has 3'),
        (noise(3), dict(BANDS, bands=[0, 1]), 'from 1 up'),
        (noise(3, np.uint16) // 8, LOAD, '12-bit data'),
        (noise(3, np.float32), LOAD, 'holds float32 values'),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, pixels, loader, message):
    with pytest.raises(InputError, match=message):
        read(save(tmp_path / 'a.tif', pixels), loader)


def test_a_map_that_is_damaged_or_beyond_memory(tmp_path, monkeypatch):
    path = save(tmp_path / 'a.tif', noise(3))
    monkeypatch.setattr(maps, 'MAX_BYTES', 1000)
    with pytest.raises(InputError, match='a.tif would take'):
        read(path)
    monkeypatch.undo()
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(UnreadableImage, match='a.tif: rasterio failed'):
        read(path)


def with_alpha(pixels):
    return np.dstack([pixels, np.uint8(255) * ~BORDER])


EMPTY_MAPS = dict(
    black=(noise(3), dict(fill=0, nodata=0), LOAD),
    white=(noise(3, np.uint16) * 2, dict(fill=65535, nodata=65535), LOAD),
    mask=(noise(3), dict(valid=~BORDER), LOAD),
    alpha=(with_alpha(noise(3)), {}, LOAD),
    both=(with_alpha(noise(3)), dict(nodata=255), LOAD),
    negative=(noise(6, np.int16), dict(fill=[5, 5, 5, -9999, 5, 5], nodata=-9999), BANDS),
    lowest=(noise(2, np.float32), dict(fill=-3.4e38, nodata=-3.4e38), BANDS),
    nan=(noise(2, np.float32), dict(fill=np.nan, nodata=np.nan), BANDS),
)


@pytest.mark.parametrize('name', EMPTY_MAPS)
def test_empty_pixels_are_found_and_filled_whole_or_by_windows(tmp_path, tiles, name):
    pixels, options, loader = EMPTY_MAPS[name]
    path = save(tmp_path / 'a.tif', pixels, **options)
    whole, lazy = read(path, loader), read(path, loader, by_windows=True)
    assert isinstance(lazy.pixels, maps.WindowedPixels)
    for image in (whole, lazy):
        np.testing.assert_array_equal(image.empty, BORDER)
        np.testing.assert_array_equal(image.valid, ~BORDER)
    np.testing.assert_allclose(whole.pixels[0, 0], whole.pixels[~BORDER].mean(0), atol=1)
    for key in (np.s_[:], np.s_[::7], np.s_[5:30, 3:20], np.s_[5:30, 9:], np.s_[:, :, :3]):
        np.testing.assert_array_equal(lazy.pixels[key], whole.pixels[key], strict=True)


def test_a_zero_in_one_band_is_not_empty(tmp_path):
    assert read(save(tmp_path / 'a.tif', noise(3), fill=[0, 9, 0], nodata=0)).empty is None
    assert read(save(tmp_path / 'b.tif', with_alpha(noise(3))), UNCHANGED).empty is None


def test_a_users_own_loader_gets_the_files_nodata_too(tmp_path):
    class Own(reader.LoadImageFromFile):
        pass

    image = read(save(tmp_path / 'a.tif', noise(3), fill=0, nodata=0), dict(type=Own))
    np.testing.assert_array_equal(image.empty, BORDER)
    assert image.georeference['transform'] == PLACE['transform']


@pytest.mark.parametrize('size', ['resized', 'tile'])
def test_a_mask_keeps_the_coordinates_and_the_empty_region(tmp_path, source, request, size):
    if size == 'tile':
        request.getfixturevalue('tiles')
    options = dict(cfg_options=dict(test_pipeline=[LOAD, dict(type='Resize', scale=(32, 24))]))
    images, out = tmp_path / 'maps #1!', tmp_path / 'out'
    path = save(images / 'é/a?.tif', noise(3), fill=0, nodata=0)
    (entry,) = mmhcl.predict(*source, images, out, **options)['images']
    assert entry['geotiff'] == str(out / 'geotiffs/é/a?.tif')
    with rasterio.open(path) as image, rasterio.open(entry['geotiff']) as mask:
        assert (mask.crs, mask.transform, mask.shape) == (image.crs, image.transform, SHAPE)
        np.testing.assert_array_equal(mask.dataset_mask(), image.dataset_mask())
        np.testing.assert_array_equal(mask.read(1), png(out / 'masks/é/a?.png'))
        assert len(np.unique(mask.read(1)[~BORDER])) > 1 and mask.nodata == 255
    assert png(entry['overlay'])[:8, :8].max() < 10
    for folder in ('masks', 'geotiffs'):
        assert mmhcl.evaluate(*source, images, out / folder, **options)['mIoU'] == 100


def test_ground_control_points_and_world_files_are_kept(tmp_path, source):
    corners = (0, 0, 8.5, 47.4), (0, 48, 8.6, 47.4), (40, 0, 8.5, 47.3)
    points = [rasterio.control.GroundControlPoint(*corner) for corner in corners]
    save(tmp_path / 'in/a.tif', noise(3), gcps=points, crs='EPSG:4326', transform=None)
    for name in ('b.tif', 'c.tif'):
        Image.fromarray(noise(3)).save(tmp_path / 'in' / name)
    (tmp_path / 'in/b.tfw').write_text('2\n0\n0\n-2\n101\n499\n')
    mmhcl.predict(*source, tmp_path / 'in', tmp_path / 'out')
    assert sorted(os.listdir(tmp_path / 'out/geotiffs')) == ['a.tif', 'b.tif']
    with rasterio.open(tmp_path / 'out/geotiffs/a.tif') as mask:
        assert tuple((p.row, p.col, p.x, p.y) for p in mask.gcps[0]) == corners
        assert mask.gcps[1] == 'EPSG:4326'
    with rasterio.open(tmp_path / 'out/geotiffs/b.tif') as mask:
        assert mask.transform == rasterio.Affine(2, 0, 100, 0, -2, 500)


def test_windows_predict_what_the_whole_array_does(tmp_path, source, tiles):
    pixels = noise(3)
    pixels[:, :34] = 0  # which leaves some windows empty
    save(tmp_path / 'in/a.tif', pixels, nodata=0)
    Image.fromarray(pixels).save(tmp_path / 'in/b.png')
    mmhcl.predict(*source, tmp_path / 'in', tmp_path / 'out', nodata=0)
    for name in ('masks/{}.png', 'overlays/{}.jpg'):
        np.testing.assert_array_equal(*(png(tmp_path / 'out' / name.format(one)) for one in 'ab'))
    assert (png(tmp_path / 'out/masks/a.png') == 255).mean() == 34 / 48


@pytest.mark.parametrize('option', ['nodata', 'ignore_mask'])
def test_ignored_pixels_get_no_class_and_no_score(tmp_path, source, option):
    images, labels = write_scenes(tmp_path, count=1)
    pixels = png(images / '0.png').copy()
    pixels[BORDER] = 1, 2, 3
    Image.fromarray(pixels).save(images / '0.png')
    options = dict(nodata=[1, 2, 3])
    if option == 'ignore_mask':
        Image.fromarray(BORDER).save(images / 'bonnet.png')
        options = dict(ignore_mask=images / 'bonnet.png')
    (entry,) = mmhcl.predict(*source, images, tmp_path / 'out', **options)['images']
    np.testing.assert_array_equal(png(entry['mask']) == 255, BORDER)
    assert sorted(os.listdir(tmp_path / 'out')) == ['masks', 'overlays']
    scores = mmhcl.evaluate(*source, images, labels, **options)
    assert sum(row['pixels'] for row in scores['classes']) == (~BORDER).sum()


def test_predict_never_overwrites_its_ignore_masks(tmp_path, source):
    images, labels = write_scenes(tmp_path)
    masks = labels.rename(tmp_path / 'masks')
    with pytest.raises(InputError, match='The input .*masks/0.png lies in'):
        mmhcl.predict(*source, images, tmp_path, ignore_mask=masks, overwrite=True)


def test_a_class_with_the_id_255_is_told_from_the_empty_region(tmp_path):
    image = read(save(tmp_path / 'a.tif', noise(3), fill=0, nodata=0))
    writer = ResultWriter([0, 255], [[0, 0, 0], [255, 0, 0]])
    writer.write_geotiff(tmp_path / 'mask.tif', image, np.ones(SHAPE, np.uint8))
    with rasterio.open(tmp_path / 'mask.tif') as mask:
        np.testing.assert_array_equal(mask.read(1), np.where(BORDER, mask.nodata, 255))
        assert mask.nodata == 65535 and mask.colormap(1)[255][:3] == (255, 0, 0)


def test_many_bands_go_through_every_command(tmp_path):
    pipeline = [dict(type='LoadSingleRSImageFromFile'), dict(type='LoadAnnotations')]
    dataset = dict(type='BaseSegDataset', metainfo=dict(classes=['a', 'b', 'c']), pipeline=pipeline)
    config, checkpoint = write_model(tmp_path, model_of(6), test_dataloader=dict(dataset=dataset))
    labels, adapted = write_scenes(tmp_path, count=1)[1], []
    for fill in (-9999, -1):  # what the border holds must not reach the weights
        images = save(tmp_path / f'{-fill}/0.tif', noise(6, np.int16), fill=fill, nodata=fill)
        out = tmp_path / f'out{fill}'
        adapted.append(mmhcl.adapt(config, checkpoint, images, out, method='tent', iters=2))
    assert same(*map(weights, adapted)) and not same(weights(adapted[0]), weights(checkpoint))
    assert not TargetImages(images, [BANDS])[0]['valid'][BORDER].any()
    scores = mmhcl.evaluate(config, adapted[0], images, labels)
    assert sum(row['pixels'] for row in scores['classes']) == (~BORDER).sum()
    (entry,) = mmhcl.predict(config, adapted[0], images, tmp_path / 'out')['images']
    np.testing.assert_array_equal(png(entry['mask']) == 255, BORDER)


def test_a_model_alone_gets_the_bands_that_it_takes(tmp_path):
    path = save(tmp_path / 'a.tif', noise(4, np.uint16), fill=0, nodata=0)
    (entry,) = mmhcl.predict(*write_model(tmp_path, model_of(4)), path, tmp_path / 'out')['images']
    np.testing.assert_array_equal(png(entry['mask']) == 255, BORDER)


def test_without_rasterio_masks_get_no_coordinates(tmp_path, source, monkeypatch, capfd):
    for module in (reader, rasters):
        monkeypatch.setattr(module, 'has_rasterio', lambda: False)
    warnings = []
    monkeypatch.setattr(reader, 'warn', warnings.append)
    reader._tell_of_maps.cache_clear()
    getattr(cv2.utils, 'logging', cv2).setLogLevel(3)  # its default, which shows warnings
    for name in 'ab':
        save(tmp_path / f'in/{name}.tif', noise(3), fill=0, nodata=0)
    mmhcl.predict(*source, tmp_path / 'in', tmp_path / 'out')
    assert sorted(os.listdir(tmp_path / 'out')) == ['masks', 'overlays']
    np.testing.assert_array_equal(png(tmp_path / 'out/masks/a.png') == 255, BORDER)
    assert (
        len(warnings) == 1 and '[geo]' in warnings[0] and 'TIFFRead' not in capfd.readouterr().err
    )
    with pytest.raises(InputError, match=r'c.tif is read through rasterio.*\[geo\]'):
        read(save(tmp_path / 'c.tif', noise(6)), UNCHANGED)


def test_the_files_of_a_gis_are_no_images(tmp_path, monkeypatch):
    monkeypatch.setattr('mmhcl.images.finding.warn', pytest.fail)
    path = save(tmp_path / 'a.tif', noise(3))
    for suffix in ('.msk', '.ovr', '.aux.xml'):
        (tmp_path / f'a.tif{suffix}').write_bytes(path.read_bytes())
    assert [file.name for file in find_images(tmp_path)] == ['a.tif']


@pytest.mark.skipif(
    not (os.environ.get('MMHCL_SLOW') and sys.platform == 'linux'),
    reason='takes a minute; set MMHCL_SLOW=1 on Linux',
)
@pytest.mark.parametrize('count, dtype', [(3, np.uint8), (13, np.float32)])
def test_a_map_of_100_megapixels_fits_in_4_gb(tmp_path, count, dtype):
    model = tiny_model_cfg(6) if count == 3 else model_of(count)
    model['backbone']['strides'] = (2, 2)
    config, checkpoint = write_model(tmp_path, model, test_pipeline=[LOAD if count == 3 else BANDS])
    side, path = 10_000, tmp_path / 'map.tif'
    layout = dict(height=side, width=side, count=count, dtype=dtype, nodata=0, **PLACE)
    blocks = np.random.default_rng(0).integers(1, 255, (count, 1, 50)).astype(dtype)
    with rasterio.open(path, 'w', 'GTiff', compress='zstd', zstd_level=1, **layout) as file:
        for top in range(0, side, 200):
            strip = np.roll(blocks, top // 200, 2).repeat(200, 1).repeat(200, 2)
            strip[..., : top // 4] = 0
            file.write(strip, window=((top, top + 200), (0, side)))
    # ru_maxrss would start from this process's own peak.
    script = (
        'import sys, mmhcl; mmhcl.predict(*sys.argv[1:], device="cpu"); '
        'print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])'
    )
    output = python('-c', script, config, checkpoint, path, tmp_path / 'out').stdout
    gigabytes = int(output.split()[-1]) * 1024 / 1e9
    print(f'peak memory {gigabytes:.2f} GB')
    assert gigabytes < 4
    with rasterio.open(tmp_path / 'out/geotiffs/map.tif') as mask:
        assert (mask.crs, mask.transform) == (PLACE['crs'], PLACE['transform'])
        empty = np.arange(side) < (np.arange(side) // 200 * 50)[:, None]
        assert np.array_equal(mask.dataset_mask() == 0, empty)


def test_a_run_that_began_without_rasterio_goes_on_with_it(tmp_path, source, monkeypatch):
    task = *source, save(tmp_path / 'in/a.tif', noise(3), fill=0, nodata=0)
    options = dict(method='tent', iters=5, no_images=True)
    with monkeypatch.context() as patch:
        patch.setattr(reader, 'has_rasterio', lambda: False)
        unbroken = weights(mmhcl.adapt(*task, tmp_path / 'unbroken', **options))
        cut_off(task, tmp_path / 'out', **options)
    for _ in ('cut off', 'finished'):
        assert same(weights(mmhcl.adapt(*task, tmp_path / 'out', resume=True, **options)), unbroken)
    save(task[2], noise(3), fill=1, nodata=1)
    with pytest.raises(InputError, match='other images'):
        mmhcl.adapt(*task, tmp_path / 'out', resume=True, **options)


@pytest.mark.parametrize('name', ['black', 'white', 'alpha', 'both', 'negative', 'nan'])
def test_empty_pixels_are_found_without_rasterio(tmp_path, monkeypatch, name):
    pixels, options, loader = EMPTY_MAPS[name]
    colours = dict(photometric='rgb') if loader is LOAD else {}
    path = save(tmp_path / 'a.tif', pixels, **options, **colours, alpha='yes')
    monkeypatch.setattr(reader, 'has_rasterio', lambda: False)
    if name == 'negative':  # by default, more than four bands always take rasterio
        path = save(path, pixels[..., 3:], fill=[-9999, 5, 5], nodata=-9999)
    loader = loader if loader is LOAD else dict(LOAD, imdecode_backend='tifffile')
    np.testing.assert_array_equal(read(path, loader).empty, BORDER)


def test_a_mask_that_takes_rasterio_is_not_passed_over(tmp_path, monkeypatch):
    path = save(tmp_path / 'a.tif', noise(3), valid=~BORDER)
    monkeypatch.setattr(reader, 'has_rasterio', lambda: False)
    with pytest.raises(InputError, match=r'a.tif marks some pixels as empty.*\[geo\]'):
        read(path)


@pytest.mark.parametrize('name', ['a.img', 'a.dat', 'a'])
def test_an_envi_raster_is_its_values_and_not_its_header(tmp_path, name):
    class ByHeader:
        def __call__(self, results):
            assert results['img_path'].endswith('.hdr')
            return dict(results, img=noise(5, np.int16))

    pixels = noise(5, np.int16)
    pixels[BORDER] = -1
    layout = dict(height=40, width=48, count=5, dtype='int16', nodata=-1, crs=PLACE['crs'])
    with rasterio.open(tmp_path / name, 'w', 'ENVI', **layout) as file:
        file.write(np.moveaxis(pixels, 2, 0))
    cv2.imwrite(str(tmp_path / 'radiance.hdr'), noise(3, np.float32))
    assert [file.name for file in find_images(tmp_path)] == [name, 'radiance.hdr']
    for loader in (BANDS, dict(type=ByHeader)):
        image = read(tmp_path / name, loader)
        np.testing.assert_array_equal(image.empty, BORDER)
        np.testing.assert_array_equal(image.pixels[~BORDER], pixels[~BORDER])
