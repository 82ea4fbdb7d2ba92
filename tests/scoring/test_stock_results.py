"""Whatever a config does, the result is that of mmseg's own test loop."""

import copy
import json
import os
import random
import re

import cv2
import numpy as np
import pytest
import torch
import yaml
from mmengine import Config
from mmengine.runner import Runner
from mmseg.registry import DATASETS, TRANSFORMS
from PIL import Image

import mmhcl
from mmhcl import InputError
from mmhcl.images.finding import ImageFile
from mmhcl.seg.configs.label_conventions import dataset_label_space
from mmhcl.seg.configs.reading import image_pipeline, load_config
from mmhcl.seg.data.reader import ImageReader
from tests.helpers import tiny_model_cfg, write_scenes, write_source
from tests.own_parts import MOVES
from tests.runs import SHORT_RUNS, same, weights

LOAD, LABELS, PACK = (
    dict(type=t) for t in ('LoadImageFromFile', 'LoadAnnotations', 'PackSegInputs')
)
RESIZES = [
    dict(type='Resize', scale=(70, 33), keep_ratio=True),
    dict(type='Resize', scale=(36, 52)),
    dict(type='Resize', scale=44),
    dict(type='Resize', scale_factor=(1.5, 0.75)),
    dict(type='ResizeToMultiple', size_divisor=32),
    dict(type='ResizeShortestEdge', scale=30, max_size=60),
]
OTHERS = [
    dict(type='RandomFlip', prob=1.0, direction='vertical'),
    dict(type='RandomFlip', prob=0.0),
    dict(type='CLAHE', tile_grid_size=(2, 2)),
    dict(type='GTCurve'),
]
# The dataset's settings, the label steps, and what the files hold for each class and for void.
CONVENTIONS = dict(
    plain=({}, [LABELS], [0, 1, 2, 255]),
    reduced=(dict(reduce_zero_label=True), [LABELS], [1, 2, 3, 0]),
    reduced_by_class=(dict(type='OneBased'), [LABELS], [1, 2, 3, 0]),
    subset=(dict(type='FiveKinds'), [LABELS], [2, 4, 0, 3]),
    mapped_by_class=(dict(type='Tens'), [LABELS], [10, 20, 30, 255]),
    step_of_class=(dict(type='AddsStep'), [LABELS], [0, 2, 1, 255]),
    code_of_class=(dict(type='Reverses'), [LABELS], [2, 1, 0, 255]),
    renumbered=({}, [LABELS, dict(type='Shuffle', order=[1, 2, 0])], [2, 0, 1, 255]),
    both=(dict(type='OneBased'), [LABELS, dict(type='Shuffle', order=[2, 1, 0])], [3, 2, 1, 0]),
    thresholded=({}, [LABELS, dict(type='Cut')], [0, 85, 255, 40]),
    trimmed=({}, [LABELS, dict(type='Trim')], [0, 1, 2, 255]),
    own_loader=({}, [dict(type='FromRed')], [[0, 9, 9], [100, 0, 0], [200, 7, 0], [50, 0, 0]]),
)
STYLES = ('python', 'lists', 'json', 'yaml', 'classes')


@pytest.fixture(scope='module')
def checkpoints(tmp_path_factory):
    folder = tmp_path_factory.mktemp('models')
    return {n: write_source(folder / str(n), tiny_model_cfg(n))[1] for n in (3, 5)}


def settings_for(images, labels, steps, model=None, **dataset):
    defaults = dict(
        type='BaseSegDataset',
        metainfo=dict(classes=('a', 'b', 'c')),
        img_suffix='.png',
        data_prefix=dict(img_path=str(images), seg_map_path=str(labels)),
        pipeline=[LOAD, *steps, PACK],
    )
    return dict(
        default_scope='mmseg',
        model=model or tiny_model_cfg(),
        test_dataloader=dict(
            sampler=dict(type='DefaultSampler', shuffle=False), dataset=defaults | dataset
        ),
        test_evaluator=dict(type='IoUMetric', iou_metrics=['mIoU', 'mDice']),
        test_cfg=dict(type='TestLoop'),
    )


def write_config(folder, settings, style='python'):
    as_lists = json.loads(json.dumps(settings))
    if style in ('json', 'yaml'):
        path = folder / f'config.{style}'
        path.write_text(json.dumps(as_lists) if style == 'json' else yaml.safe_dump(as_lists))
        return path
    text = ''.join(
        f'{k} = {v!r}\n' for k, v in (as_lists if style == 'lists' else settings).items()
    )
    if style == 'classes':
        for name in set(re.findall(r"'type': '(\w+)'", text)):
            if cls := TRANSFORMS.get(name) or DATASETS.get(name):
                text = f'from {cls.__module__} import {name}\n' + text.replace(f"'{name}'", name)
        (folder / 'base.py').write_text(text)
        text = 'from mmengine.config import read_base\nwith read_base():\n    from .base import *\n'
    (folder / 'config.py').write_text(text)
    return folder / 'config.py'


def stock_scores(settings, checkpoint, folder):
    cfg = Config(dict(copy.deepcopy(settings), work_dir=str(folder), log_level='ERROR'))
    cfg.update(experiment_name=folder.parent.name, default_hooks=dict(logger=None))
    runner = Runner.from_cfg(cfg)
    runner.model.load_state_dict(torch.load(checkpoint)['state_dict'])
    return runner.test()


def store(labels, values):
    for path in labels.iterdir():
        classes = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
        classes[10:14] = 3
        Image.fromarray(np.uint8(values)[classes]).save(path)


@pytest.mark.parametrize('seed', range(int(os.environ.get('MMHCL_DRAWS', 36))))
def test_any_drawn_config_scores_as_in_stock_mmseg(tmp_path, checkpoints, seed):
    rng = random.Random(seed)
    dataset, label_steps, values = [*CONVENTIONS.values()][seed % len(CONVENTIONS)]
    style, width = STYLES[seed % len(STYLES)], rng.choice([3, 3, 5])
    images, labels = write_scenes(
        tmp_path, 2, (rng.randint(30, 50), rng.randint(30, 50)), seed=seed
    )
    store(labels, values)
    model = tiny_model_cfg(width)
    if rng.random() < 0.3:
        model['test_cfg'] = dict(mode='slide', crop_size=(24, 24), stride=(16, 16))
    steps = rng.sample(RESIZES, rng.randint(0, 2)) + rng.sample(OTHERS, rng.randint(0, 1))
    rng.shuffle(steps)
    pad = rng.choice([None, None, dict(size_divisor=16), dict(size=(80, 80))])
    if pad:  # mmseg undoes only the preprocessor's padding
        steps = [step for step in steps if step['type'] != 'ResizeToMultiple']

    stock = settings_for(images, labels, steps + label_steps, copy.deepcopy(model), **dataset)
    stock['model']['data_preprocessor']['test_cfg'] = pad
    if rng.random() < 0.5:  # the same pairs, as single numbers
        pad = dict(size=80) if pad and 'size' in pad else pad
        model['test_cfg'] |= dict(crop_size=24, stride=16) if 'stride' in model['test_cfg'] else {}
    steps += [dict(type='Pad', **pad)] if pad else []
    at = rng.randint(0, len(steps))  # mmseg fails if a label is resized, but the meaning is plain
    ours = settings_for(images, labels, steps[:at] + label_steps + steps[at:], model, **dataset)
    ours.update(  # unused, and so without meaning
        test_pipeline=[LOAD, RESIZES[1], dict(LABELS, reduce_zero_label=True)],
        metainfo=dict(classes=[*'vwxyz']),
    )

    expected = stock_scores(stock, checkpoints[width], tmp_path / 'stock')
    result = mmhcl.evaluate(write_config(tmp_path, ours, style), checkpoints[width], images, labels)
    for key in ('mIoU', 'mDice', 'aAcc'):
        assert result[key] == pytest.approx(expected[key], abs=0.011), ours
    assert [row['name'] for row in result['classes']] == ['a', 'b', 'c']


@pytest.mark.parametrize('name', [name for name in CONVENTIONS if name != 'own_loader'])
def test_masks_are_written_in_the_datasets_ids_without_its_data(name):
    dataset, steps, values = CONVENTIONS[name]
    cfg = Config(settings_for('elsewhere', 'elsewhere', steps, **dataset))
    assert dataset_label_space(cfg, {}).ids == values[:3]


def test_what_own_steps_leave_out_of_range_is_named(tmp_path, checkpoints):
    images, labels = write_scenes(tmp_path, 1)
    settings = settings_for(images, labels, [LABELS, dict(type='Shuffle', order=[0, 1, 7])])
    with pytest.raises(InputError, match='0.png holds ids out of range: 7'):
        mmhcl.evaluate(write_config(tmp_path, settings), checkpoints[3], images, labels)


def test_a_cvat_export_scores_as_its_ids_do(tmp_path, checkpoints):
    images, labels = write_scenes(tmp_path, 1)
    inputs = write_config(tmp_path, settings_for(images, labels, [LABELS])), checkpoints[3], images
    masks = tmp_path / 'export/SegmentationClass'
    masks.mkdir(parents=True)
    colours = np.uint8([[5, 6, 7], [200, 0, 0], [0, 90, 0]])
    Image.fromarray(colours[np.asarray(Image.open(labels / '0.png'))]).save(masks / '0.png')
    (masks.parent / 'labelmap.txt').write_text('c:0,90,0::\nA:5,6,7::\nb:200,0,0::\n')
    assert mmhcl.evaluate(*inputs, masks.parent) == mmhcl.evaluate(*inputs, labels)


def test_steps_are_known_by_what_they_do():
    steps = [
        dict(type='GTCurve'),
        LABELS,
        dict(type='Cut'),
        dict(type='SegRescale', scale_factor=2),
    ]
    assert image_pipeline(Config(settings_for('', '', steps))) == [LOAD, dict(type='GTCurve')]
    cfg = Config(dict(test_pipeline=[LABELS, LOAD, dict(type='FromRed'), PACK]))
    assert image_pipeline(cfg) == [LOAD]


def test_any_chain_of_moves_is_undone(tmp_path):
    rng = random.Random(0)
    choices = [dict(type='Rearrange', how=how) for how in MOVES if how != 'skew']
    choices += [
        dict(type='Pad', size_divisor=16, padding_mode='reflect'),
        dict(type='CenterCrop', crop_size=(26, 22)),
        dict(type='RandomFlip', prob=1.0, direction='diagonal'),
    ]
    for first in choices * 3:
        shape = rng.randint(30, 60), rng.choice([45, 300])
        pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
        cv2.imwrite(str(tmp_path / 'a.png'), pixels)
        steps = [first, *rng.sample(choices, rng.randint(0, 2))]
        names = [step.get('how', step['type']) for step in steps]
        crops = {'crop', 'CenterCrop'} & {*names}
        if crops and 'letterbox' in names:  # it may cut a doubled pixel in half
            continue
        image = ImageReader([LOAD, *steps]).read(ImageFile(tmp_path / 'a.png', 'a.png'))
        place, stride = image.placement, 2 ** names.count('letterbox')
        restored = place.turn_back(image.pixels[place.window])[::stride, ::stride]
        assert np.array_equal(restored, pixels[place.region]), names
        assert crops or restored.shape == pixels.shape, names
    with pytest.raises(InputError, match="Rearrange.*can't be undone"):
        reader = ImageReader([LOAD, dict(type='Rearrange', how='skew')])
        reader.read(ImageFile(tmp_path / 'a.png', 'a.png'))


def test_masks_lie_on_the_image_whatever_the_pipeline_moves(tmp_path, checkpoints):
    images, labels = write_scenes(tmp_path, 1)
    cv2.imwrite(str(tmp_path / 'seen.png'), np.rot90(cv2.imread(str(images / '0.png'))[2:-3, 4:-1]))
    plain = write_config(tmp_path, settings_for(images, labels, []), 'json')
    mmhcl.predict(plain, checkpoints[3], tmp_path / 'seen.png', tmp_path / 'plain')
    expected = np.full((40, 48), 255)
    expected[2:-3, 4:-1] = np.rot90(Image.open(tmp_path / 'plain/masks/seen.png'), -1)
    assert len(np.unique(expected)) > 2

    steps = [dict(type='Rearrange', how=how) for how in ('crop', 'turn')]
    config = write_config(tmp_path, settings_for(images, labels, steps))
    mmhcl.predict(config, checkpoints[3], images, tmp_path / 'out')
    assert np.array_equal(Image.open(tmp_path / 'out/masks/0.png'), expected)
    truth = np.asarray(Image.open(labels / '0.png'))
    right = 100 * (truth == expected)[expected != 255].mean()
    assert mmhcl.evaluate(config, checkpoints[3], images, labels)['aAcc'] == round(right, 2)


def test_a_config_of_classes_adapts_and_its_export_lacks_nothing(tmp_path, checkpoints):
    images, labels = write_scenes(tmp_path, 2)
    config = write_config(tmp_path, settings_for(images, labels, RESIZES[:1]), 'classes')
    with open(config, 'a') as file:
        file.write(
            'from torch.nn import GELU\n'
            'from tests.own_parts import ShyBackbone, ShySegmentor\n'
            'model.update(type=ShySegmentor)\n'
            "model['backbone'].update(type=ShyBackbone, by_hook=True, activation=GELU)\n"
        )
    meta = dict(cfg='model = dict()', seed=7, dataset_meta=dict(classes=['x', 'y', 'z'], more=1))
    torch.save(dict(torch.load(checkpoints[3]), meta=meta), tmp_path / 'source.pth')
    arguments = config, tmp_path / 'source.pth', images, tmp_path / 'out'
    options = dict(method='hcl', iters=2, resume=True, cfg_options=SHORT_RUNS['hcl'])
    adapted = mmhcl.adapt(*arguments, **options)
    exported, saved = weights(adapted), torch.load(adapted, weights_only=True)['meta']
    assert exported.keys() == weights(checkpoints[3]).keys()
    assert not same(exported, weights(checkpoints[3]))
    assert (saved['cfg'], saved['seed'], saved['dataset_meta']['more']) == ('model = dict()', 7, 1)
    assert (
        load_config(tmp_path / 'out/config.py').model.segmentor.backbone.activation is torch.nn.GELU
    )
    adapted.unlink()
    assert same(weights(mmhcl.adapt(*arguments, **options)), exported)
