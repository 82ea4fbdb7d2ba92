import gc
import pickle
import shutil
from copy import deepcopy

import cv2
import numpy as np
import pytest
import torch
from mmseg.registry import DATASETS

from mmhcl.errors import InputError
from mmhcl.images import label_lookalikes
from mmhcl.seg.data import datasets, reader
from mmhcl.seg.data.datasets import TargetImages
from tests.helpers import write_scenes


def write(path, shape=(20, 30, 3), dtype=np.uint8):
    pixels = np.random.default_rng(0).integers(1, np.iinfo(dtype).max, shape, dtype=dtype)
    path.parent.mkdir(exist_ok=True)
    cv2.imwrite(str(path), pixels)
    return pixels


@pytest.fixture(autouse=True)
def warnings(monkeypatch):
    said = []
    for module in (datasets, label_lookalikes):
        monkeypatch.setattr(module, 'warn', said.append)
    return said


def test_items_of_mixed_sizes(tmp_path):
    written = [write(tmp_path / 'a/1.png'), write(tmp_path / 'b/1.png', (1, 7, 3))]
    dataset = DATASETS.build(dict(type='TargetImages', images=tmp_path, metainfo=dict(classes='a')))
    assert (len(dataset), dataset.channels, dataset.metainfo) == (2, 3, dict(classes='a'))
    assert [dataset.name(0), dataset.name(1)] == ['a/1.png', 'b/1.png']
    for index, item in enumerate(dataset):
        assert item['index'] == index and item['inputs'].dtype == torch.uint8
        assert np.array_equal(item['inputs'].permute(1, 2, 0), written[index])
        assert item['valid'].all() and item['valid'].shape == dataset.window_shape(index)


def test_windows_tile_any_image_exactly(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(25):
        shape, limit = rng.integers(1, 50, 2), rng.integers(8, 40, 2)
        pixels = write(tmp_path / 'a.png', (*shape, 3))
        dataset = TargetImages(tmp_path, window_size=limit)
        rows, columns = -(-shape // limit)
        sizes = np.array([dataset.window_shape(index) for index in range(len(dataset))])
        assert len(dataset) == rows * columns
        assert (sizes <= limit).all() and (np.ptp(sizes, axis=0) <= 1).all()
        grid = [
            [dataset[row * columns + column]['inputs'].numpy() for column in range(columns)]
            for row in range(rows)
        ]
        assert np.array_equal(np.block(grid).transpose(1, 2, 0), pixels)


def test_items_share_no_memory(tmp_path):
    pixels = write(tmp_path / 'a.png', (5, 5, 1))
    dataset = TargetImages(tmp_path, [dict(type='LoadImageFromFile', color_type='grayscale')])
    dataset[0]['inputs'].zero_()
    assert np.array_equal(dataset[0]['inputs'][0], pixels[..., 0])


def test_a_tile_is_decoded_once_and_its_cache_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, 'TILE_SIDE', 10)
    monkeypatch.setattr(datasets, 'CACHE_BUDGET', 0)
    pixels = write(tmp_path / 'a.png')
    dataset = TargetImages(tmp_path, window_size=(10, 30))
    (tmp_path / 'a.png').unlink()
    for copy in (dataset, pickle.loads(pickle.dumps(dataset))):
        loader = torch.utils.data.DataLoader(copy, batch_size=2, num_workers=int(copy is dataset))
        (batch,) = loader
        assert np.array_equal(torch.cat(list(batch['inputs']), 1).permute(1, 2, 0), pixels)
    cache = dataset._cache.folder
    copy = deepcopy(dataset)  # as the Runner makes one
    del dataset, loader
    gc.collect()
    assert np.array_equal(copy[1]['inputs'].permute(1, 2, 0), pixels[10:])
    del copy
    gc.collect()
    assert not cache.exists()


def test_cache_dir_is_shared_never_stale_and_dispensable(tmp_path):
    path, cache = tmp_path / 'images/a.png', tmp_path / 'cache'
    pixels = write(path)
    for _ in range(2):
        TargetImages(path, window_size=(10, 10), cache_dir=cache)
    assert len(list(cache.iterdir())) == 1
    cv2.imwrite(str(path), 255 - pixels)
    dataset = TargetImages(path, window_size=(10, 10), cache_dir=cache)
    for _ in range(2):
        assert np.array_equal(dataset[5]['inputs'].permute(1, 2, 0), 255 - pixels[10:, 20:])
        shutil.rmtree(cache, ignore_errors=True)


def test_empty_windows_and_masks_among_the_images_are_left_out(tmp_path):
    pixels = write(tmp_path / 'a.png')
    pixels[:, :12] = 0
    cv2.imwrite(str(tmp_path / 'a.png'), pixels)
    cv2.imwrite(str(tmp_path / 'blank.png'), pixels * 0)
    mask = np.zeros((20, 30), np.uint8)
    mask[18:] = 255
    cv2.imwrite(str(tmp_path / 'mask.png'), mask)
    dataset = TargetImages(
        tmp_path, window_size=(10, 10), nodata=0, ignore_mask=tmp_path / 'mask.png'
    )
    assert [item['valid'].sum() for item in dataset] == [80, 100, 64, 80]
    assert [entry['name'] for entry in dataset.skipped] == ['blank.png']


def test_unreadable_files_are_named_and_skipped(tmp_path, warnings):
    write(tmp_path / 'cut.jpg')
    (tmp_path / 'cut.jpg').write_bytes((tmp_path / 'cut.jpg').read_bytes()[:-200])
    (tmp_path / 'empty.png').touch()
    (tmp_path / 'link.png').symlink_to(tmp_path / 'gone.png')
    (tmp_path / 'page.jpg').write_text('<html>')
    with pytest.raises(InputError, match='None of the images.*cut.jpg .the JPEG is truncated'):
        TargetImages(tmp_path)
    write(tmp_path / 'good.png')
    dataset = TargetImages(tmp_path)
    assert [file.name for file in dataset.files] == ['good.png']
    bad = ['cut.jpg', 'empty.png', 'link.png', 'page.jpg']
    assert [entry['name'] for entry in dataset.skipped] == bad
    assert [warning.split()[1] for warning in warnings] == bad


def test_a_dicom_file_among_images_stops(tmp_path):
    write(tmp_path / 'a.png')
    (tmp_path / 'IM1').write_bytes(bytes(128) + b'DICM')
    with pytest.raises(InputError, match='IM1 is a DICOM'):
        TargetImages(tmp_path)


def test_16_bits_are_kept_but_never_mixed_with_8(tmp_path):
    loader = dict(type='LoadImageFromFile', color_type='unchanged')
    pixels = write(tmp_path / 'a.png', (9, 9, 4), np.uint16)
    inputs = TargetImages(tmp_path, [loader])[0]['inputs']
    assert inputs.dtype == torch.int32 and np.array_equal(inputs.permute(1, 2, 0), pixels)
    write(tmp_path / 'b.png', (9, 9, 4))
    with pytest.raises(InputError, match='a.png has 4 of uint16, b.png has 4 of uint8'):
        TargetImages(tmp_path, [dict(loader, to_float32=True)])


def test_labels_are_never_taken_for_images_in_silence(tmp_path, warnings):
    images, labels = write_scenes(tmp_path, count=2)
    TargetImages(images)
    assert warnings == []
    with pytest.raises(InputError, match='label maps among the images: labels/0.png, labels/1'):
        TargetImages(tmp_path)
    with pytest.raises(InputError, match='label maps'):
        TargetImages(labels)
    labels.rename(tmp_path / 'y')
    with pytest.raises(InputError, match='label maps among the images: y/0.png'):
        TargetImages(tmp_path)
    (tmp_path / 'list.txt').write_text('images/0.png\ny/0.png\n')
    assert len(TargetImages(tmp_path / 'list.txt')) == 2
    assert warnings == ['These look like label maps, but are used as images: y/0.png.']


def test_a_mostly_empty_tile_is_no_label_map(tmp_path, warnings):
    pixels = write(tmp_path / 'a.png', (24, 100, 1))
    pixels[:, 5:] = 0
    cv2.imwrite(str(tmp_path / 'a.png'), pixels)
    TargetImages(tmp_path)
    assert warnings == []


@pytest.mark.parametrize(
    'name', ['0_L.png', '0_seg.png', '0-truth.png', 'gold_0.png', '0_mask.jpg']
)
def test_a_label_map_is_known_by_its_images_name(tmp_path, name):
    images, labels = write_scenes(tmp_path, count=1, size=(96, 96))
    cv2.imwrite(str(images / name), cv2.imread(str(labels / '0.png')) * 120)
    blurring = [dict(type='LoadImageFromFile'), dict(type='Resize', scale=(200, 200))]
    with pytest.raises(InputError, match=f'are label maps among the images: {name}'):
        TargetImages(images, blurring)


def test_a_list_of_the_whole_folder_does_not_vouch_for_its_label_maps(tmp_path):
    images, labels = write_scenes(tmp_path, count=2)
    shutil.copy(labels / '0.png', images / '0_L.png')
    (tmp_path / 'list.txt').write_text('\n'.join(map(str, images.iterdir())))
    with pytest.raises(InputError, match='label maps among the images: 0_L.png.*rename them'):
        TargetImages(tmp_path / 'list.txt')


def test_label_maps_of_any_name_are_not_trained_on(tmp_path):
    images, labels = write_scenes(tmp_path, count=3)
    (labels / '0.png').rename(images / 'x.png')
    dataset = TargetImages(images)
    assert [file.name for file in dataset.files] == ['0.png', '1.png', '2.png']
    assert [entry['name'] for entry in dataset.skipped] == ['x.png']
    assert len(TargetImages(images, legacy=True).files) == 4
    for name in 'yzw':
        shutil.copy(labels / '1.png', images / f'{name}.png')
    with pytest.raises(InputError, match='seem to be label maps among the images: w.png, x.png'):
        TargetImages(images)


def test_fingerprint(tmp_path):
    folder, mask = tmp_path / 'here', tmp_path / 'mask.png'
    pixels = write(folder / 'a.png')
    seen = [TargetImages(folder).fingerprint]
    folder = folder.rename(tmp_path / 'there')
    assert TargetImages(folder).fingerprint == seen[0]
    seen.append(TargetImages(folder, nodata=0).fingerprint)
    for offset in (0, 1):
        cv2.imwrite(str(mask), np.eye(20, 30, offset, np.uint8))
        seen.append(TargetImages(folder, ignore_mask=mask).fingerprint)
    pixels[3, 3, 0] ^= 1
    cv2.imwrite(str(folder / 'a.png'), pixels)
    seen.append(TargetImages(folder).fingerprint)
    write(folder / 'b.png')
    seen.append(TargetImages(folder).fingerprint)
    assert len(set(seen)) == len(seen)
