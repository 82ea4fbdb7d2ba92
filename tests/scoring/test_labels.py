import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from mmhcl.errors import InputError
from mmhcl.images.finding import ImageFile, find_images
from mmhcl.labels.label_space import NO_CLASS, LabelSpace
from mmhcl.labels.legends import find_legend
from mmhcl.labels.pairing import pair_labels
from mmhcl.labels.reading import Labels

PALETTE = [[128, 64, 128], [0, 0, 142], [220, 20, 60]]
THREE = LabelSpace.of_model(['road', 'car', 'person'], PALETTE)
TWO = LabelSpace.of_model(['background', 'vessel'], [[120, 120, 120], [6, 230, 230]])
IDS = np.uint8([[0, 1, 2], [2, 255, 0]])
CLEAN = [[0, 1, 2], [2, NO_CLASS, 0]]
BITS = np.uint8([[0, 1, 1], [0, 0, 1]])
COLOURS = np.uint8(PALETTE + [[0, 0, 0]] * 253)


def indexed(indices, colours):
    image = Image.fromarray(np.uint8(indices))
    image.putpalette(np.uint8(colours).tobytes())
    return image


def read(tmp_path, *pictures, space=THREE, name='a.png', label_format='auto', **save):
    """The classes of the first picture, read as one of a set with the others."""
    paths = [tmp_path / f'{index}{name}' for index in range(len(pictures))]
    for path, picture in zip(paths, pictures, strict=True):
        image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
        image.save(path, **save)
    return Labels(paths, space, label_format).read(paths[0]).tolist()


FORMS = {
    'grey': IDS,
    '16-bit': IDS.astype(np.uint16),
    '16-bit, white ignored': np.where(IDS == 255, 65535, IDS.astype(int)).astype(np.uint16),
    'grey as RGB': np.dstack([IDS] * 3),
    'grey with alpha': Image.fromarray(IDS).convert('LA'),
    "model's palette": indexed(IDS, COLOURS),
    'another palette': indexed(IDS, 255 - COLOURS),
    'grey palette': Image.fromarray(IDS).convert('P'),
    'blank palette': indexed(IDS, COLOURS * 0),
    'colours': COLOURS[IDS],
    'colours with alpha': Image.fromarray(COLOURS[IDS]).convert('RGBA'),
    'colours, quantised': indexed([[3, 1, 0], [0, 2, 3]], COLOURS[[2, 1, 255, 0]]),
}


@pytest.mark.parametrize('form', FORMS)
@pytest.mark.parametrize('name', ['a.png', 'a.tif'])
def test_each_form_reads_as_the_clean_one(tmp_path, form, name):
    assert read(tmp_path, FORMS[form], name=name) == CLEAN


def test_forms_may_be_mixed_and_tall(tmp_path):
    ids = np.random.default_rng(0).integers(0, 3, (600, 5), np.uint8)
    assert read(tmp_path, COLOURS[ids], IDS, FORMS["model's palette"]) == ids.tolist()


def test_whole_floats_are_ids(tmp_path):
    assert read(tmp_path, np.float32(IDS), name='a.tif') == CLEAN


def test_the_ignore_index_may_share_the_backgrounds_colour(tmp_path):
    space = LabelSpace.of_model('abc', [[0, 0, 0], *PALETTE[1:]])
    assert read(tmp_path, indexed(IDS, [[0, 0, 0], *COLOURS[1:]]), space=space) == CLEAN


def test_a_label_is_turned_by_its_exif(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert read(tmp_path, np.rot90(IDS).copy(), exif=exif) == CLEAN


@pytest.mark.parametrize(
    'mask',
    [
        BITS,
        BITS * 255,
        BITS.astype(bool),
        BITS.astype(np.uint16) * 65535,
        np.dstack([BITS * 255] * 3),
        indexed(BITS, [[0, 0, 0], [255, 255, 255]]),
        np.uint8(TWO.palette)[BITS],
    ],
)
def test_binary_masks(tmp_path, mask):
    assert read(tmp_path, mask, BITS * 0, space=TWO) == BITS.tolist()


def test_255_is_ignored_where_the_set_shows_it_beside_1(tmp_path):
    ignored = np.where(BITS, NO_CLASS, 0).tolist()
    assert read(tmp_path, BITS * 255, np.uint8([[0, 1, 255]]), space=TWO) == ignored


@pytest.mark.parametrize(
    'pictures, space, meanings',
    [
        ([BITS * 255, BITS], TWO, dict(binary=BITS, ids=np.where(BITS, NO_CLASS, 0))),
        ([BITS * 255], THREE, dict(ids=np.where(BITS, NO_CLASS, 0))),
        ([indexed(BITS, PALETTE[::-1])], THREE, dict(ids=BITS, colours=2 - BITS)),
        ([indexed(BITS, [[255] * 3, [0] * 3])], TWO, dict(ids=BITS, grey=1 - BITS)),
    ],
)
def test_ambiguous_labels_ask_for_a_format(tmp_path, pictures, space, meanings):
    for label_format, classes in meanings.items():
        with pytest.raises(InputError, match=f'0a.png.*--label-format {label_format}'):
            read(tmp_path, *pictures, space=space)
        assert read(tmp_path, *pictures, space=space, label_format=label_format) == classes.tolist()


@pytest.mark.parametrize(
    'picture, space, name, message',
    [
        (np.uint8([[0, 1, 3]]), THREE, 'a.png', 'out of range: 3.*reduce_zero_label'),
        (np.uint16([[0, 1, 257]]), THREE, 'a.png', 'out of range: 257'),
        (np.uint8([[0, 9, 10, 80, 254, 255]]), TWO, 'a.png', '9 to 10, 80, 254.*soft edges'),
        (np.uint8([[255, 255]]), THREE, 'a.png', 'nothing to score'),
        (COLOURS[IDS] + 1, THREE, 'a.png', 'not in the palette'),
        (COLOURS[BITS][..., ::-1].copy(), THREE, 'a.png', 'BGR'),
        (COLOURS[BITS * 0], LabelSpace.of_model('ab', PALETTE[:1] * 2), 'a.png', 'by a and b'),
        (COLOURS[IDS], LabelSpace.of_model('abc'), 'a.png', 'no `palette`'),
        (np.dstack([BITS * 0] * 3 + [BITS * 99]), TWO, 'a.png', 'transparent'),
        (np.float32([[0, 0.5]]), TWO, 'a.tif', 'whole numbers'),
        (IDS, THREE, 'a.jpg', 'JPEG'),
        (IDS, THREE, 'a_gtFine_labelIds.png', "Cityscapes' label ids"),
    ],
)
def test_faults_name_the_file_and_the_cause(tmp_path, picture, space, name, message):
    with pytest.raises(InputError, match=f'{name}.*{message}'):
        read(tmp_path, picture, space=space, name=name)


def test_files_that_pillow_would_misread_or_cannot_read(tmp_path):
    path = tmp_path / 'a.png'
    cv2.imwrite(str(path), np.dstack([BITS] * 3).astype(np.uint16))
    with pytest.raises(InputError, match='16-bit channels'):
        Labels([path], TWO)
    path.write_bytes(b'not a picture')
    with pytest.raises(InputError, match='Cannot read the label .*a.png'):
        Labels([path], TWO)


def test_cityscapes_label_ids_become_train_ids(tmp_path):
    space = LabelSpace.of_model([str(index) for index in range(19)])
    ids = np.uint8([[0, 1, 7, 8, 9, 26, 29, 33]])
    classes = read(tmp_path, ids, space=space, name='a_gtFine_labelIds.png')
    assert classes == [[NO_CLASS, NO_CLASS, 0, 1, NO_CLASS, 13, NO_CLASS, 18]]


def painted(colours, channels):
    """A row of an unpainted pixel, black or transparent, and then the colours."""
    return np.uint8([[[0, 0, 0, 0], *([*colour, 255] for colour in colours)]])[
        ..., :channels
    ].copy()


@pytest.mark.parametrize('channels', [3, 4])
def test_unpainted_is_the_background_or_is_ignored_where_class_0_is_painted(tmp_path, channels):
    assert read(tmp_path, painted(TWO.palette[1:], channels), space=TWO) == [[0, 1]]
    assert read(tmp_path, painted(TWO.palette, channels), space=TWO) == [[0, 0, 1]]
    things = painted(PALETTE[1:], channels)
    assert read(tmp_path, things, IDS) == [[NO_CLASS, 1, 2]]
    assert read(tmp_path, things, painted(PALETTE[:1], channels)) == [[NO_CLASS, 1, 2]]


@pytest.mark.parametrize('channels', [3, 4])
@pytest.mark.parametrize('names', [['bare soil', 'plant'], ['plant', 'bare soil']])
def test_otherwise_the_user_says_what_is_unpainted(tmp_path, channels, names):
    space, plant = LabelSpace.of_model(names, PALETTE[:2]), names.index('plant')
    mask = painted([PALETTE[plant]], channels)
    with pytest.raises(InputError, match="0a.png has unpainted.*--label-format 'unpainted=bare s"):
        read(tmp_path, mask, space=space)
    answers = {'unpainted=bare soil': 1 - plant, 'colours,unpainted=ignore': NO_CLASS}
    for answer, index in answers.items():
        assert read(tmp_path, mask, space=space, label_format=answer) == [[index, plant]]
    with pytest.raises(InputError, match="not 'rock'"):
        read(tmp_path, mask, space=space, label_format='unpainted=rock')


@pytest.mark.parametrize(
    'kind', ['int64', 'uint64', 'float64', 'float16', 'uint32', 'int16', '>i8']
)
def test_a_tiff_of_any_numbers_holds_ids(tmp_path, kind):
    tifffile.imwrite(path := tmp_path / 'a.tif', IDS.astype(kind), compression='zlib')
    assert Labels([path], THREE).read(path).tolist() == CLEAN


def test_a_tiff_with_a_page_for_each_class_is_not_read_as_its_first(tmp_path):
    tifffile.imwrite(
        path := tmp_path / 'a.tif', np.stack([1 - BITS, BITS]), photometric='minisblack'
    )
    with pytest.raises(InputError, match='a.tif has several pages'):
        Labels([path], TWO)


def test_a_huge_label_is_refused_from_its_header(tmp_path):
    Image.fromarray(IDS).save(tmp_path / 'a.bmp')
    data = (tmp_path / 'a.bmp').read_bytes()
    (tmp_path / 'a.bmp').write_bytes(
        data[:18] + np.array([40_000] * 2, '<i4').tobytes() + data[26:]
    )
    with pytest.raises(InputError, match='40000x40000, past the limit of 268,435,456'):
        Labels([tmp_path / 'a.bmp'], THREE)


CVAT = """# label:color_rgb:parts:actions
background:0,0,0::
Person:128,64,128:head,hand:walking
car:1,2,3::
never drawn:4,5,6::
road:9,9,9::
"""


def read_export(tmp_path, legend, labels='', mode='RGB', encoding='utf-8'):
    masks = indexed([[0, 1, 2, 3]], [[0, 0, 0], [128, 64, 128], [1, 2, 3], [9, 9, 9]])
    for folder in ('SegmentationClass', 'SegmentationObject'):
        (tmp_path / folder).mkdir()
        masks.convert(mode).save(tmp_path / folder / 'a.png')
    (tmp_path / 'labelmap.txt').write_bytes(legend.encode(encoding))
    (path,) = pair_labels([ImageFile(tmp_path / 'a.jpg', 'a.jpg')], tmp_path / labels).values()
    return Labels([path], THREE, legend=find_legend(tmp_path / labels)).read(path).tolist()


@pytest.mark.parametrize(
    'legend, options',
    [
        (CVAT, {}),
        (CVAT, dict(labels='SegmentationClass', mode='P')),
        (CVAT.replace('\n', '\r\n\r\n').replace(',', ', '), dict(encoding='utf-16')),
        (CVAT.replace('::', ''), dict(encoding='utf-8-sig')),
    ],
)
def test_cvats_export_is_read_by_its_names_and_not_by_the_models_colours(tmp_path, legend, options):
    assert read_export(tmp_path, legend, **options) == [[NO_CLASS, 2, 1, 0]]


@pytest.mark.parametrize(
    'old, new, message',
    [
        ('car:', 'bus:', "a.png holds 'bus'.*road, car, person"),
        ('4,5,6', '1,2,3', 'gives to car and never drawn'),
        ('1,2,3', '1,2,4', r'RGB \(1, 2, 3\).*does not list'),
        ('1,2,3', '1,2,300', 'labelmap.txt.*line 4'),
    ],
)
def test_faults_in_cvats_export(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read_export(tmp_path, CVAT.replace(old, new))


def pair(tmp_path, images, labels, folder='labels', **options):
    for root, names in (('images', images), (folder, labels)):
        for name in names.split():
            (tmp_path / root / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / root / name).touch()
    pairs = pair_labels(find_images(tmp_path / 'images'), tmp_path / folder, **options)
    return ' '.join(label.relative_to(tmp_path / folder).as_posix() for label in pairs.values())


@pytest.mark.parametrize(
    'images, labels, others',
    [
        ('a/0.JPG b/0.jpg', 'a/0.png b/0.PNG', '0.png a/._0.png'),
        ('a/0.jpg b/1.jpg', '0.png 1.tif', ''),
        ('0.jpg v1.2.jpg', 'val/0.png val/v1.2.png', 'val/v1.png'),
        ('a.jpg a.png', 'a.jpg.png a.png.png', ''),
        ('e\N{COMBINING ACUTE ACCENT}.jpg', 'é_mask.png', ''),
        ('0.png', '0_labelTrainIds.png', '0.png'),
        ('c/f_leftImg8bit.png', 'c/f_gtFine_labelTrainIds.png', 'c/f_gtFine_labelIds.png'),
        ('c/f_leftImg8bit.png', 'c/f_gtFine_labelIds.png', 'c/f_gtFine_color.png'),
        ('f_rgb_anon.png', 'f_gt_labelTrainIds.png', 'f_gt_invIds.png'),
        (
            'f_leftImg8bit_foggy_beta_0.01.png f_leftImg8bit_foggy_beta_0.02.png',
            'f_gtFine_labelTrainIds.png f_gtFine_labelTrainIds.png',
            '',
        ),
    ],
)
def test_pairing(tmp_path, images, labels, others):
    assert pair(tmp_path, images, f'{labels} {others}') == labels


def test_the_configs_suffixes_come_first(tmp_path):
    suffixes = [('_sat.jpg', '.ah.png')]
    assert pair(tmp_path, 'a_sat.tif', 'a.ah.png a_sat.png', suffixes=suffixes) == 'a.ah.png'


def test_labels_may_lie_among_the_images(tmp_path):
    assert pair(tmp_path, 'a.jpg b.png', 'a.png b_mask.png', 'images') == 'a.png b_mask.png'


def test_unlabelled_images_are_skipped_only_on_request(tmp_path):
    assert pair(tmp_path, '0.jpg 1.jpg', '1.png', skip_unlabelled=True) == '1.png'


@pytest.mark.parametrize(
    'images, labels, message',
    [
        ('0.jpg 1.jpg', '1.png', '1 of 2 images have no label.*0.jpg.*--skip-unlabelled'),
        ('a/0.jpg', 'b/0.png', 'no label.*a/0.jpg'),
        ('a/0.jpg b/0.jpg', '0.png', 'label of a/0.jpg or of b/0.jpg'),
        ('a.jpg a.png', 'a.png', 'label of a.jpg or of a.png'),
        ('0.jpg', 'a/0.png b/0.png', 'Both'),
        ('0.jpg', '0.png 0.tif', 'Both'),
        ('0.jpg', '', 'does not exist'),
    ],
)
def test_doubtful_pairs_are_errors(tmp_path, images, labels, message):
    with pytest.raises(InputError, match=message):
        pair(tmp_path, images, labels)
