"""What says how labels are numbered: a table beside them, the dataset's class, or a palette."""

import json

import numpy as np
import pytest
from mmengine import Config
from PIL import Image

from mmhcl.errors import InputError
from mmhcl.images.finding import ImageFile
from mmhcl.seg.configs.label_conventions import LabelConvention
from mmhcl.seg.data.label_sets import open_labels
from mmhcl.seg.data.reader import ImageReader
from tests import own_parts  # noqa: F401

CLASSES = ['background', 'cell body', 'nucleus']
PALETTE = [[0, 0, 0], [0, 0, 200], [0, 200, 0]]
VOC = np.uint8([[0, 0, 0], [128, 0, 0], [0, 128, 0]])
IDS = np.uint8([[0, 1, 1, 2]])
SWAPPED = [[0, 2, 2, 1]]  # by a table that has the nucleus first
LABELME = '_background_\nnucleus\ncell_body'
ROBOFLOW = 'Pixel Value, Class\n0, background\n1, nucleus\n2, cell-body'
SUPERVISELY = json.dumps({'nucleus': [1, 1, 1], 'cell body': [2, 2, 2]})
CVAT = 'background:0,0,0::\nnucleus:128,0,0::\ncell body:0,128,0::'
META = [dict(title='nucleus', color='#800000'), dict(title='cell body', color='#008000')]
META = json.dumps(dict(classes=[dict(one, shape='bitmap', id=7) for one in META], tags=[]))


def indexed(indices, colours):
    image = Image.fromarray(np.uint8(indices))
    image.putpalette(np.uint8(colours).tobytes())
    return image


@pytest.fixture
def read(tmp_path):
    """Write the files, and give the classes of the image a.jpg as the commands read them."""
    root = tmp_path / 'site/data'

    def read(files=(), labels='masks', classes=CLASSES, palette=PALETTE, dataset=None, **options):
        for name, content in dict(files).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                (root / name).write_text(content)
            else:
                is_array = isinstance(content, np.ndarray)
                (Image.fromarray(content) if is_array else content).save(root / name)
        if 'label_map' in options:
            options['label_map'] = root / options['label_map']
        cfg = Config(dict(test_dataloader=dict(dataset=dataset)) if dataset else {})
        Image.new('RGB', (4, 1)).save(image := tmp_path / 'a.jpg')
        inputs = [ImageFile(image, 'a.jpg')], ImageReader(), root / labels, LabelConvention(cfg)
        with open_labels(*inputs, classes, palette, **options) as given:
            return given.files.read(*given.pairs.values()).tolist()

    return read


@pytest.mark.parametrize(
    'name, text',
    [
        ('class_names.txt', LABELME),
        ('labels.txt', '__ignore__\n' + LABELME),
        ('classes.txt', 'Nucleus\r\nCell Body\r\n'),
        ('classes.txt', '0 bg\n1\tnucleus\n2: cell body\n255 void'),
        ('_classes.csv', ROBOFLOW),
        ('_classes.csv', 'Cells;;\n;;\n"Class";"Pixel Value";\ncell body;2.0;\nnucleus;1;'),
        ('class_dict.csv', 'id,name,r,g,b\n2,cell body,9,9,9\n1,nucleus,5,5,0\n0,unlabeled,0,0,0'),
        ('obj_class_to_machine_color.json', SUPERVISELY),
        ('id2label.json', '{"0": "background", "1": "nucleus", "2": "cell body"}'),
        ('classes.json', '[{"id": 2, "name": "cell body"}, {"id": 1, "name": "nucleus"}]'),
        ('dataset.json', '{"name": "x", "labels": {"background": 0, "nucleus": 1, "cellbody": 2}}'),
        ('data.yaml', 'path: .\rnames: [background, nucleus, cell body]'),
    ],
)
@pytest.mark.parametrize('folder', ['masks', '.'])
def test_names_decide_and_not_ids(read, name, text, folder):
    shrunk = indexed(2 - IDS, [[2] * 3, [1] * 3, [0] * 3])
    for mask in (IDS, IDS.astype(np.uint16), np.dstack([IDS] * 3), indexed(IDS, VOC), shrunk):
        assert read({f'{folder}/{name}': text, 'masks/a.png': mask}) == SWAPPED


@pytest.mark.parametrize(
    'name, text',
    [
        ('class_names.txt', LABELME),
        ('class_dict.csv', 'name, r, g, b\nnucleus, 128, 0, 0\ncell body, 0, 128, 0'),
        ('label_colors.txt', '128 0 0\tnucleus\n0 128 0\tcell body'),
        ('meta.json', META),
        ('labelmap.txt', CVAT.replace(',', ';')),
    ],
)
def test_names_decide_and_not_colours(read, name, text):
    assert read({name: text, 'masks/a.png': VOC[IDS]}) == SWAPPED


def test_a_renamed_class_is_known_only_by_a_colour_of_its_own(read):
    files = {'labelmap.txt': 'rim:0,0,200\ncore:0,200,0', 'masks/a.png': np.uint8(PALETTE)[IDS]}
    assert read(files) == IDS.tolist()
    files = {'labelmap.txt': 'core:128,0,0\nrim:0,128,0', 'masks/a.png': VOC[IDS]}
    with pytest.raises(InputError, match="holds 'rim'"):
        read(files, palette=VOC.tolist())


def test_any_order_of_a_table_gives_the_same_classes(read):
    rng = np.random.default_rng(0)
    classes = ['background', *(f'zône {number}' for number in range(1, 7)), '7', 'a, b']
    for _ in range(10):
        ids = [0, *rng.permutation(np.arange(1, 255))[:8]]
        rows = [f'{ids[index]}, "{classes[index]}"' for index in rng.permutation(9)]
        table = '\n'.join(['Pixel Value, Class', *rows])
        files = {'masks/_classes.csv': table, 'masks/a_mask.png': np.uint8([ids])}
        assert read(files, classes=classes, palette=None) == [[*range(9)]]


@pytest.mark.parametrize(
    'table, masks, others, labels',
    [
        ('class_names.txt', 'SegmentationClassPNG/a.png', 'SegmentationClass/b.png', '.'),
        ('a_json/label_names.txt', 'a_json/label.png', 'a_json/img.png a_json/label_viz.png', '.'),
        *(
            (
                'obj_class_to_machine_color.json',
                'ds/masks_machine/a.png',
                'ds/masks_human/a.png',
                at,
            )
            for at in ('ds', 'ds/masks_machine', '.')
        ),
    ],
)
def test_the_layouts_of_exports(read, table, masks, others, labels):
    files = {table: SUPERVISELY if table.endswith('json') else LABELME, masks: IDS}
    assert read({**files, **dict.fromkeys(others.split(), IDS * 0)}, labels) == SWAPPED


def test_a_palette_of_the_models_colours_may_dispute_a_tables_ids(read):
    with pytest.raises(InputError, match="by its indices.*and by the model's colours"):
        read({'class_names.txt': LABELME, 'masks/a.png': indexed(IDS, PALETTE)})
    assert read(label_format='ids') == SWAPPED and read(label_format='colours') == IDS.tolist()


def test_the_nearest_table_holds(read):
    files = {'masks/test/_classes.csv': ROBOFLOW, 'masks/classes.txt': '\n'.join(CLASSES)}
    assert read({**files, 'masks/test/a.png': IDS}) == SWAPPED


@pytest.mark.parametrize(
    'table, text, others',
    [
        ('../class_names.txt', LABELME, {}),
        ('class_names.txt', LABELME, {'SegmentationClass/a.png': IDS}),
        ('labelmap.txt', CVAT, {}),
    ],
)
def test_a_table_that_may_be_of_other_masks_is_a_question(read, table, text, others):
    with pytest.raises(InputError, match='a.png gives different.*--label-map.*--label-format ids'):
        read({table: text, 'masks/a.png': IDS, **others})
    assert read(label_map=table) == SWAPPED
    assert read(label_format='ids') == IDS.tolist()


@pytest.mark.parametrize(
    'name, text',
    [
        ('labels.csv', 'file,label\na.jpg,sick'),
        ('meta.json', '{"camera": 3, "site": "north"}'),
        ('label_map.yaml', 'map: [0, 2, 1]'),
        ('../labels.txt', 'tench\ngoldfish\nshark'),
    ],
)
def test_other_files_of_such_names_change_nothing(read, name, text):
    assert read({name: text, 'masks/a.png': IDS}) == IDS.tolist()


def test_a_list_of_the_models_classes_leaves_the_configs_numbering(read):
    files = {'classes.txt': '\n'.join(CLASSES), 'masks/a.png': IDS + 1}
    assert read(files, dataset=dict(type='BaseSegDataset', reduce_zero_label=True)) == IDS.tolist()


def test_a_table_of_two_classes_beside_a_binary_mask(read):
    files = {'class_names.txt': '_background_\ncrack', 'masks/a.png': np.uint8([[0, 255]])}
    assert read(files, classes=['wall', 'crack']) == [[0, 1]]
    assert read(classes=['crack', 'background']) == [[1, 0]]
    with pytest.raises(InputError, match="255 could mean 'crack' or unpainted"):
        read(classes=['wall', 'crack'], missing='usual')


def test_a_tables_background_is_unpainted(read):
    files = {'masks/_classes.csv': ROBOFLOW, 'masks/a.png': IDS}
    assert read(files, classes=['nucleus', 'cell body', 'dust']) == [[-1, 0, 0, 1]]
    classes = ['plasma', 'cell body', 'nucleus']
    with pytest.raises(InputError, match='--label-format unpainted=plasma'):
        read(classes=classes)
    assert read(classes=classes, label_format='unpainted=plasma') == SWAPPED


@pytest.mark.parametrize(
    'name, text, message',
    [
        ('class_names.txt', LABELME.replace('nucleus', 'core'), "a.png holds 'core', by .*names"),
        ('class_names.txt', 'My cells\n' + LABELME, 'which id its first line'),
        ('_classes.csv', ROBOFLOW.replace('2,', '3,'), 'the id 2, which .*does not list'),
        ('_classes.csv', ROBOFLOW.replace('2,', '1,'), 'gives to nucleus and cell-body'),
        ('_classes.csv', ROBOFLOW.replace('2,', 'two,'), '_classes.csv: line 4'),
        ('_classes.csv', 'Pixel Value, Class', '_classes.csv: it lists no class'),
        ('labelmap.txt', CVAT.replace(',0::', '::'), 'labelmap.txt: line 1'),
        ('classes.csv', 'name,id,trainId\nnucleus,1,2', 'line 2 .* has two ids'),
    ],
)
def test_faults_name_the_table_and_the_cause(read, name, text, message):
    with pytest.raises(InputError, match=message):
        read({name: text, 'masks/a.png': IDS})


def test_unknown_names_can_be_mapped_or_the_ids_vouched_for(read):
    files = {
        'class_names.txt': '_background_\ncore\nrim',
        'masks/a.png': IDS,
        'names.yaml': 'classes: [bg, rim, core]\nmap: [bg, rim, core]',
    }
    assert read(files, label_map='names.yaml') == SWAPPED
    assert read(label_format='ids') == IDS.tolist()
    assert read({'class_names.txt': LABELME}, label_format='ids') == SWAPPED
    assert read({'ids.json': '[0, 1, 2]'}, label_map='ids.json') == IDS.tolist()


def test_a_table_overrules_own_steps_only_where_they_contradict_it(read):
    def dataset(order):
        steps = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations')]
        return dict(type='BaseSegDataset', pipeline=[*steps, dict(type='Shuffle', order=order)])

    files = {'class_names.txt': LABELME, 'masks/a.png': IDS.repeat(2, 0)}
    assert read(files, dataset=dataset([0, 1, 1])) == 2 * SWAPPED
    merged = {'class_names.txt': '_background_\nnucleus\nnucleolus'}
    assert read(merged, dataset=dataset([0, 2, 2])) == 2 * [[0, 2, 2, 2]]


def test_a_missing_dataset_class_is_refused_unless_its_numbering_has_no_say(read):
    dataset = dict(type='MyCells')
    for files in ({'masks/a.png': IDS}, {'classes.txt': '\n'.join(CLASSES)}):
        with pytest.raises(InputError, match='MyCells.*custom_imports'):
            read(files, dataset=dataset)
    assert read({'ids.json': '[0, 1, 2]'}, dataset=dataset, label_map='ids.json') == IDS.tolist()
    assert read({'masks/_classes.csv': ROBOFLOW}, dataset=dataset) == SWAPPED


def test_colours_may_be_the_configs_where_the_checkpoint_has_others(read):
    dataset = dict(type='BaseSegDataset', metainfo=dict(classes=CLASSES, palette=VOC.tolist()))
    for colours in (VOC, np.uint8(PALETTE)):
        assert read({'masks/a.png': colours[IDS]}, dataset=dataset) == IDS.tolist()
    with pytest.raises(InputError, match='a.png gives different classes by the palette'):
        read({'masks/a.png': VOC[IDS]}, dataset=dataset, palette=VOC[[0, 2, 1]].tolist())
