import hashlib
import json
import os
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from mmengine import Config, ConfigDict
from mmengine.dataset import pseudo_collate
from PIL import Image

from mmhcl.apis.evaluate import Scorer, evaluate
from mmhcl.apis.predict import predict
from mmhcl.errors import InputError
from mmhcl.images.finding import find_images
from mmhcl.seg.data import reader
from mmhcl.seg.inference import predictor as inference
from mmhcl.seg.inference import windows
from mmhcl.seg.inference.predictor import Predictor
from tests.helpers import ROOT, TASKS, needs_tasks, tiny_model_cfg, write_scenes, write_source

SLIDE = dict(mode='slide', crop_size=(16, 12), stride=(11, 9))
RESIZE = dict(type='Resize', scale=(70, 33), keep_ratio=True)


@pytest.fixture(scope='module')
def source(tmp_path_factory):
    return write_source(tmp_path_factory.mktemp('source'))


@pytest.fixture
def scenes(tmp_path):
    return write_scenes(tmp_path, count=2)


def loader(images, labels, *steps, **dataset):
    pipeline = [dict(type='LoadImageFromFile'), *steps, dict(type='LoadAnnotations')]
    defaults = dict(
        type='BaseSegDataset',
        metainfo=dict(classes=('a', 'b', 'c')),
        img_suffix='.png',
        data_prefix=dict(img_path=str(images), seg_map_path=str(labels)),
        pipeline=[*pipeline, dict(type='PackSegInputs')],
    )
    return dict(dataset=defaults | dataset)


def run_stock(config, checkpoint):
    """mmseg's own masks and metrics, through its dataset, model and IoUMetric."""
    from mmseg.evaluation import IoUMetric
    from mmseg.registry import DATASETS, MODELS

    cfg = Config.fromfile(config)
    model, dataset = MODELS.build(cfg.model).eval(), DATASETS.build(cfg.test_dataloader.dataset)
    model.load_state_dict(torch.load(checkpoint)['state_dict'])
    metric = IoUMetric(cfg.get('test_evaluator', {}).get('ignore_index', 255), ['mIoU', 'mDice'])
    metric.dataset_meta = dataset.metainfo
    with torch.no_grad():
        samples = [model.test_step(pseudo_collate([dataset[i]]))[0] for i in range(len(dataset))]
    metric.process({}, [sample.to_dict() for sample in samples])
    masks = [sample.pred_sem_seg.data[0].numpy() for sample in samples]
    return masks, metric.compute_metrics(metric.results)


def rewrite(labels, table):
    for path in labels.iterdir():
        cv2.imwrite(str(path), np.uint8(table)[cv2.imread(str(path), cv2.IMREAD_UNCHANGED)])


def read_mask(path):
    return np.asarray(Image.open(path))


@pytest.mark.parametrize('sigmoid', [False, True])
@pytest.mark.parametrize('mode', ['whole', 'slide', 'padded', 'slide in strips', 'by class'])
def test_predictions_are_stock(tmp_path, scenes, monkeypatch, sigmoid, mode):
    model, steps = tiny_model_cfg(sigmoid=sigmoid), [RESIZE]
    if 'slide' in mode:
        model['test_cfg'] = SLIDE
    if mode in ('padded', 'by class'):
        model['data_preprocessor']['test_cfg'] = dict(size_divisor=16)
    if mode == 'slide in strips':
        steps = []
        monkeypatch.setattr(inference, 'MAX_WHOLE_LOGITS', 0)
        monkeypatch.setattr(windows, 'MAX_HELD_LOGITS', 0)
    if mode == 'by class':
        monkeypatch.setattr(inference, 'MAX_WHOLE_LOGITS', 3 * 40 * 48 - 1)
    config, checkpoint = write_source(tmp_path, model, test_dataloader=loader(*scenes, *steps))
    predictor = Predictor(Config.fromfile(config), checkpoint, 'cpu')
    if sigmoid:  # centre the logits on the threshold of 0.4, so that both classes appear
        logits = predictor._logits(predictor.reader.read(find_images(scenes[0])[0]).pixels)
        predictor.model.decode_head.conv_seg.bias.data -= logits.mean().item() - np.log(0.4 / 0.6)
        torch.save(dict(state_dict=predictor.model.state_dict()), checkpoint)
    masks, _ = run_stock(config, checkpoint)
    assert len(np.unique(masks)) > 1
    for file, mask in zip(find_images(scenes[0]), masks, strict=True):
        np.testing.assert_array_equal(predictor.predict(file), mask)


def test_a_head_that_refines_points_is_scored(tmp_path, scenes):
    from mmseg.registry import MODELS

    model = tiny_model_cfg()
    points = dict(type='PointHead', in_channels=[8], in_index=[0], channels=8, num_classes=3)
    model.update(
        type='CascadeEncoderDecoder',
        num_stages=2,
        decode_head=[model['decode_head'], points],
        test_cfg=dict(mode='whole', subdivision_steps=2, subdivision_num_points=50, scale_factor=2),
    )
    config, checkpoint = write_source(tmp_path)
    Config(dict(model=model, test_dataloader=loader(*scenes))).dump(config)
    torch.save(dict(state_dict=MODELS.build(ConfigDict(model)).state_dict()), checkpoint)
    _, stock = run_stock(config, checkpoint)
    result = evaluate(config, checkpoint, *scenes, device='cpu')
    assert result['mIoU'] == pytest.approx(stock['mIoU'], abs=1e-4)


def test_a_model_that_cannot_take_the_images_gets_a_message(tmp_path, scenes):
    model = tiny_model_cfg() | dict(data_preprocessor=dict(type='SegDataPreProcessor'))
    grey = [dict(type='LoadImageFromFile', color_type='grayscale')]
    with pytest.raises(InputError, match='48x40 with 1 band'):
        evaluate(*write_source(tmp_path, model, test_pipeline=grey), *scenes)


def test_sliding_covers_any_shape_with_the_mean_of_its_windows(monkeypatch):
    monkeypatch.setattr(windows, 'MAX_HELD_LOGITS', 0)
    rng = np.random.default_rng(0)
    for _ in range(40):
        shape, crop = (2, *rng.integers(1, 30, 2).tolist()), rng.integers(2, 12, 2).tolist()
        stride = [int(rng.integers(1, side + 1)) for side in crop]
        field, result = torch.from_numpy(rng.random(shape, np.float32)), torch.zeros(shape)
        blocks = windows.slide(lambda r, c, field=field: field[:, r, c], shape, crop, stride)
        for rows, columns, logits in blocks:
            result[:, rows, columns] += logits
        torch.testing.assert_close(result, field)


def test_a_tile_is_predicted_as_in_slide_mode(tmp_path, scenes, monkeypatch):
    monkeypatch.setattr(reader, 'TILE_SIDE', 30)
    monkeypatch.setattr(inference, 'MIN_WINDOW', 16)
    sliding = tiny_model_cfg() | dict(
        test_cfg=dict(mode='slide', crop_size=(32, 32), stride=(24, 24))
    )
    masks, _ = run_stock(*write_source(tmp_path / 'a', sliding, test_dataloader=loader(*scenes)))
    config, checkpoint = write_source(tmp_path / 'b', test_dataloader=loader(*scenes, RESIZE))
    predict(config, checkpoint, scenes[0], tmp_path / 'out', device='cpu', tiles=True)
    np.testing.assert_array_equal(read_mask(tmp_path / 'out/masks/0.png'), masks[0])


POTSDAM = dict(type='PotsdamDataset', metainfo=dict(classes=('car', 'building', 'tree')))


@pytest.mark.parametrize(
    'table, dataset, settings, ids',
    [
        ([0, 1, 255], {}, {}, [0, 1, 2]),
        ([0, 1, 3], dict(reduce_zero_label=True), {}, [1, 2, 3]),
        ([5, 2, 1], POTSDAM, {}, [5, 2, 4]),
        ([0, 1, 9], {}, dict(test_evaluator=dict(ignore_index=9)), [0, 1, 2]),
    ],
    ids=['absent class', 'reduce_zero_label', 'subset of a dataset', 'ignore_index'],
)
def test_scores_are_stock_and_masks_hold_the_datasets_ids(
    tmp_path, scenes, capsys, table, dataset, settings, ids
):
    images, labels = scenes
    rewrite(labels, table)
    source = write_source(tmp_path, test_dataloader=loader(*scenes, **dataset), **settings)
    masks, stock = run_stock(*source)
    result = evaluate(*source, images, labels, json=tmp_path / 'new/scores.json', device='cpu')
    for key in ('mIoU', 'mDice', 'aAcc'):
        assert result[key] == pytest.approx(stock[key], abs=1e-4)
    present = [row['IoU'] for row in result['classes'] if row['pixels']]
    assert len(present) == 2
    assert result['mIoU_present'] == pytest.approx(np.mean(present), abs=0.01)
    assert json.loads((tmp_path / 'new/scores.json').read_text()) == result
    assert f'mIoU_present {result["mIoU_present"]:.2f}' in capsys.readouterr().out

    predict(*source, images, tmp_path / 'out', device='cpu')
    np.testing.assert_array_equal(read_mask(tmp_path / 'out/masks/1.png'), np.take(ids, masks[1]))
    assert evaluate(*source, images, tmp_path / 'out/masks', device='cpu')['mIoU'] == 100


def test_a_label_map_merges_predictions(tmp_path, source, scenes):
    images, labels = scenes
    plain = Scorer(source[0], [source[1]], images, labels)
    counts = sum(confusions[0] for _, confusions in plain.confusions())
    assert counts.sum() == 2 * 40 * 48
    rewrite(labels, [4, 4, 1])
    (tmp_path / 'map.json').write_text('[4, 4, 1]')
    result = evaluate(*source, images, labels, label_map=tmp_path / 'map.json')
    right = counts[:2, :2].sum()
    assert [row['id'] for row in result['classes']] == [1, 4]
    assert result['classes'][1]['IoU'] == round(100 * right / (counts.sum() - counts[2, 2]), 2)


def test_against_another_checkpoint(tmp_path, source, capsys):
    images, _ = write_scenes(tmp_path, count=6)
    _, other = write_source(tmp_path / 'other', seed=1)
    predict(*source, images, tmp_path / 'out')
    alone = evaluate(source[0], other, images, tmp_path / 'out/masks')
    with pytest.raises(InputError, match="No image is left.*a model's uncorrected drafts"):
        evaluate(*source, images, tmp_path / 'out/masks', against=other)
    result = evaluate(*source, images, tmp_path / 'out/masks', against=other, reviewed=True)
    assert result['against']['classes'] == alone['classes']
    change = result['difference']['mIoU_present']
    assert change['value'] == pytest.approx(100 - alone['mIoU_present'], abs=0.011)
    assert 0 < change['interval'][0] < change['value'] < change['interval'][1]
    assert result['difference']['verdict'] == 'better'
    assert '95% interval' in capsys.readouterr().out

    evaluate(*source, images / '0.png', tmp_path / 'out/masks', against=other, reviewed=True)
    assert 'Too few labels to tell' in capsys.readouterr().out


def test_an_exif_rotated_image_needs_an_upright_label(tmp_path, source, scenes):
    images, labels = scenes
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(images / '0.png').rotate(90, expand=True).save(tmp_path / '0.jpg', exif=exif)
    cv2.imwrite(str(tmp_path / 'upright.png'), cv2.imread(str(tmp_path / '0.jpg')))
    turned = evaluate(*source, tmp_path / '0.jpg', labels)
    assert turned == evaluate(*source, tmp_path / 'upright.png', labels / '0.png')

    Image.open(labels / '0.png').rotate(90, expand=True).save(labels / '0.png')
    with pytest.raises(InputError, match='0.png is 40x48.*0.jpg is 48x40.*EXIF'):
        Scorer(source[0], [source[1]], tmp_path / '0.jpg', labels)


def test_faults_are_found_before_predicting(source, scenes, monkeypatch):
    monkeypatch.delattr(Predictor, 'segment')
    images, labels = scenes
    with pytest.raises(InputError, match='one of the inputs'):
        evaluate(*source, images, labels, json=source[1])
    with pytest.raises(InputError, match="device 'cuda:99'"):
        evaluate(*source, images, labels, device='cuda:99')
    for label, message in (
        (np.ones((20, 24)), 'Size mismatch.*1.png is 24x20'),
        (np.full((40, 48), 7), '1.png holds ids out of range: 7'),
    ):
        cv2.imwrite(str(labels / '1.png'), np.uint8(label))
        with pytest.raises(InputError, match=message):
            evaluate(*source, images, labels)


def test_nan_weights_get_no_score(tmp_path, source, scenes):
    checkpoint = torch.load(source[1])
    checkpoint['state_dict']['decode_head.conv_seg.bias'][1] = torch.nan
    torch.save(checkpoint, tmp_path / 'nan.pth')
    with pytest.raises(InputError, match='nan.pth'):
        evaluate(source[0], tmp_path / 'nan.pth', *scenes)


def test_predict_mirrors_folders_and_keeps_names_apart(tmp_path, source, scenes):
    images, out = tmp_path / 'photos', tmp_path / 'out'
    stems = {'a.jpg': 'a.jpg', 'a.png': 'a.png', 'a.jpg.bmp': 'a.jpg.bmp', 'été 1/a.png': 'été 1/a'}
    for name in stems:
        (images / name).parent.mkdir(exist_ok=True)
        Image.open(scenes[0] / '0.png').save(images / name)
    (images / 'broken.png').write_bytes(b'not a picture')
    result = predict(*source, str(images), str(out))
    written = {path.relative_to(out).as_posix() for path in out.rglob('*') if path.is_file()}
    assert written == {
        name for stem in stems.values() for name in (f'masks/{stem}.png', f'overlays/{stem}.jpg')
    }
    assert [entry['name'] for entry in result['skipped']] == ['broken.png']
    assert Image.open(out / 'overlays/été 1/a.jpg').size == (48, 40)
    assert evaluate(*source, images, out / 'masks', skip_unlabelled=True)['mIoU'] == 100


def test_predict_overwrites_results_only_when_asked_and_inputs_never(tmp_path, source, scenes):
    mask = tmp_path / 'out/masks/0.png'
    mask.parent.mkdir(parents=True)
    shutil.copy(scenes[0] / '0.png', mask)
    with pytest.raises(InputError, match='--overwrite'):
        predict(*source, scenes[0], tmp_path / 'out')
    with pytest.raises(InputError, match='The input .*0.png lies in'):
        predict(*source, mask.parent, tmp_path / 'out', overwrite=True)
    with pytest.raises(InputError, match='not a writable folder'):
        predict(*source, scenes[0], mask)
    assert mask.read_bytes() == (scenes[0] / '0.png').read_bytes()


def test_images_whose_labels_were_trained_on_are_left_out(tmp_path, source, scenes, capsys):
    checkpoint = torch.load(source[1])
    digest = hashlib.sha256((scenes[0] / '1.png').read_bytes()).hexdigest()
    checkpoint['meta'] = dict(mmhcl=dict(labelled_images=[digest, 'another']))
    torch.save(checkpoint, taught := tmp_path / 'taught.pth')
    assert 'trained_on' not in evaluate(*source, *scenes)
    rest = evaluate(*source, scenes[0] / '0.png', scenes[1])
    for first, second in ((taught, None), (source[1], taught)):
        result = evaluate(source[0], first, *scenes, against=second, reviewed=True)
        assert result['trained_on'] == ['1.png'] and result['classes'] == rest['classes']
        assert 'trained on their labels: 1.png' in capsys.readouterr().out
    with pytest.raises(InputError, match='No image is left.*trained on'):
        evaluate(source[0], taught, scenes[0] / '1.png', scenes[1])


def test_cityscapes_exports(tmp_path, source, scenes):
    dataset = dict(dataset=dict(type='CityscapesDataset'))
    model = write_source(tmp_path, tiny_model_cfg(19), test_dataloader=dataset)
    image = (scenes[0] / '0.png').rename(tmp_path / 'ulm_000001_000019_leftImg8bit.png')
    masks = {}
    for label_ids in ('dataset', 'train', 'cityscapes'):
        result = predict(*model, image, tmp_path / label_ids, label_ids=label_ids)
        masks[label_ids] = read_mask(result['images'][0]['mask'])
        assert evaluate(*model, image, tmp_path / label_ids / 'masks')['mIoU'] == 100
    ids = {row['name']: row['id'] for row in result['classes']}
    assert (ids['road'], ids['sky'], ids['car'], ids['bicycle']) == (7, 23, 26, 33)
    np.testing.assert_array_equal(masks['dataset'], masks['train'])
    np.testing.assert_array_equal(masks['cityscapes'], np.take([*ids.values()], masks['train']))
    with pytest.raises(InputError, match='19 classes'):
        predict(*source, image, tmp_path / 'other', label_ids='cityscapes')


@pytest.mark.skipif(
    not (os.environ.get('MMHCL_SLOW') and sys.platform == 'linux'),
    reason='takes minutes; set MMHCL_SLOW=1 on Linux',
)
@pytest.mark.parametrize('num_classes', [6, 150])
def test_a_tile_of_100_megapixels_fits_in_4_gb(tmp_path, num_classes):
    model = tiny_model_cfg(num_classes)
    model['backbone']['strides'] = (2, 2)
    blocks = np.random.default_rng(0).integers(0, 255, (50, 50, 3), np.uint8)
    cv2.imwrite(str(tmp_path / 'tile.png'), blocks.repeat(200, 0).repeat(200, 1))
    script = (
        'import resource, sys; from mmhcl.apis.predict import predict; '
        'predict(*sys.argv[1:], device="cpu"); '
        'print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)'
    )
    arguments = [*write_source(tmp_path, model), tmp_path / 'tile.png', tmp_path / 'out']
    output = subprocess.check_output([sys.executable, '-c', script, *arguments], text=True)
    gigabytes = int(output.split()[-1]) * 1024 / 1e9
    print(f'peak memory {gigabytes:.2f} GB')
    assert gigabytes < 4
    for name in ('masks/tile.png', 'overlays/tile.jpg'):
        assert Image.open(tmp_path / 'out' / name).size == (10_000, 10_000)


@needs_tasks
def test_the_source_score_on_idd():
    model, data = TASKS / 'models/camvid_day', TASKS / 'data/idd/test'
    label_map = ROOT / 'configs/label_maps/camvid_to_idd.yaml'
    result = evaluate(
        f'{model}.py', f'{model}.pth', data / 'images', data / 'labels', label_map=label_map
    )
    assert result['mIoU_present'] == pytest.approx(35.9, abs=0.1)


def test_each_folder_scores_as_it_would_alone(world, tmp_path, capsys):
    sites = dict(day=world[2], night=world[3])
    for name, images in sites.items():
        shutil.copytree(images, tmp_path / 'images' / name)
        shutil.copytree(world[4], tmp_path / 'labels' / name)
    other = write_source(tmp_path / 'other')[1]
    inputs = tmp_path / 'images', tmp_path / 'labels'
    folders = evaluate(*world[:2], *inputs, by_folder=True, against=other)['folders']
    assert '| night ' in capsys.readouterr().out
    for part, images in zip(folders, sites.values(), strict=True):
        alone = evaluate(*world[:2], images, world[4], against=other)
        assert (part['num_images'], part['mIoU']) == (16, alone['mIoU'])
        assert part['difference']['mIoU'] == alone['difference']['mIoU']
