"""``--remember`` and ``--old-images``, on a tiny model that has learnt light scenes."""

import itertools
import json
import os
import shutil
import socket

import cv2
import pytest
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

import mmhcl
from mmhcl import InputError
from mmhcl.seg.data.datasets import TargetImages
from mmhcl.student.remembering.looks import looks_record, read_looks
from mmhcl.student.remembering.merging import Merger
from mmhcl.student.remembering.sites import Site
from mmhcl.teaching.candidates.site_look import SiteLook
from mmhcl.views import RandomCropView, TargetSample
from tests.commands.test_resume import cut_off
from tests.helpers import tiny_model_cfg, write_scenes, write_source
from tests.runs import SHORT_RUNS, run_config, same, train, weights

QUICK = {
    **SHORT_RUNS['default'],
    'custom_hooks.TeacherHook.prior': None,
    'custom_hooks.GuardHook.interval': 50,
    'default_hooks.pictures': None,
    'default_hooks.report.num_windows': 2,
    'train_dataloader.batch_size': 4,
}
LEARNING = dict(
    iters=20,
    cfg_options={
        **QUICK,
        'custom_hooks.TeacherHook.teachers': [dict(restore='norms', norm_amount=1, steps=12)],
        'custom_hooks.ImitationHook.steps': 10,
        'optim_wrapper.optimizer.lr': 3e-3,
    },
)
# The tiny model tells classes by colour alone, so it needs longer to tell looks apart too.
THOROUGH = {'custom_hooks.RememberHook.length': 2, 'custom_hooks.RememberHook.rate': 2}
REMEMBERING = dict(LEARNING, remember=True, cfg_options=LEARNING['cfg_options'] | THOROUGH)
REMEMBER = dict(type='RememberHook')


def record_of(checkpoint):
    return torch.load(checkpoint, weights_only=True)['meta']['mmhcl']


def report_of(checkpoint):
    return json.loads(checkpoint.with_name('report.json').read_text())


def sample_of(folder):
    dataset = TargetImages(folder, [dict(type='LoadImageFromFile')])
    return TargetSample(dataset, RandomCropView((32, 32)), 4, 0, torch.device('cpu'))


def repaint(images, folder, change):
    folder.mkdir()
    for path in images.iterdir():
        cv2.imwrite(str(folder / path.name), change(cv2.imread(str(path))))
    return folder


@pytest.fixture(scope='module', autouse=True)
def small_samples():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr('mmhcl.student.remembering.sites.CROPS', 16)
        patch.setattr('mmhcl.teaching.candidates.site_look.MAX_PIXELS', 2048)
        patch.setattr('mmhcl.student.remembering.merging.CHECKS', 2)
        yield


@pytest.fixture(scope='module')
def remembered(world, tmp_path_factory):
    out = tmp_path_factory.mktemp('remembered')
    return mmhcl.adapt(*world[:2], world[3], out, **REMEMBERING)


def score(world, checkpoint, images):
    return mmhcl.evaluate(world[0], checkpoint, images, world[4])['mIoU']


def test_one_checkpoint_serves_both_sites(world, remembered, tmp_path):
    _, source, light, dark, _ = world
    plain = mmhcl.adapt(*world[:2], dark, tmp_path, **LEARNING)
    assert score(world, remembered, dark) > score(world, source, dark) + 20
    assert score(world, remembered, light) > score(world, plain, light) + 10
    assert weights(remembered).keys() == weights(source).keys()

    assert '--remember' in plain.with_name('report.html').read_text()
    assert 'may suffer' not in remembered.with_name('report.html').read_text()
    assert report_of(plain)['remembered'] is None and 'sites' not in record_of(plain)
    assert report_of(remembered)['remembered'] == dict(old_sites=1, held_out=None)


def test_a_third_site_keeps_the_first_two(world, remembered, tmp_path):
    hazy = repaint(world[2], tmp_path / 'hazy', lambda image: image // 2 + 120)
    inputs, unflagged = (world[0], remembered, hazy), REMEMBERING.copy()
    del unflagged['remember']
    plain = mmhcl.adapt(*inputs, tmp_path / 'plain', method='adabn', remember=False)
    third = mmhcl.adapt(*inputs, tmp_path / 'third', **unflagged)
    assert score(world, third, hazy) > score(world, remembered, hazy) + 20
    for earlier in world[2:4]:
        assert score(world, third, earlier) > score(world, plain, earlier) + 10

    looks = record_of(third)['sites']['looks']
    assert looks[:2] == record_of(remembered)['sites']['looks'] and len(looks) == 3
    assert 'already adapted' not in ' '.join(report_of(third)['doubts'])
    assert '--remember' in ' '.join(report_of(plain)['doubts'])
    assert 'sites' not in record_of(plain)
    kept = mmhcl.adapt(*inputs, tmp_path / 'kept', method='source')
    assert record_of(kept)['sites'] == record_of(remembered)['sites']


def test_a_recorded_look_is_given_to_other_images(world):
    light, dark = sample_of(world[2]), sample_of(world[3])
    look = SiteLook.of(Site(dark).patches(), zoom=0.5)
    site = Site.looking_like(look, light, scale=2)
    before, after = (torch.tensor(SiteLook.of(s.patches()).levels) for s in (Site(light), site))
    assert site.scale == 1
    assert (after - torch.tensor(look.levels)).abs().mean() < 4 < 40 < (before - after).abs().mean()


@pytest.mark.parametrize('scale', [0.5, 2])
def test_stand_ins_have_the_old_sites_scale(tmp_path, scale):
    stripes = (torch.arange(128) // 8 % 2 * 255).byte().expand(128, -1)
    cv2.imwrite(str(tmp_path / 'stripes.png'), stripes.numpy().copy())
    batch = Site(sample_of(tmp_path), scale).cut(RandomCropView((64, 64)), [0], [(0,)])
    edges = (batch.images[0, 0, 0] > 127).int().diff().abs().sum()
    assert abs(edges - 8 / scale) <= 1


def test_old_images_are_rehearsed_but_for_those_held_out(world, tmp_path, monkeypatch):
    names, cut = set(), Site.cut

    def watched(site, *args):
        batch = cut(site, *args)
        if site.sample.dataset.files[0].path.parent == world[2]:
            assert site.curve is None
            names.update(site.sample.dataset.name(window.index) for window in batch.windows)
        return batch

    monkeypatch.setattr(Site, 'cut', watched)
    options = dict(iters=6, old_images=world[2], cfg_options=QUICK)
    adapted = mmhcl.adapt(*world[:2], world[3], tmp_path / 'out', **options)
    held_out = {path.name for path in world[2].iterdir()} - names
    found = report_of(adapted)['remembered']['held_out']
    assert found['images'] == len(held_out) == 4
    assert f'{found["changed"]:.1f}% of' in adapted.with_name('report.html').read_text()

    # The source's masks as labels give the same figure by another road.
    (tmp_path / 'held.txt').write_text(''.join(f'{world[2] / name}\n' for name in held_out))
    mmhcl.predict(*world[:2], tmp_path / 'held.txt', tmp_path / 'source')
    scores = mmhcl.evaluate(world[0], adapted, tmp_path / 'held.txt', tmp_path / 'source/masks')
    assert found['agreement'] == pytest.approx(scores['mIoU_present'], abs=0.1)
    assert 0 < found['changed'] < 100


def test_a_resumed_run_ends_the_same(task, tmp_path):
    old, other = (write_scenes(tmp_path / str(seed), seed=seed)[0] for seed in (1, 2))
    options = dict(iters=5, old_images=old, cfg_options=QUICK)
    unbroken = mmhcl.adapt(*task, tmp_path / 'unbroken', **options)
    cut_off(task, out := tmp_path / 'out', **options)
    for folder in (out, unbroken.parent):
        with pytest.raises(InputError, match='old images'):
            mmhcl.adapt(*task, folder, resume=True, old_images=other)
    resumed = mmhcl.adapt(*task, out, resume=True, old_images=shutil.move(old, tmp_path / 'moved'))
    assert same(weights(resumed), weights(unbroken))
    assert (
        record_of(resumed) == record_of(unbroken) and len(record_of(resumed)['sites']['looks']) == 2
    )
    assert report_of(resumed)['reasons'] == report_of(unbroken)['reasons']


def test_labels_and_remembering_go_together(world, tmp_path):
    (tmp_path / 'labels').mkdir()
    for name in ('0.png', '1.png'):
        shutil.copy(world[4] / name, tmp_path / 'labels')
    options = dict(iters=4, labels=tmp_path / 'labels', remember=True, cfg_options=QUICK)
    record = record_of(mmhcl.adapt(*world[:2], world[3], tmp_path / 'out', **options))
    assert len(record['labelled_images']) == len(record['sites']['looks']) == 2


def test_remembering_cannot_begin_halfway(task, tmp_path):
    cut_off(task, tmp_path / 'out', method='self-training', iters=4)
    with pytest.raises(InputError, match='custom_hooks'):
        mmhcl.adapt(*task, tmp_path / 'out', method='self-training', resume=True, remember=True)


@pytest.mark.parametrize('model', [dict(norm='GN'), dict(sigmoid=True)], ids=str)
def test_a_config_drives_each_loss(tmp_path, model, monkeypatch):
    falling = itertools.count(0, -1)  # two steps need not help, and would then be undone
    monkeypatch.setattr(Merger, '_check', lambda *_: next(falling))
    task = *write_source(tmp_path, tiny_model_cfg(**model)), write_scenes(tmp_path)[0]
    hooks = [dict(REMEMBER, length=1, rehearsal=dict(distillation=None, hisst={}))]
    hooks.append(dict(hooks[0], rehearsal=dict(distillation=None, hisnce={})))
    first, second = (
        weights(train(run_config(task, tmp_path / str(n), 'Tent', [hook], iters=2)).model)
        for n, hook in enumerate(hooks)
    )
    assert not same(first, second) and all(one.isfinite().all() for one in first.values())


@pytest.mark.parametrize('settings', [dict(length=0), dict(length=1, rate=1e4)], ids=str)
def test_without_a_rehearsal_that_helps_the_result_is_the_mean(task, tmp_path, settings):
    hook = dict(REMEMBER, average=0.25, **settings)
    runner = train(run_config(task, tmp_path / 'out', 'SelfTraining', [hook], iters=2))
    source, trained = weights(task[1]), weights(tmp_path / 'out/iter_2.pth')
    assert not same(source, trained)
    for key, value in weights(runner.model).items():
        assert torch.allclose(value.float(), 0.25 * source[key] + 0.75 * trained[key], atol=1e-6)
    assert runner.train_loop.state.findings.reasons[-1].endswith('averaged with the source.')


def test_the_safe_course_keeps_its_statistics_at_another_scale(world, tmp_path):
    options = {**QUICK, 'custom_hooks.TeacherHook.scale': 0.5}
    options['custom_hooks.TeacherHook.teachers'] = [{}]
    inputs = *world[:2], world[3], tmp_path
    adapted = mmhcl.adapt(*inputs, iters=10, remember=True, cfg_options=options)
    before, after = weights(world[1]), weights(adapted)
    assert not same(before, after)
    assert all(torch.equal(before[key], after[key]) for key in before if 'running' in key)
    assert [look['zoom'] for look in record_of(adapted)['sites']['looks']] == [1, 2]


def test_bad_old_images_are_refused_before_anything_is_written(task, tmp_path):
    old = write_scenes(tmp_path / 'old', seed=1)[0]
    copies, resaved = (
        shutil.copytree(task[2], tmp_path / 'copies'),
        shutil.copytree(old, tmp_path / 'resaved'),
    )
    larger = cv2.resize(
        cv2.imread(str(task[2] / '2.png')), (96, 80), interpolation=cv2.INTER_NEAREST
    )
    cv2.imwrite(str(resaved / 'again.jpg'), larger)
    faults = [
        (dict(old_images=copies), 'also to be adapted to'),
        (dict(old_images=resaved), 'again.jpg, which is also to be adapted to, as 2.png'),
        (dict(old_images=tmp_path / 'nowhere'), 'nowhere'),
        (dict(old_images=''), 'is empty'),
        (dict(old_images=old / '0.png'), 'too few'),
        (dict(old_images=task[2]), 'also to be adapted to'),
        (dict(old_images=old, out=old / 'out'), 'among the images'),
    ]
    for options, fault in faults:
        options.setdefault('out', tmp_path / 'out')
        with pytest.raises(InputError, match=fault):
            mmhcl.adapt(*task, **options)
        assert not (options['out'] / 'config.py').exists()


@pytest.mark.parametrize(
    ('change', 'fault'),
    [
        (dict(format_version=2), 'newer mmhcl'),
        (dict(looks=None), 'damaged'),
        (dict(looks=[dict(levels=[[0.0] * 7] * 3, detail=1.0, zoom=0)]), 'damaged'),
        (dict(looks=[dict(levels=[[0.0] * 6] * 3, detail=1.0)]), 'damaged'),
        (dict(looks=[dict(levels=[[0.0] * 7], detail=1.0)]), '3 bands'),
    ],
)
def test_a_bad_record_of_sites_is_named(change, fault):
    looks = [SiteLook([[0.0] * 7] * 3, 1.0)]
    assert read_looks(dict(mmhcl=dict(sites=looks_record(looks))), 'a.pth', 3) == looks
    with pytest.raises(InputError, match=rf'a\.pth.*{fault}'):
        read_looks(dict(mmhcl=dict(sites=looks_record(looks) | change)), 'a.pth', 3)


def on_each_rank(rank, port, inputs, old, folder):
    ranks = dict(
        RANK=rank, LOCAL_RANK=rank, WORLD_SIZE=2, MASTER_ADDR='127.0.0.1', MASTER_PORT=port
    )
    os.environ.update({name: str(value) for name, value in ranks.items()})

    @HOOKS.register_module()
    class Dump(Hook):
        def after_train(self, runner):
            torch.save(dict(state_dict=runner.train_loop.model.state_dict()), folder / f'{rank}.pt')

    options = {**QUICK, 'default_hooks.dump': dict(type='Dump')}
    mmhcl.adapt(*inputs, folder / 'out', iters=4, device='cpu', old_images=old, cfg_options=options)


def test_two_processes_end_alike(world, remembered, tmp_path):
    """From a checkpoint with two sites, so that stand-ins and real images both take part."""
    hazy = repaint(world[2], tmp_path / 'hazy', lambda image: image // 2 + 120)
    with socket.create_server(('127.0.0.1', 0)) as free:
        port = free.getsockname()[1]
    arguments = port, (world[0], remembered, hazy), world[2], tmp_path
    start = 'spawn' if torch.cuda.is_available() else 'fork'  # which spares importing the stack
    torch.multiprocessing.start_processes(on_each_rank, arguments, 2, start_method=start)
    assert same(weights(tmp_path / '0.pt'), weights(tmp_path / '1.pt'))
    found = report_of(tmp_path / 'out/adapted.pth')
    assert found['verdict'] == 'adapted' and found['remembered']['old_sites'] == 2
