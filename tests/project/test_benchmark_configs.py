"""The standard benchmarks, on generated trees with the real layouts, names and encodings."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmengine import Config
from mmengine.runner import Runner
from PIL import Image

from mmhcl.engine.launch import running
from mmhcl.errors import InputError
from mmhcl.images.finding import find_images
from mmhcl.seg.benchmarks.datasets import ACDCBenchmark, GTA5Benchmark
from mmhcl.seg.benchmarks.labels import CLASSES, read_cityscapes_ids, read_synthia_ids
from mmhcl.seg.benchmarks.metric import SynthiaIoUMetric
from mmhcl.seg.configs.reading import load_config
from mmhcl.seg.models.segmentors import build_segmentor
from tests.helpers import ROOT
from tools import prepare_benchmark

import mmseg  # isort: skip (mmhcl makes it importable)
from mmseg.registry import DATASETS  # isort: skip

BENCHMARKS = ROOT / 'configs' / 'benchmarks'
# The names of ids 0, 1, 2..., from Cityscapes' labels.py and from SYNTHIA's README.
CITYSCAPES_NAMES = """unlabeled, ego vehicle, rectification border, out of roi, static, dynamic,
ground, road, sidewalk, parking, rail track, building, wall, fence, guard rail, bridge, tunnel,
pole, polegroup, traffic light, traffic sign, vegetation, terrain, sky, person, rider, car, truck,
bus, caravan, trailer, train, motorcycle, bicycle"""
GTA5_NAMES = f'{CITYSCAPES_NAMES}, license plate'
SYNTHIA_NAMES = """void, sky, building, road, sidewalk, fence, vegetation, pole, car, traffic sign,
person, bicycle, motorcycle, parking-slot, road-work, traffic light, terrain, rider, truck, bus,
train, wall, lanemarking"""
HEIGHT, WIDTH = 64, 96


def ids_and_classes(names):
    """A label with every id, in stripes, and the class indices that it stands for."""
    names = [name.strip() for name in names.split(',')]
    ids = np.tile(np.arange(WIDTH) * len(names) // WIDTH, (HEIGHT, 1)).astype(np.uint8)
    classes = [CLASSES.index(name) if name in CLASSES else 255 for name in names]
    return ids, np.array(classes, np.uint8)[ids]


@pytest.fixture(scope='module')
def data(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp('data'), np.random.default_rng(0)

    def write(name, array=None):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if array is None:  # smooth, since pure noise is never labelled
            array = cv2.resize(rng.integers(0, 256, (4, 6, 3), np.uint8), (WIDTH, HEIGHT))
        assert cv2.imwrite(str(root / name), array)

    ids, classes = ids_and_classes(CITYSCAPES_NAMES)
    for split, city in dict(train='aachen', val='lindau').items():
        stem = f'{split}/{city}/{city}_000000_000019'
        write(f'cityscapes/leftImg8bit/{stem}_leftImg8bit.png')
        write(f'cityscapes/gtFine/{stem}_gtFine_labelIds.png', ids)
        write(f'cityscapes/gtFine/{stem}_gtFine_color.png')
        for beta in (0.005, 0.01, 0.02):
            write(f'cityscapes/leftImg8bit_foggy/{stem}_leftImg8bit_foggy_beta_{beta}.png')
        frame = 'GOPR0356/GOPR0356_frame_000321'
        for condition in ('fog', 'night', 'rain', 'snow'):
            write(f'acdc/rgb_anon/{condition}/{split}/{frame}_rgb_anon.png')
            write(f'acdc/rgb_anon/{condition}/{split}_ref/{frame}_rgb_ref_anon.png')
            write(f'acdc/gt/{condition}/{split}/{frame}_gt_labelTrainIds.png', classes)
            write(f'acdc/gt/{condition}/{split}/{frame}_gt_labelIds.png', ids)
        write(f'dark_zurich/rgb_anon/{split}/night/{frame}_rgb_anon.png')
    write(f'dark_zurich/rgb_anon/train/day/{frame}_rgb_anon.png')
    write(f'dark_zurich/gt/val/night/{frame}_gt_labelTrainIds.png', classes)

    (root / 'gta5/labels').mkdir(parents=True)
    for index in (1, 2):
        write(f'gta5/images/{index:05}.png')
        label = Image.fromarray(ids_and_classes(GTA5_NAMES)[0])
        label.putpalette(rng.integers(0, 256, 768).tolist())
        label.save(root / f'gta5/labels/{index:05}.png')
        write(f'synthia/RGB/{index:07}.png')
        red = ids_and_classes(SYNTHIA_NAMES)[0].astype(np.uint16)
        write(f'synthia/GT/LABELS/{index:07}.png', np.dstack([0 * red, red + 3000, red]))

    for name in ('cityscapes', 'gta5', 'synthia', 'acdc', 'foggy', 'gta5', 'synthia'):
        prepare_benchmark.main([name, str(root / name.replace('foggy', 'cityscapes'))])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv('MMHCL_DATA', root.as_posix())
        yield root


def shrink_model(model):
    model.backbone.init_cfg = None
    model.data_preprocessor.size = (32, 64)
    if model.backbone.type == 'CeilModeResNet':
        model.backbone.update(depth=18, stem_channels=2, base_channels=2)
        model.auxiliary_head.in_channels, model.decode_head.in_channels = 8, 16
    else:
        model.backbone.update(embed_dims=2, num_layers=[1, 1, 1, 1])
        model.decode_head.update(in_channels=[2, 4, 10, 16], channels=4)
    if model.test_cfg.mode == 'slide':
        model.test_cfg.update(crop_size=(64, 64), stride=(48, 48))


def shrink_loaders(cfg):
    for name in ('train_dataloader', 'val_dataloader', 'test_dataloader'):
        if loader := cfg.get(name):
            loader.update(num_workers=0, persistent_workers=False)
            for step in loader.dataset.get('pipeline') or []:
                if step['type'] == 'Resize':
                    step['scale'] = (80, 40)
                elif step['type'] == 'RandomCrop':
                    step['crop_size'] = (32, 64)


def load(name, work_dir):
    cfg = load_config(BENCHMARKS / name)
    cfg.work_dir = str(work_dir)
    shrink_loaders(cfg)
    return cfg


def config_names(pattern):
    return sorted(path.relative_to(BENCHMARKS).as_posix() for path in BENCHMARKS.glob(pattern))


def check_scores(name, scores):
    expected = ['mIoU', 'mIoU16', 'mIoU13'] if name.startswith('synthia') else ['mIoU']
    assert all(0 <= scores[key] < 50 for key in expected)


@pytest.mark.parametrize('name', config_names('*/source_*.py'))
def test_source_config_trains_and_scores(name, data, tmp_path):
    cfg = load(name, tmp_path)
    shrink_model(cfg.model)
    trains = not name.startswith('cityscapes')  # whose source is in mmseg's zoo
    if trains:
        cfg.train_cfg.update(max_iters=2, val_interval=2)
    runner = Runner.from_cfg(cfg)
    if trains:
        runner.train()
        assert 0 < runner.message_hub.get_scalar('train/loss').current() < 20
        assert (tmp_path / 'iter_2.pth').exists()
    check_scores(name, runner.test())


@pytest.mark.parametrize('name', config_names('*/hcl_*.py'))
def test_adaptation_config_trains_and_scores(name, data, tmp_path):
    cfg = load(name, tmp_path)
    source = load(name.replace('hcl_', 'source_'), tmp_path)
    assert cfg.test_dataloader == source.test_dataloader
    assert cfg.model.segmentor.test_cfg == source.model.test_cfg
    if 'train_cfg' in source:
        written = load_config(source.filename).work_dir + f'/iter_{source.train_cfg.max_iters}.pth'
        assert cfg.model.source_checkpoint == written

    for model in (source.model, cfg.model.segmentor):
        shrink_model(model)
    before = build_segmentor(source.model).state_dict()
    torch.save(before, tmp_path / 'source.pth')
    cfg.model.source_checkpoint = str(tmp_path / 'source.pth')
    cfg.model.view.crop_size = (40, 64)
    cfg.train_cfg.max_iters = 2
    with running(cfg, torch.device('cpu')) as runner:
        runner.train()
        assert runner.train_loop.state.steps == 2
        check_scores(name, runner.test())
    used = [file.path.as_posix() for file in runner.train_dataloader.dataset.files]
    assert all('/train/' in path and '/day/' not in path for path in used)
    after = torch.load(tmp_path / 'adapted.pth', weights_only=True)['state_dict']
    assert after.keys() == before.keys()
    first = next(iter(before))
    assert not torch.equal(after[first], before[first])


@pytest.mark.parametrize(
    'base, loader, count, names',
    [
        ('gta5', 'train', 2, GTA5_NAMES),
        ('synthia', 'train', 2, SYNTHIA_NAMES),
        ('cityscapes_val', 'val', 1, CITYSCAPES_NAMES),
        ('foggy_val', 'val', 1, CITYSCAPES_NAMES),
        ('acdc_val', 'val', 4, CITYSCAPES_NAMES),
        ('dark_zurich_val', 'val', 1, CITYSCAPES_NAMES),
    ],
    ids=lambda value: str(value)[:16],
)
def test_datasets_give_the_documented_classes(base, loader, count, names, data):
    cfg = Config.fromfile(ROOT / f'configs/_base_/datasets/{base}.py')
    settings = cfg[f'{loader}_dataloader'].dataset
    settings.pipeline = [dict(type='mmseg.LoadAnnotations')]
    samples = list(DATASETS.build(settings))
    assert len({sample['img_path'] for sample in samples}) == len(samples) == count
    for sample in samples:
        assert np.array_equal(sample['gt_seg_map'], ids_and_classes(names)[1])


def test_lists_hold_only_the_training_images(data):
    acdc = [file.path.parts[-4:-2] for file in find_images(data / 'acdc/train_images.txt')]
    assert acdc == [('fog', 'train'), ('night', 'train'), ('rain', 'train'), ('snow', 'train')]
    (foggy,) = find_images(data / 'cityscapes/foggy_train_images.txt')
    assert foggy.path.name == 'aachen_000000_000019_leftImg8bit_foggy_beta_0.02.png'


def test_acdc_scores_one_condition(data):
    (sample,) = ACDCBenchmark(data_root=str(data / 'acdc'), conditions='rain').load_data_list()
    assert Path(sample['seg_map_path']).parts[-5:-2] == ('gt', 'rain', 'val')


def test_missing_files_are_named(data, tmp_path):
    with pytest.raises(InputError, match='images has no images'):
        GTA5Benchmark(data_root=str(tmp_path))
    with pytest.raises(SystemExit, match='has no labels/'):
        prepare_benchmark.main(['gta5', str(tmp_path)])
    shutil.copytree(data / 'gta5/images', tmp_path / 'images')
    with pytest.raises(InputError, match='00001_labelTrainIds.png is missing'):
        GTA5Benchmark(data_root=str(tmp_path))


@pytest.mark.parametrize(
    'read, label, message',
    [
        (read_cityscapes_ids, np.zeros((2, 2, 3), np.uint8), 'holds colours'),
        (read_cityscapes_ids, np.full((2, 2), 255, np.uint8), 'holds the value 255'),
        (read_synthia_ids, np.zeros((2, 2, 3), np.uint8), 'is not a 16-bit RGB'),
        (read_synthia_ids, np.full((2, 2, 3), 259, np.uint16), 'holds the value 259'),
    ],
)
def test_labels_in_another_encoding_are_refused(read, label, message, tmp_path):
    cv2.imwrite(str(tmp_path / 'label.png'), label)
    with pytest.raises(InputError, match=f'label.png {message}'):
        read(tmp_path / 'label.png')


def test_synthia_means_over_16_and_13_classes():
    label = torch.arange(19)[None]
    prediction = label.clone()
    prediction[0, CLASSES.index('terrain')] = CLASSES.index('vegetation')  # IoU 0 and 1/2
    prediction[0, CLASSES.index('wall')] = CLASSES.index('truck')  # IoU 0 and 1/2
    metric = SynthiaIoUMetric()
    metric.dataset_meta = dict(classes=CLASSES)
    metric.process({}, [dict(pred_sem_seg=dict(data=prediction), gt_sem_seg=dict(data=label))])
    scores = metric.evaluate(1)
    expected = dict(mIoU=16 / 19, mIoU16=14.5 / 16, mIoU13=12.5 / 13)
    assert {key: scores[key] / 100 for key in expected} == pytest.approx(expected, abs=1e-4)


def test_segformer_is_the_model_of_mmsegs_checkpoint():
    zoo = Path(mmseg.__file__).parent / '.mim/configs/segformer'
    stock = load_config(zoo / 'segformer_mit-b5_8xb1-160k_cityscapes-1024x1024.py').model
    ours = load_config(BENCHMARKS / 'cityscapes_to_acdc/source_segformer.py').model
    for part in ('backbone', 'decode_head', 'data_preprocessor', 'test_cfg'):
        for key, value in ours[part].items():
            assert key in ('norm_cfg', 'init_cfg') or stock[part][key] == value
    images, outputs = torch.randn(1, 3, 64, 64), []
    for cfg in (stock, ours):  # what ours leaves to the defaults agrees too
        shrink_model(cfg)
        torch.manual_seed(0)
        outputs.append(build_segmentor(cfg).eval()(images))
    assert torch.equal(*outputs)
