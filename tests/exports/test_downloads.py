"""Exports as they are downloaded: archives, folders of splits, and images under other names."""

import shutil
import zipfile

import numpy as np
import pytest

from mmhcl import InputError
from mmhcl.io import archives
from tests.exports import writers
from tests.exports.writers import WRITERS, cells, coco, packed_runs, put, put_images, read

ONE, OTHER = cells(0).values()
HASH = '0123456789abcdef' * 2


def zipped(folder):
    return shutil.make_archive(folder, 'zip', folder)


def same(found, masks):
    return found.keys() == masks.keys() and all(np.array_equal(found[k], masks[k]) for k in masks)


@pytest.mark.parametrize(
    'image, exported',
    [
        ('a b (1).png', f'a-b-1-_png.rf.{HASH}.jpg'),
        ('a b(1).png', 'images\\12ab34cd__0a1b2c3d-a_b1.png'),
        ('20240101-a.png', '../../media/upload/3/0a1b2c3d-20240101-a.png'),
        ('site/é 1.png', 's3://bucket/site/e%CC%81%201.png?signed=1'),
        ('site/a.png', 'C:\\photos\\site\\images\\a.JPG'),
    ],
)
def test_an_image_is_known_under_the_name_that_a_tool_gave_it(image, exported, tmp_path):
    images = put_images(tmp_path / 'images', {image: ONE, 'other/a.png': OTHER})
    labels = put(tmp_path / 'coco.json', coco({exported: ONE}, packed_runs))
    assert same(read(images, labels, missing='usual')[0], {image: ONE})


def test_splits_keep_images_of_one_name_apart(tmp_path):
    masks = {'train/0.png': ONE, 'valid/0.png': OTHER, 'train/1.png': ONE}
    export = put_images(tmp_path / 'export', masks)
    put(export / 'train/_annotations.coco.json', coco({'0.png': ONE, '1.png': ONE}, packed_runs))
    put(export / 'valid/_annotations.coco.json', coco({'0.png': OTHER}, packed_runs))
    assert same(read(export, export)[0], masks) and same(read(export, zipped(export))[0], masks)
    found, remarks = read(export / 'valid', export, missing='usual')
    assert same(found, {'0.png': OTHER}) and 'Not used, as no image matches: 0.png in' in remarks
    put_images(export, {'valid/1.png': ONE})
    with pytest.raises(InputError, match='no label in .*: 1.png'):
        read(export / 'valid', export)
    with pytest.raises(InputError, match='Both 0.png in .*train.* and 0.png in .*valid'):
        read(put_images(tmp_path / 'flat', {'0.png': ONE}), export)
    with pytest.raises(InputError, match='could be the label of .*a/0.png or of .*b/0.png'):
        read(put_images(tmp_path / 'two', {'a/0.png': ONE, 'b/0.png': ONE}), export / 'valid')


def test_roboflows_resized_and_augmented_copies_are_not_the_originals(tmp_path):
    images, export = put_images(tmp_path / 'images', {'a.png': ONE}), tmp_path / 'export'
    put(export / 'data.yaml', "names: ['nucleus']\nroboflow:\n  version: 1\n")
    put(export / 'README.roboflow.txt', b'\nCells - v1 \xe9')
    put(export / f'train/labels/a_png.rf.{HASH}.txt', '0 0 0 1 0 1 1 0 1')
    copies = put_images(export / 'train/images', {f'a_png.rf.{HASH}.jpg': ONE})
    assert (read(images, zipped(export))[0]['a.png'] == 2).all()
    put_images(copies, {f'a_png.rf.{HASH}.jpg': np.zeros((64, 64))})
    for labels in (export, export / 'train/labels', export / 'data.yaml'):
        with pytest.raises(InputError, match='Size mismatch: .*txt was drawn on 64x64'):
            read(images, labels)
        assert [mask.shape for mask in read(copies, labels)[0].values()] == [(64, 64)]
    put(export / f'train/labels/a_png.rf.{HASH[::-1]}.txt', '0 0 0 1 0 1 1')
    with pytest.raises(InputError, match='may be augmented'):
        read(images, export)


def test_masks_are_read_from_an_archive_by_a_table_in_it_or_beside_it(tmp_path):
    images, swapped = put_images(tmp_path / 'images', {'a.png': ONE}), np.uint8([0, 2, 1])[ONE]
    put(tmp_path / f'export/test/a_png.rf.{HASH}_mask.png', swapped)
    put(tmp_path / 'export/test/_classes.csv', 'Pixel Value, Class\n1, nucleus\n2, cell body')
    copies = put_images(tmp_path / 'export/test', {f'a_png.rf.{HASH}.jpg': ONE})
    assert same(read(images, zipped(tmp_path / 'export'), missing='usual')[0], {'a.png': ONE})
    (found,) = read(next(copies.glob('*.jpg')), tmp_path / 'export.zip')[0].values()
    assert np.array_equal(found, ONE)

    put(tmp_path / 'site/masks/a.png', swapped)
    put(tmp_path / 'site/class_names.txt', '_background_\nnucleus\ncell body')
    assert same(read(images, zipped(tmp_path / 'site/masks'))[0], {'a.png': ONE})


def test_masks_go_before_shapes_but_copies_of_the_images_are_no_masks(tmp_path):
    images, labels = put_images(tmp_path / 'images', {'a.png': ONE}), tmp_path / 'labels'
    WRITERS['labelme_masks'](shutil.copytree(images, labels), {'a.png': ONE})
    for folder in (images, labels):
        assert same(read(folder, labels)[0], {'a.png': ONE})
    put(labels / 'a.png', ONE // 2)
    assert same(read(images, labels)[0], {'a.png': ONE // 2})


def test_a_labelme_file_may_be_renamed_but_not_name_two_images(tmp_path):
    WRITERS['labelme_masks'](labels := tmp_path / 'labels', {'a.png': ONE})
    (labels / 'a.json').rename(labels / 'b.json')
    for name in ('a.png', 'b.png'):
        assert same(read(put_images(tmp_path / name, {name: ONE}), labels)[0], {name: ONE})
    with pytest.raises(InputError, match='b.json could be the label of'):
        read(put_images(tmp_path / 'both', {'a.png': ONE, 'b.png': ONE}), labels)


def test_label_studios_pngs_need_the_names_of_their_tasks(tmp_path):
    masks, labels = cells(0), tmp_path / 'site/pngs'
    images = put_images(tmp_path / 'images', masks)
    WRITERS['label_studio_pngs'](labels, masks)
    (labels / 'project.json').unlink()
    with pytest.raises(InputError, match="task-1-.*don't name their images"):
        read(images, zipped(labels))
    for folder in (labels.parent, labels):
        put(folder / 'project.json', writers.label_studio(masks))
        assert same(read(images, zipped(labels))[0], masks)
    put(labels / 'project.json', [dict(id=1, image='0.png'), dict(id=2, image='1.png')])
    put(labels / 'task-1-annotation-7-by-2-tag-nucleus-0.png', ONE)
    with pytest.raises(InputError, match='task 1 has several annotations'):
        read(images, labels)


@pytest.mark.parametrize('encoding', ['utf-8-sig', 'utf-16'])
def test_an_archive_from_a_mac_or_from_windows(encoding, tmp_path):
    masks = {'sub/é.png': ONE, 'other/é.png': OTHER}
    WRITERS['qupath'](tmp_path / 'labels', masks)
    with zipfile.ZipFile(path := tmp_path / 'labels.ZIP', 'w') as archive:
        for folder in ('sub', 'other'):
            text = (tmp_path / 'labels' / folder / 'é.geojson').read_text()
            archive.writestr(f'site\\{folder}\\xx.geojson', text.encode(encoding))
            archive.writestr(f'__MACOSX/site/{folder}/._xx.geojson', b'\0\5\x16\7')
    path.write_bytes(path.read_bytes().replace(b'xx.geo', 'é.geo'.encode()))  # with no flag
    assert same(read(put_images(tmp_path / 'images', masks), path)[0], masks)


@pytest.mark.parametrize('name', ['../a.png', 'b/../../a.png', '/a.png', '..\\a.png', 'C:a.png'])
def test_an_archives_names_stay_in_its_folder(name, tmp_path):
    with zipfile.ZipFile(path := tmp_path / 'a.zip', 'w') as archive:
        archive.writestr('first.png', b'')
        archive.writestr(name, b'')
    with pytest.raises(InputError, match='a.zip holds .* leads outside'):
        archives.unpack(path, tmp_path / 'in/here')
    assert [*tmp_path.iterdir()] == [path]


def test_an_archive_past_the_limit_or_damaged_is_refused(tmp_path):
    with zipfile.ZipFile(path := tmp_path / 'a.zip', 'w') as archive:
        archive.writestr('a.png', b'1234')
        archive.getinfo('a.png').file_size = archives.MAX_BYTES + 1
    with pytest.raises(InputError, match='a.zip unpacks past the limit of 2 GB'):
        archives.unpack(path, tmp_path / 'here')
    assert [*tmp_path.iterdir()] == [path]
    with pytest.raises(InputError, match='Cannot unpack .*a.zip: File is not a zip'):
        archives.unpack(put(path, path.read_bytes()[:-30]), tmp_path / 'here')
