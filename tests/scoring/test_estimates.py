"""Estimates without labels: their maths, ``check``, a run's headline and the metric."""

import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from mmengine import Config
from mmengine.runner import Runner

import mmhcl
from mmhcl import InputError, cli
from mmhcl.estimation import Estimator, Reading
from mmhcl.estimation.reading import expected_areas, teaching_of
from mmhcl.evaluation.scores import class_areas, confusion_matrix, mean_iou_present
from mmhcl.recipes import DEFAULT
from mmhcl.report.headline import headline
from mmhcl.seg.data.reader import ImageReader
from tests.browser import open_pages
from tests.helpers import tiny_model_cfg, write_source
from tests.runs import same, weights
from tests.world import COLOURS

pytest.importorskip('safetensors')
PLAIN = Estimator(0, dict(judge=1), dict(own=2), 10, 10, 1, 5)
JUDGED = {'custom_hooks.TeacherHook.num_batches': 2, 'custom_hooks.GuardHook.num_batches': 1}
MARKUP = '<img src=x> & "night"'


@pytest.fixture(autouse=True)
def prior(monkeypatch):
    monkeypatch.setitem(DEFAULT['custom_hooks'][0], 'prior', COLOURS)


@pytest.fixture(scope='module')
def profile(world, tmp_path_factory):
    out = tmp_path_factory.mktemp('profile') / 'site.safetensors'
    return mmhcl.profile(*world[:3], world[4], out=out, prior=COLOURS)


@pytest.fixture(scope='module')
def adapted(world, profile, tmp_path_factory):
    options = dict(iters=4, scale=1, profile=profile)
    options['cfg_options'] = JUDGED | {'custom_hooks.TeacherHook.prior': COLOURS}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(DEFAULT['custom_hooks'][0], 'prior', COLOURS)
        return mmhcl.adapt(*world[:2], world[3], tmp_path_factory.mktemp('run'), **options)


@pytest.fixture
def sites(world, tmp_path):
    for name, images in (('day', world[2]), (MARKUP, world[3])):
        shutil.copytree(images, tmp_path / 'sites' / name)
    return tmp_path / 'sites'


def true_score(world, images, checkpoint=None):
    return mmhcl.evaluate(world[0], checkpoint or world[1], images, world[4])['mIoU_present']


def random_reading(seed, count=12, noise=0.3):
    """A judge that is wrong at random, beside the labels."""
    rng = np.random.default_rng(seed)
    true = rng.integers(0, 3, (count, 20, 20))

    def areas(against):
        return np.stack(
            [class_areas(confusion_matrix(*x, 3)) for x in zip(against, own, strict=True)]
        )

    own, judge = (
        np.where(rng.random(true.shape) < rng.uniform(0, p, (count, 1, 1)), (true + 1) % 3, true)
        for p in (0.5, noise)
    )
    judged = dict(judge=areas(judge))
    return Reading(
        list(map(str, range(count))), own, judged, {}, None, dict(judged, labels=areas(true))
    )


@pytest.mark.parametrize('seed', range(4))
def test_a_sure_belief_expects_the_areas_that_labels_give(seed):
    true, predicted = torch.randint(4, (2, 9, 7), generator=torch.manual_seed(seed))
    hot = [torch.eye(4)[one].movedim(-1, 0) for one in (predicted, true)]
    right = class_areas(confusion_matrix(true.numpy(), predicted.numpy(), 4))
    assert (expected_areas(*hot, torch.full((9, 7), 2.0)) == 2 * right).all()


@pytest.mark.parametrize('seed', range(4))
def test_labels_narrow_the_interval_and_all_of_them_give_the_score(seed):
    whole = random_reading(seed)
    true = mean_iou_present(whole.checked['labels'].sum(0))
    assert PLAIN(whole) == pytest.approx((true,) * 3, abs=0.01)
    blind, few = (
        PLAIN(
            replace(whole, checked={name: x[:count] for name, x in whole.checked.items() if count})
        )
        for count in (0, 5)
    )
    assert few.high - few.low < (blind.high - blind.low) / 2
    assert abs(few.mIoU - true) < abs(blind.mIoU - true)


def test_a_sample_is_less_sure_and_teaching_earns_no_credit():
    reading = replace(random_reading(0), checked={})
    assert PLAIN(reading, of=1000).low < PLAIN(reading, of=12).low == PLAIN(reading).low
    assert PLAIN(replace(reading, teaching='own')).mIoU == pytest.approx(PLAIN(reading).mIoU - 2)
    assert PLAIN.difference(replace(reading, teaching='own'), reading, 1000) == (0, 0, 0)
    records = None, dict(adapted=False), dict(adapted=True), dict(adapted=True, teaching=None)
    assert [teaching_of(dict(mmhcl=one)) for one in records] == [None, None, 'own', None]


def test_a_class_that_no_image_shows_does_not_count():
    reading = replace(random_reading(0), checked={})
    wider = replace(
        reading, areas=dict(judge=np.pad(reading.areas['judge'], [(0, 0), (0, 0), (0, 9)]))
    )
    assert PLAIN(wider) == PLAIN(reading) and PLAIN.by_class(wider)[3:] == [None] * 9


def test_check_tells_a_good_site_from_a_bad_one(world, profile, sites, tmp_path, capsys):
    words = [
        'check',
        *map(str, (*world[:2], sites, '--profile', profile)),
        '--quick',
        '--by-folder',
    ]
    files = ['--json', str(tmp_path / 'a.json'), '--html', str(tmp_path / 'a.html')]
    with pytest.raises(SystemExit) as stop:
        cli.main([*words, *files, '--fail-below', '55'])
    result = json.loads((tmp_path / 'a.json').read_text())
    assert stop.value.code == 3 and MARKUP in result['failed'] and 'day' not in result['failed']
    assert 'course' not in result and 'no measured score' in capsys.readouterr().out
    assert (result['folder'], result['checkpoint']) == (str(sites), str(world[1])) and result[
        'date'
    ]
    dark, light = (row['estimate'] for row in result['folders'])
    assert dark['high'] < light['low'] and light['mIoU'] > 70 and dark['mIoU'] < 50
    assert all(one['name'].startswith(MARKUP) for one in result['worst_images'][:6])
    cli.main([*words, '--fail-below', '2'])

    for page in open_pages(tmp_path, [(tmp_path / 'a.html', width) for width in (1200, 380)]):
        assert page['heading'] == f'An estimated {result["estimate"]["mIoU"]:.1f} mIoU'
        assert MARKUP in page['text'] and 'svg' in page['tags'] and not page['overflow']
        assert len(page['pictures']) == 18 and all(x.startswith('data:') for x in page['links'])
        assert str(tmp_path) not in page['text']


def test_the_quick_path_opens_only_its_sample_and_agrees(world, sites, monkeypatch):
    full = mmhcl.check(*world[:2], sites, sample=4, scale=1, cfg_options=JUDGED)
    monkeypatch.setattr('mmhcl.apis.configuring._survey', lambda *_: (32, (40, 48)))
    opened, read = set(), ImageReader.read
    monkeypatch.setattr(
        ImageReader, 'read', lambda self, file, **how: opened.add(file) or read(self, file, **how)
    )
    quick = mmhcl.check(*world[:2], sites, sample=4, quick=True)
    assert len(opened) == 4 and quick['estimate'] == full['estimate']
    assert quick['estimate']['basis'] == 'prior'
    assert mmhcl.check(*world[:2], sites, quick=True, prior='none')['estimate']['basis'] == 'bare'


def test_blank_images_and_another_subject_get_no_estimate(world, profile, tmp_path, monkeypatch):
    cv2.imwrite(str(tmp_path / 'black.png'), np.zeros((40, 48, 3), np.uint8))
    result = mmhcl.check(*world[:2], tmp_path, quick=True, fail_below=2, html=tmp_path / 'a.html')
    assert result['estimate'] is None and result['failed'] == ['all']
    monkeypatch.setattr('mmhcl.teaching.profile.Profile.kinship', lambda *_: 40)
    assert mmhcl.check(*world[:3], quick=True, profile=profile)['estimate'] is None


def test_a_few_labels_tighten_it(world, tmp_path):
    for path in sorted(world[4].iterdir())[:5]:
        shutil.copy(path, tmp_path)
    blind, few = (
        mmhcl.check(*world[:2], world[3], quick=True, labels=labels)['estimate']
        for labels in (None, tmp_path)
    )
    true = true_score(world, world[3])
    assert few['labelled'] == 5 and few['high'] - few['low'] < blind['high'] - blind['low']
    assert abs(few['mIoU'] - true) < abs(blind['mIoU'] - true)


def test_checkpoints_are_ranked_whatever_their_config(world, profile, adapted, tmp_path):
    other = write_source(tmp_path / 'random', tiny_model_cfg(norm='GN'))
    options = dict(quick=True, profile=profile, html=tmp_path / 'a.html')
    rows = mmhcl.check(*world[:2], world[3], against=[other, adapted], **options)['ranking']
    assert rows[0]['checkpoint'] == str(adapted) and rows[0]['difference']['low'] > 0
    assert len(rows) == 3 and [x['difference']['high'] for x in rows if x['is_own']] == [0]

    wider = write_source(tmp_path / 'wider', tiny_model_cfg(num_classes=4))
    for against, words in (([wider], 'other classes'), (other[0], 'needs a checkpoint')):
        with pytest.raises(InputError, match=words):
            mmhcl.check(*world[:3], against=against)


@pytest.mark.parametrize('option', [dict(sample=0), dict(fail_below=0.6), dict(reviewed=True)])
def test_a_wrong_option_is_named(world, option):
    with pytest.raises(InputError, match=next(iter(option)).replace('_', '-')):
        mmhcl.check(*world[:3], **option)


def test_a_run_leads_with_its_estimated_gain(world, profile, adapted):
    report = json.loads(adapted.with_name('report.json').read_text())
    assert report['estimate']['gain']['low'] > 0 and report['headline']['is_clear']
    assert true_score(world, world[3], adapted) > true_score(world, world[3])
    title = f'estimated {report["estimate"]["gain"]["mIoU"]:+.1f} mIoU</h1>'
    assert title in adapted.with_name('report.html').read_text()
    again = mmhcl.check(world[0], adapted, world[3], quick=True, profile=profile)['estimate']
    assert again['mIoU'] == pytest.approx(report['estimate']['adapted']['mIoU'], abs=0.1)


def test_a_run_that_is_estimated_to_lose_keeps_the_source(world, profile, tmp_path, monkeypatch):
    def spoil(guard, iteration):
        guard.run.model.dense.classifier.bias.data[0] = 50

    monkeypatch.setattr('mmhcl.student.guard.Guard.judge', spoil)
    eager = JUDGED | {'custom_hooks.TeacherHook.min_support': -99}
    result = mmhcl.adapt(*world[:3], tmp_path, iters=1, scale=1, profile=profile, cfg_options=eager)
    assert same(weights(result), weights(world[1]))
    assert (
        'estimated to gain -' in json.loads((tmp_path / 'report.json').read_text())['reasons'][-1]
    )


@pytest.mark.parametrize('interval', [None, (-1.0, 33.6), (0.5, 9.0)])
def test_only_an_interval_without_a_loss_is_green(interval):
    labels = dict(scores=dict(source=1), gain=5.0, interval=interval, scored=5)
    found = headline(dict(verdict='adapted', labels=labels, estimate=None))
    assert found.is_clear == (interval == (0.5, 9.0)) == ('Label more' not in found.advice)


def test_the_metric_works_in_a_stock_loop_without_labels(world, profile, tmp_path):
    def validate(images):
        cfg = Config.fromfile(world[0])
        steps = [dict(type='LoadImageFromFile'), dict(type='PackSegInputs')]
        dataset = dict(type='BaseSegDataset', img_suffix='.png', pipeline=steps)
        cfg.update(
            work_dir=str(tmp_path),
            val_cfg=dict(type='ValLoop'),
            val_dataloader=dict(dataset=dict(dataset, data_prefix=dict(img_path=str(images)))),
            val_evaluator=dict(type='EstimatedIoUMetric', profile=str(profile), prior=COLOURS),
        )
        runner = Runner.from_cfg(cfg)
        runner.model.load_state_dict(weights(world[1]))
        return runner.val()

    light, dark = map(validate, world[2:4])
    assert dark['estimated_high'] < light['estimated_low']
    assert light['estimated_mIoU'] > 70 and dark['estimated_mIoU'] < 50
