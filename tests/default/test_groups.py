"""Folders of several looks."""

import json
import shutil

import cv2
import numpy as np
import pytest
import torch

import mmhcl
from mmhcl.images.image_lists import read_image_list
from mmhcl.student.averaging import WeightAverage
from mmhcl.student.guard import Guard
from mmhcl.teaching import Supervision
from mmhcl.teaching.grouping import MAX_GROUPS, clustering
from mmhcl.teaching.grouping.description import LookMeter, describe_difference
from mmhcl.teaching.supervision import HELD, Group
from mmhcl.views import Window
from tests.browser import open_pages
from tests.runs import same, weights
from tests.world import COLOURS

QUICK = {
    'custom_hooks.TeacherHook.teachers': [dict(restore='norms', steps=24)],
    'custom_hooks.TeacherHook.num_batches': 4,
    'custom_hooks.TeacherHook.prior': dict(COLOURS, _delete_=True),
    'custom_hooks.ImitationHook.steps': 60,
    'custom_hooks.GuardHook.num_batches': 2,
    'default_hooks.pictures': None,
}


def adapt(world, images, out, iters=3, **options):
    mmhcl.adapt(*world[:2], images, out, iters=iters, scale=1, cfg_options=QUICK, **options)
    return json.loads((out / 'report.json').read_text())


def score(world, checkpoint, images):
    return mmhcl.evaluate(world[0], checkpoint, images, world[4])['mIoU']


@pytest.fixture(scope='module')
def mixed(world, tmp_path_factory):
    """The source's own scenes, and six dark ones among them."""
    folder = tmp_path_factory.mktemp('mixed') / 'images'
    shutil.copytree(world[2], folder)
    for path in sorted(world[3].iterdir())[:6]:
        shutil.copy(path, folder / f'{path.stem}_dark.png')
    return folder


@pytest.fixture(scope='module')
def run(world, mixed):
    return adapt(world, mixed, mixed.parent / 'out', iters=40), mixed.parent / 'out'


def clouds(seed, sizes, gap):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.repeat(range(len(sizes)), sizes))
    return rng.normal(0, 0.2, (len(truth), 9)) + gap * np.eye(9)[truth], truth


def search(points):
    return clustering.by_search(points, [np.arange(len(points))])


@pytest.mark.parametrize('seed', range(5))
def test_the_search_finds_the_clouds_that_there_are(seed):
    for count in (10, 24, 200):
        assert len(search(clouds(seed, [count], 0)[0])) == 1
    points, truth = clouds(seed, [60, 30, 6], 2)
    assert sorted(truth[one].tolist() for one in search(points)) == [[0] * 60, [1] * 30, [2] * 6]
    groups = search(clouds(seed, [10] * 7, 4)[0])
    assert len(groups) <= MAX_GROUPS and sorted(np.concatenate(groups)) == list(range(70))


@pytest.mark.parametrize('seed', range(5))
def test_a_hint_needs_less_evidence_but_some(seed):
    points, truth = clouds(seed, [60, 60, 2], 0.5)
    assert len(search(points)) == 1
    groups = clustering.by_hints(points, truth, clustering.HINTED)
    assert len(groups) == 2 and sum(map(len, groups)) == 122
    points, truth = clouds(seed, [20] * 6, 0)
    assert len(clustering.by_hints(points, truth, clustering.HINTED)) == 1
    assert len(clustering.by_hints(points, truth, 0)) == MAX_GROUPS


@pytest.mark.parametrize('bands', [1, 3, 5])
def test_a_look_ignores_the_range_and_what_is_masked(bands):
    image = torch.randint(256, (bands, 32, 40), generator=torch.Generator().manual_seed(bands))
    valid = torch.arange(40).expand(32, 40) < 24
    window, meter = Window(image.to(torch.uint8), valid, 0), LookMeter(0, 255)
    wide = Window(torch.where(valid, 100.0 + 16 * image, -1e4), valid, 0)
    np.testing.assert_allclose(LookMeter.over([wide])(wide), meter(window), atol=0.02)
    dim = Window(window.image // 4, valid, 0)
    assert 'dimmer highlights' in describe_difference(
        meter(dim), meter(window) - np.eye(6 + bands)[3]
    )
    assert describe_difference(meter(dim), meter(dim)) == 'much the same look'


def test_a_dark_minority_gains_and_the_rest_is_held(world, run):
    report, out = run
    light, dark = report['groups']
    assert (light['course'], dark['course']) == ('keep', 'bold')
    assert [name.endswith('_dark.png') for name in dark['images']] == [True] * 6
    assert any('Where it was held' in reason for reason in report['reasons'])
    assert dark['share'] == pytest.approx(100 * 6 / 22) and dark['forecast']['gain'] > 0
    assert score(world, out / 'adapted.pth', world[3]) > score(world, world[1], world[3]) + 10
    assert score(world, out / 'adapted.pth', world[2]) > score(world, world[1], world[2]) - 10

    state = torch.load(out / 'run/iter_40.pth', weights_only=True)['mmhcl']['hooks']['TeacherHook']
    stored = Supervision.from_state_dict(state, torch.device('cpu'))
    draws = {x.number: sum(stored.repeats[index] for index in x.windows) for x in stored.groups}
    assert draws == {HELD: 16, 2: 18}
    assert [path.name for path in read_image_list(out / 'group_2.txt')] == dark['images']


def test_check_sees_the_minority_and_both_pages_show_it(world, mixed, run, tmp_path):
    options = dict(scale=1, cfg_options=QUICK, html=tmp_path / 'check.html')
    result = mmhcl.check(*world[:2], mixed, **options)
    assert result['shifted'] and result['course'] == 'bold'
    assert [x['images'] for x in result['groups']] == [x['images'] for x in run[0]['groups']]
    views = [(tmp_path / 'check.html', 1200), (run[1] / 'report.html', 1200)]
    for page in open_pages(tmp_path, views):
        assert f'Group 2: {result["groups"][1]["difference"]}' in page['text']
        assert 'forecast to gain' in page['text'] and all(page['pictures'])
        assert not page['overflow']


def test_one_site_gives_the_weights_of_no_search(world, tmp_path):
    reports = [adapt(world, world[3], tmp_path / how, groups=how) for how in ('search', 'none')]
    assert reports[0]['groups'] == [] and reports[0]['verdict'] == 'adapted'
    assert same(*(weights(tmp_path / how / 'adapted.pth') for how in ('search', 'none')))
    assert not list(tmp_path.glob('*/group_*'))


def test_subfolders_overrule_the_search(world, tmp_path):
    for at, path in enumerate(sorted(world[2].iterdir())):
        (tmp_path / str(at % 2)).mkdir(exist_ok=True)
        shutil.copy(path, tmp_path / str(at % 2))
    found = {
        how: mmhcl.check(*world[:2], tmp_path, groups=how, scale=1, cfg_options=QUICK)['groups']
        for how in ('search', 'subfolders')
    }
    folders = [{name[0] for name in group['images']} for group in found['subfolders']]
    assert not found['search'] and sorted(map(sorted, folders)) == [['0'], ['1']]
    with pytest.raises(mmhcl.InputError, match='search, subfolders, none'):
        mmhcl.check(*world[:2], tmp_path, groups='folders')


def test_another_subject_is_left_out(world, tmp_path, monkeypatch):
    shutil.copytree(world[3], tmp_path / 'images')
    for at in range(6):
        blocks = np.random.default_rng(at).integers(150, 256, (5, 6, 3), np.uint8)
        cv2.imwrite(str(tmp_path / f'images/junk{at}.png'), cv2.resize(blocks, (48, 40)))
    monkeypatch.setattr('mmhcl.teaching.pipeline.gain_upside_down', lambda *_: 0.0)
    doubt = 'mmhcl.teaching.decision.doubts.is_other_subject'
    monkeypatch.setattr(doubt, lambda evidence, _: evidence.windows == 6)
    report = adapt(world, tmp_path / 'images', tmp_path / 'out')
    assert [group['course'] for group in report['groups']] == ['bold', 'left out']
    assert any(one.startswith('Group 2: The images may show another') for one in report['doubts'])
    saved = torch.load(tmp_path / 'out/run/iter_3.pth', weights_only=True)
    assert len(saved['mmhcl']['hooks']['TeacherHook']['maps']) == 16


def test_windows_beyond_the_sample_join_their_group(world, mixed, tmp_path, monkeypatch):
    monkeypatch.setattr('mmhcl.views.sample.MAX_WINDOWS', 20)
    for path in mixed.iterdir():  # a subfolder for each scene, which says nothing of the look
        (own := tmp_path / 'any\u3000name' / path.stem.split('_')[0]).mkdir(
            exist_ok=True, parents=True
        )
        shutil.copy(path, own)
    groups = adapt(world, own.parent, tmp_path / 'out', iters=8)['groups']
    assert len(read_image_list(tmp_path / 'out/group_2.txt')) == 6
    kinds = [[name.endswith('_dark.png') for name in group['images']] for group in groups]
    assert kinds == [[False] * 16, [True] * 6]


def test_a_group_that_learnt_nothing_gets_its_command(world, mixed, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(QUICK, 'custom_hooks.TeacherHook.min_support', -100)
    monkeypatch.setattr(Guard, 'has_learnt', lambda *_: True)
    monkeypatch.setattr('mmhcl.student.guard.overlap', lambda _: 50.0)
    report = adapt(world, mixed, tmp_path / 'my run')
    assert all('no closer' in group['alone'] for group in report['groups'])
    assert f"'{tmp_path}/my run/group_2.txt' --out" in capsys.readouterr().out

    (tmp_path / 'my run/adapted.pth').unlink()
    adapt(world, world[3], tmp_path / 'my run', overwrite=True)
    assert not list(tmp_path.glob('*/*group_*'))


def test_labels_teach_one_group_and_say_so(world, mixed, tmp_path):
    report = adapt(world, mixed, tmp_path, labels=world[4])
    assert not report['groups'] and any('fall into 2 groups' in one for one in report['doubts'])


@pytest.mark.parametrize(('sizes', 'reached'), [((), 0.98), ((256, 64), 0.5), ((192, 128), 0.875)])
def test_the_smallest_group_sets_the_weights_average(sizes, reached):
    model, average = torch.nn.Linear(1, 1), WeightAverage(keep=0.5, few=64)
    average.begin(model)
    model.bias.data += 1
    groups = [Group(number, range(size), None) for number, size in enumerate(sizes)]
    average(model, 320, Supervision(torch.ones(1), {}, groups=groups))
    assert model.bias.item() - average.beginning[1].item() == pytest.approx(reached, abs=1e-6)
