import os
import random
import unicodedata

import pytest

from mmhcl.errors import InputError
from mmhcl.images import finding as images
from mmhcl.images import image_lists
from mmhcl.images.finding import ImageFile, find_images

NAMES = ['a/1.png', 'b c/1.png', 'b c/café.JPG']


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b'\0')


def names(source):
    return [file.name for file in find_images(source)]


@pytest.fixture(autouse=True)
def warnings(monkeypatch):
    said = []
    for module in (images, image_lists):
        monkeypatch.setattr(module, 'warn', said.append)
    return said


def test_folder(tmp_path, warnings):
    wanted = [*NAMES, 'x.bmp', 'x.jpeg', 'x.tif', 'x.webp', '街/[1] ش.TIFF']
    touch(tmp_path, *wanted, '.DS_Store', 'a/Thumbs.db', 'a/._1.png', '__MACOSX/a/1.png')
    assert find_images(tmp_path) == [ImageFile(tmp_path / name, name) for name in wanted]
    assert warnings == []


def test_other_files_are_named(tmp_path, warnings):
    touch(tmp_path, 'a.png', 'notes.txt', 'a.xyz', '.ipynb_checkpoints/a.png')
    (tmp_path / 'frame').write_bytes(b'\xff\xd8\xff')
    assert names(tmp_path) == ['a.png', 'frame']
    assert warnings[0].endswith('a.xyz, notes.txt, .ipynb_checkpoints.')


def test_unknown_formats_are_left_to_the_loader(tmp_path):
    touch(tmp_path, 'a.bands', 'notes.txt')
    assert names(tmp_path) == ['a.bands']


def test_links_are_followed_but_not_in_loops(tmp_path):
    touch(tmp_path, 'here/a.png', 'there/b.png')
    (tmp_path / 'here/link').symlink_to(tmp_path / 'there')
    (tmp_path / 'here/loop').symlink_to(tmp_path / 'here')
    assert names(tmp_path / 'here') == ['a.png', 'link/b.png']


def test_single_image(tmp_path):
    touch(tmp_path, 'a.png')
    assert find_images(tmp_path / 'a.png') == [ImageFile(tmp_path / 'a.png', 'a.png')]


def test_nothing_to_find(tmp_path):
    with pytest.raises(InputError, match='do not exist'):
        find_images(tmp_path / 'absent')
    with pytest.raises(InputError, match='no images.*empty'):
        find_images(tmp_path)
    (tmp_path / 'list.txt').write_text('\n')
    with pytest.raises(InputError, match='no images.*only list.txt'):
        find_images(tmp_path)
    with pytest.raises(InputError, match='no images in the list'):
        find_images(tmp_path / 'list.txt')


def test_lists_as_people_save_them(tmp_path):
    touch(tmp_path / 'images', *NAMES)
    (tmp_path / 'lists').mkdir()
    listing = tmp_path / 'lists/target.txt'
    spellings = [
        lambda path: path,
        lambda path: f'  "{path}"\t',
        lambda path: path.replace('/', '\\'),
        lambda path: f'# a comment\n\n{path}',
        lambda path: f'{path} labels/1.png',
        lambda path: f'"{path}",3',
        lambda path: f'{path}\n{path}',
        lambda path: str(listing.parent / path),
    ]
    rng = random.Random(0)
    for _ in range(150):
        encoding = rng.choice(['utf-8', 'utf-8-sig', 'utf-16', 'cp1252'])
        text = '\n'.join(rng.choice(spellings)(f'../images/{n}') for n in rng.sample(NAMES, 3))
        if encoding != 'cp1252':
            text = unicodedata.normalize(rng.choice(['NFC', 'NFD']), text)
        ends = ['\n', '\r\n', '\r'][: 2 if encoding == 'cp1252' else 3]  # or it may be MacRoman
        listing.write_bytes(text.replace('\n', rng.choice(ends)).encode(encoding))
        assert find_images(listing) == find_images(tmp_path / 'images')


@pytest.mark.parametrize('encoding', ['utf-8', 'utf-16', 'cp1252'])
@pytest.mark.parametrize('name', ['25°_a8F3x.png', 'ÄÖÜ.png', 'µm.png', '–_001.png', '😀.png'])
def test_a_list_of_one_odd_name(tmp_path, name, encoding):
    data = name.encode(encoding, 'replace')
    name = data.decode(encoding)
    touch(tmp_path, name)
    (tmp_path / 'list.txt').write_bytes(data)
    assert names(tmp_path / 'list.txt') == [name]


@pytest.mark.parametrize('encoding', ['utf-16-le', 'utf-16-be', 'utf-32', 'mac_roman'])
def test_a_list_in_an_encoding_that_it_does_not_show_is_refused(tmp_path, encoding):
    touch(tmp_path, 'café.png')
    (tmp_path / 'list.txt').write_bytes('café.png\n'.encode(encoding))
    with pytest.raises(InputError, match='list.txt.*UTF-8'):
        find_images(tmp_path / 'list.txt')


@pytest.mark.parametrize('encoding', ['gbk', 'shift_jis', 'cp1251'])
def test_a_list_of_names_that_are_not_utf_8_on_disk(tmp_path, encoding):
    lines = ['café.png'.encode(), 'Ёлка.png'.encode(encoding)]
    touch(tmp_path, 'cafÃ©.png', *map(os.fsdecode, lines))  # and what a misreading would name
    (tmp_path / 'list.txt').write_bytes(b'\n'.join(lines))
    assert names(tmp_path / 'list.txt') == sorted(map(os.fsdecode, lines))


def test_list_from_the_working_folder(tmp_path, monkeypatch):
    touch(tmp_path, 'images/a.png', 'lists/target')
    (tmp_path / 'lists/target').write_text('images/a.png\n')
    monkeypatch.chdir(tmp_path)
    assert find_images('lists/target') == [ImageFile(tmp_path / 'images/a.png', 'a.png')]


@pytest.mark.parametrize('line', ['b.png', 'a.png b.png,', 'a.png.bak'])
def test_list_lines_are_never_dropped_in_silence(tmp_path, warnings, line):
    touch(tmp_path, 'a.png', 'c.png')
    (tmp_path / 'list.txt').write_text(f'c.png\n{line}\n')
    if line.startswith('a.png '):
        assert names(tmp_path / 'list.txt') == ['a.png', 'c.png']
        assert 'first column' in warnings[0]
    else:
        with pytest.raises(InputError, match=f"line 2 \\('{line}'"):
            find_images(tmp_path / 'list.txt')


def test_a_line_that_no_path_can_be_is_named(tmp_path):
    (tmp_path / 'list.txt').write_text('~\0a.png\n', 'utf-16')
    with pytest.raises(InputError, match='names no file on line 1'):
        find_images(tmp_path / 'list.txt')
    with pytest.raises(InputError, match='do not exist'):
        find_images('~\0a.png')
