"""The default recipe and its guard, on a tiny model that has really learnt something."""

import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from mmengine import Config

import mmhcl
from mmhcl.apis.configuring import configure_run, load_recipe
from mmhcl.apis.source import Source
from mmhcl.io.checkpoint import load_strictly
from mmhcl.seg.models.dense import DenseModel
from mmhcl.seg.models.segmentors import build_segmentor
from mmhcl.teaching import SourceTeacher
from mmhcl.views import RandomCropView, Window
from tests.runs import run_config, same, train, weights
from tests.world import read


def adapt(world, images, out, iters=40, **options):
    """The checkpoint, the report, and the mIoU on ``images`` before and after."""
    config, checkpoint, *_, labels = world
    options |= {'custom_hooks.5.interval': 10, 'custom_hooks.TeacherHook.scale': 1.0}
    adapted = mmhcl.adapt(config, checkpoint, images, out, iters=iters, cfg_options=options)
    scores = [
        mmhcl.evaluate(config, path, images, labels, skip_unlabelled=True)['mIoU_present']
        for path in (checkpoint, adapted)
    ]
    return adapted, json.loads((out / 'report.json').read_text()), *scores


def test_it_gains_on_dark_images_among_junk(world, tmp_path):
    images = shutil.copytree(world[3], tmp_path / 'images')
    cv2.imwrite(str(images / 'cap.png'), np.zeros((40, 48, 3), np.uint8))
    cv2.imwrite(
        str(images / 'noise.png'), np.random.default_rng(0).integers(0, 255, (40, 48, 3), np.uint8)
    )
    _, report, before, after = adapt(world, images, tmp_path / 'out')
    assert report['verdict'] == 'adapted' and after > before + 20
    assert any('2 of 18 windows were blank' in reason for reason in report['reasons'])


def test_without_a_shift_it_returns_the_source_itself(world, tmp_path):
    adapted, report, *_ = adapt(world, world[2], tmp_path / 'out')
    assert report['verdict'] == 'kept_source' and same(weights(adapted), weights(world[1]))


def test_a_ruinous_learning_rate_is_stepped_back_from(world, tmp_path):
    options = {'optim_wrapper.optimizer.lr': 30.0}
    _, report, before, after = adapt(world, world[3], tmp_path / 'out', **options)
    assert any('went back to iteration 0' in reason for reason in report['reasons'])
    assert after >= before


def test_the_fitted_first_stage_alone_gains_and_training_leaves_it_be(world, tmp_path):
    still, report, before, after = adapt(
        world, world[3], tmp_path / 'still', **{'optim_wrapper.optimizer.lr': 0.0}
    )
    assert report['verdict'] == 'adapted' and after > before + 20
    source, still, trained = map(weights, (world[1], still, adapt(world, world[3], tmp_path)[0]))
    for key in ('backbone.conv1.weight', 'backbone.bn1.running_mean'):
        assert torch.equal(still[key], trained[key]) and not torch.equal(still[key], source[key])
    assert not torch.equal(*(one['decode_head.conv_seg.weight'] for one in (still, trained)))


def test_layers_that_the_config_freezes_are_not_fitted(world, tmp_path):
    options = {'model.backbone.frozen_stages': 0}
    source, adapted = weights(world[1]), weights(adapt(world, world[3], tmp_path, 5, **options)[0])
    changed = {key for key in source if not torch.equal(source[key], adapted[key])}
    assert 'backbone.layer1.0.conv1.weight' in changed
    assert not any(key.startswith(('backbone.conv1', 'backbone.bn1')) for key in changed)


@pytest.mark.parametrize(
    ('shape', 'options', 'method', 'crop', 'batch'),
    [
        ((40, 48), {}, 'default', (40, 48), 4),
        ((40, 48), {}, 'hcl', (32, 32), 8),
        ((80, 80), {}, 'default', (32, 32), 8),  # two would cost more than the crops
        ((40, 48), {'data_preprocessor.test_cfg': dict(size_divisor=32)}, 'default', (32, 32), 8),
        ((40, 48), {'test_cfg': dict(mode='slide', crop_size=(32, 32))}, 'default', (32, 32), 8),
    ],
)
def test_small_images_are_trained_on_whole(world, tmp_path, shape, options, method, crop, batch):
    cv2.imwrite(str(tmp_path / 'a.png'), np.full((*shape, 3), 99, np.uint8))
    source = Source.open(*world[:2], {f'model.{key}': value for key, value in options.items()})
    images, recipe = dict(images=str(tmp_path)), load_recipe(method)
    cfg = configure_run(source, images, recipe, None, 0)
    assert (cfg.model.view.crop_size, cfg.train_dataloader.batch_size) == (crop, batch)


@pytest.mark.parametrize(('probability', 'low', 'high'), [(0, 0, 0), (0.25, 4, 16), (1, 40, 40)])
def test_hisnce_runs_on_its_share_of_the_batches(world, tmp_path, probability, low, high):
    method = dict(type='TaughtHCL', hisnce={}, hisnce_probability=probability)
    hooks = [
        dict(type='TeacherHook', teachers=[{}], min_support=None, num_batches=1, scales=[1.0]),
        dict(type='HistoryEMAHook'),
    ]
    cfg = run_config(world[:3], tmp_path, method, hooks, 40, **{'default_hooks.checkpoint': None})
    ran = []
    train(cfg, lambda runner, outputs: ran.append('loss_hisnce' in outputs))
    assert len(ran) == 40 and low <= sum(ran) <= high


def test_final_statistics_are_those_of_all_images_whatever_the_seed(world, tmp_path):
    (tmp_path / 'images').mkdir()
    for level in range(100):  # more than the fewest batches would hold
        cv2.imwrite(str(tmp_path / f'images/{level}.png'), np.full((32, 32, 3), level, np.uint8))
    task, means = (*world[:2], tmp_path / 'images'), []
    for seed in (0, 1):
        options = {'optim_wrapper.optimizer.lr': 0.0, 'param_scheduler': None}
        cfg = run_config(task, tmp_path / str(seed), iters=1, **options, randomness=dict(seed=seed))
        means.append(weights(train(cfg).model)['backbone.bn1.running_mean'])
    torch.testing.assert_close(*means, rtol=1e-4, atol=1e-4)


def test_what_lies_under_the_mask_never_reaches_the_weights(world, tmp_path):
    mask = np.zeros((40, 48), np.uint8)
    mask[28:] = 255
    cv2.imwrite(str(tmp_path / 'bonnet.png'), mask)
    options = {'custom_hooks.0.min_support': None, 'custom_hooks.0.num_batches': 2}
    options['custom_hooks.1.patch_size'] = 16
    results = []
    for paint in (0, 255):
        images = shutil.copytree(world[3], tmp_path / f'images_{paint}')
        for path in images.iterdir():
            cv2.imwrite(str(path), np.where(mask[..., None], paint, cv2.imread(str(path))))
        settings = dict(iters=5, ignore_mask=tmp_path / 'bonnet.png', cfg_options=options)
        results.append(weights(mmhcl.adapt(*world[:2], images, tmp_path / str(paint), **settings)))
    assert same(*results) and not same(results[0], weights(world[1]))


def guarded_run(world, tmp_path, sabotage):
    """A run that learns nothing, and whose classifier is tampered with before the first check."""
    hooks = [
        dict(type='TeacherHook', teachers=[dict(restore='norms')], min_support=None, num_batches=4),
        dict(type='GuardHook', interval=2, patience=1),
    ]

    def tamper(runner, outputs):
        if runner.iter == 0:
            with torch.no_grad():
                sabotage(runner.model.dense.classifier)

    options = {'optim_wrapper.optimizer.lr': 0.0, 'param_scheduler': None}
    options['model.method.batch_statistics'] = False
    cfg = run_config(world[:3], tmp_path, 'TaughtHCL', hooks, **options)
    runner = train(cfg, tamper)
    return weights(runner.model), ' '.join(runner.train_loop.state.findings.reasons)


@pytest.mark.parametrize(
    ('sabotage', 'reason'),
    [
        (lambda layer: layer.bias[1].add_(100), 'collapsing into the class class_1'),
        (lambda layer: layer.bias[2].sub_(100), 'lost class_2'),
        (lambda layer: layer.weight.copy_(layer.weight.roll(1, 0)), 'drifted'),
        (lambda layer: (layer.weight.mul_(64), layer.bias.mul_(64)), 'came no closer'),
    ],
    ids=['wholly self-consistent', 'a class gone', 'classes swapped', 'only more confident'],
)
def test_the_guard_sees_through(world, tmp_path, sabotage, reason):
    final, reasons = guarded_run(world, tmp_path, sabotage)
    assert same(final, weights(world[1]))
    assert reason in reasons


def dense_source(world):
    model = DenseModel(build_segmentor(Config.fromfile(world[0]).model)).eval()
    load_strictly(model.segmentor, world[1])
    model.probe(torch.zeros(1, 3, 32, 32))
    return model


def test_the_tone_curve_finds_the_sources_look_again(world):
    light, dark = (read(world[i]).permute(0, 3, 1, 2) for i in (2, 3))
    windows = [Window(image, torch.ones(40, 48, dtype=torch.bool), 0) for image in dark]
    batch = RandomCropView((40, 48))(windows, [[i] for i in range(len(dark))])
    curve = SourceTeacher('norms').fit(dense_source(world), [batch], {}).curve
    before, after = (
        (images - light).abs().mean() for images in (dark.float(), curve(dark.float()))
    )
    assert after < before / 4


@pytest.mark.parametrize('size', [(32, 80), (20, 9)])
def test_a_model_of_fixed_size_is_slid_over_any_image(world, size):
    model = dense_source(world)
    model.input_multiple = None
    images = 255 * torch.rand(1, 3, *size, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        logits = model.infer(images)
        assert logits.shape[2:] == (round(size[0] / 4), round(size[1] / 4))
        if size == (32, 80):  # windows start at 0, 24 and 48
            first, last = model(images[..., :32]).logits, model(images[..., 48:]).logits
            torch.testing.assert_close(logits[..., :6], first[..., :6])
            torch.testing.assert_close(logits[..., -6:], last[..., -6:])


def test_a_crop_far_smaller_than_the_runs_whole_images_is_not_padded(world):
    model = dense_source(world)
    model.probe(torch.zeros(1, 3, 40, 96))
    crop = 255 * torch.rand(1, 3, 24, 24, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        assert torch.equal(model.infer(crop), model(crop).logits)
