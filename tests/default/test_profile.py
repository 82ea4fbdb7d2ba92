"""Making a profile, giving it to a run, and giving a wrong one."""

import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from mmengine import Config
from mmengine.runner import Runner

import mmhcl
from mmhcl import InputError, cli
from mmhcl.apis.profile import _in_model_classes
from mmhcl.recipes import DEFAULT
from mmhcl.teaching.profile import read_profile
from mmhcl.teaching.profile.profile import weights_digest
from tests.helpers import write_scenes, write_source
from tests.runs import SHORT_RUNS, same, weights
from tests.world import COLOURS, HuePrior, make_world, read

safetensors = pytest.importorskip('safetensors.torch')


@pytest.fixture(autouse=True)
def prior(monkeypatch):
    monkeypatch.setitem(DEFAULT['custom_hooks'][0], 'prior', COLOURS)
    monkeypatch.setattr('mmhcl.apis.profile.PRIOR', COLOURS)


@pytest.fixture(scope='module')
def profile(world, tmp_path_factory):
    out = tmp_path_factory.mktemp('profile') / 'site.safetensors'
    return mmhcl.profile(*world[:3], world[4], out=out, prior=COLOURS)


def adapt(world, out, **options):
    options = dict(iters=4, cfg_options=SHORT_RUNS['default']) | options
    mmhcl.adapt(*world[:2], world[3], out, **options)
    return json.loads((out / 'report.json').read_text())


def test_a_profile_has_the_sites_true_figures_and_nothing_of_one_image(world, profile):
    made, labels = read_profile(profile), read(world[4]).flatten()
    scores = mmhcl.evaluate(*world[:3], world[4])
    assert made.accuracy == pytest.approx(scores['mIoU_present'], abs=0.01) and made.images == 16
    assert torch.allclose(made.shares, labels.bincount() / len(labels), atol=1e-4)
    assert (made.trust == 1).all()
    assert all(
        one.numel() <= 3 * len(made.classes) for one in safetensors.load_file(profile).values()
    )
    assert b'.png' not in profile.read_bytes() and bytes(world[2]) not in profile.read_bytes()


def test_the_command_without_labels_records_no_accuracy(world, profile, tmp_path, capsys):
    cli.main(['profile', *map(str, world[:3]), '--out', str(tmp_path / 'p')])
    made = read_profile(tmp_path / 'p')
    assert made.accuracy is None and 'no accuracy' in capsys.readouterr().out
    assert torch.allclose(made.shares, read_profile(profile).shares, atol=0.05)


def test_a_class_that_the_prior_cannot_tell_gets_no_trust(world, tmp_path):
    (tmp_path / 'labels').mkdir()
    rng = np.random.default_rng(0)
    for path in world[4].iterdir():
        label = np.minimum(cv2.imread(str(path), 0), 1)
        label[np.kron(rng.random((10, 12)) < 0.1, np.ones((4, 4), bool))] = 2
        cv2.imwrite(str(tmp_path / 'labels' / path.name), label)
    trust = read_profile(mmhcl.profile(*world[:3], tmp_path / 'labels', out=tmp_path / 'p')).trust
    assert trust[0] == 1 and trust[2] < 0.1


def test_a_large_folder_is_sampled(world, tmp_path, monkeypatch):
    images, labels = write_scenes(tmp_path / 'many', count=70)
    seen, encode = [], HuePrior.__call__
    monkeypatch.setattr(HuePrior, '__call__', lambda *both: seen.append(1) or encode(*both))
    assert read_profile(mmhcl.profile(*world[:2], images, labels, out=tmp_path / 'p')).images == 32
    assert len(seen) == 32 + 1  # and the signature


def test_merged_labels_are_split_by_the_model_or_left_out():
    label, predicted = np.array([0, 1, 1, 1, -1]), np.array([2, 1, 2, 0, 0])
    assert _in_model_classes(label, [0, 1, 1], predicted).tolist() == [0, 1, 2, -1, -1]


def test_advice_corrects_a_region_and_leaves_an_untrusted_class(profile):
    made = read_profile(profile)
    teacher = torch.tensor([0.6, 0.3, 0.1]).view(1, 3, 1, 1).expand(1, 3, 8, 8)
    logits = torch.tensor([0.0, 4, 0]).view(1, 3, 1, 1).expand(1, 3, 2, 2)
    assert (made.advise(teacher, logits).argmax(1) == 1).all()
    made.trust[2] = 0
    assert torch.allclose(made.advise(teacher, logits)[:, 2], teacher[:, 2], atol=1e-5)


def test_it_teaches_and_judges_and_serves_the_adapted_model_again(world, profile, tmp_path):
    without, report = adapt(world, tmp_path / 'a'), adapt(world, tmp_path / 'b', profile=profile)
    assert 'accord' in report['teachers'][0] and 'accord' not in without['teachers'][0]
    assert not same(*(weights(tmp_path / name / 'adapted.pth') for name in 'ab'))
    assert report['evidence']['home']['accuracy'] == read_profile(profile).accuracy
    assert str(profile.parent) not in json.dumps(report)

    adapted = world[0], tmp_path / 'b/adapted.pth', world[3]
    assert mmhcl.check(*adapted, profile=profile)['evidence']['home']['accuracy'] is not None
    again = mmhcl.check(*adapted, profile=profile, history=False)
    assert again['evidence']['home']['accuracy'] is None
    assert any('another checkpoint' in reason for reason in again['reasons'])


def test_a_cut_run_resumes_after_its_profile_has_moved(world, profile, tmp_path):
    adapt(world, tmp_path / 'out', profile=shutil.copy(profile, tmp_path / 'first'))
    whole = weights(tmp_path / 'out/adapted.pth')
    (tmp_path / 'out/adapted.pth').unlink()
    (tmp_path / 'first').unlink()
    adapt(world, tmp_path / 'out', profile=profile, resume=True)
    assert same(whole, weights(tmp_path / 'out/adapted.pth'))


def test_it_gives_the_look_to_a_model_without_batchnorm(tmp_path):
    config, checkpoint, light, dark, labels = make_world(tmp_path, 'GN')
    profile = mmhcl.profile(config, checkpoint, light, labels, out=tmp_path / 'p')
    *_, last = mmhcl.check(config, checkpoint, dark, profile=profile, scale=1)['teachers']
    assert 'profile' in last['teacher'] and last['accord'] > 0


def test_it_stands_in_for_the_old_site(world, profile, tmp_path):
    adapt(world, tmp_path, profile=profile, remember=True, iters=20)
    record = torch.load(tmp_path / 'adapted.pth', weights_only=True)['meta']['mmhcl']
    assert record['sites']['looks'][0]['levels'] == read_profile(profile).look.levels


def test_another_subject_keeps_the_source_and_says_why(world, profile, tmp_path):
    for path in world[2].iterdir():
        cv2.imwrite(str(tmp_path / path.name), 255 - cv2.imread(str(path)))
    found = mmhcl.check(*world[:2], tmp_path, profile=profile, scale=1)
    assert found['course'] == 'keep' and "nothing like the profile's site" in found['reasons'][-1]


def rewritten(path, out, **head):
    with safetensors.safe_open(path, 'pt') as file:
        safetensors.save_file(safetensors.load_file(path), out, file.metadata() | head)


BAD_FILES = {
    'missing': (lambda good, bad: None, 'Cannot read'),
    'a folder': (lambda good, bad: bad.mkdir(), 'Cannot read|damaged'),
    'empty': (lambda good, bad: bad.touch(), 'damaged'),
    'a pickle': (lambda good, bad: torch.save({}, bad), 'damaged'),
    'weights': (lambda good, bad: safetensors.save_file(dict(a=torch.ones(1)), bad), 'no profile'),
    'cut short': (lambda good, bad: bad.write_bytes(good.read_bytes()[:-9]), 'damaged'),
    'newer': (lambda good, bad: rewritten(good, bad, mmhcl_profile='2'), 'newer mmhcl'),
}


@pytest.mark.parametrize('case', BAD_FILES)
def test_a_bad_file_stops_a_run_before_it_writes(world, profile, tmp_path, case):
    make, words = BAD_FILES[case]
    make(profile, tmp_path / 'bad')
    with pytest.raises(InputError, match=words) as error:
        adapt(world, tmp_path / 'out', profile=tmp_path / 'bad')
    assert str(tmp_path / 'bad') in str(error.value) and not (tmp_path / 'out').exists()


def test_no_changed_byte_is_misread(profile, tmp_path):
    data, rng, good = profile.read_bytes(), np.random.default_rng(0), read_profile(profile)
    for at in rng.integers(len(data), size=300):
        damaged = bytearray(data)
        damaged[at] ^= 1 << rng.integers(8)
        (tmp_path / 'bad').write_bytes(damaged)
        try:
            assert repr(read_profile(tmp_path / 'bad')) == repr(good)
        except InputError as error:
            assert str(tmp_path / 'bad') in str(error)


@pytest.mark.parametrize(
    ('prior', 'words'),
    [
        (None, 'without a prior'),
        (dict(COLOURS, sign=-1), 'another prior'),
        (dict(type='DINOv2Prior', optional=True), 'needs its prior'),
    ],
)
def test_a_missing_or_other_prior_is_an_error(world, profile, tmp_path, prior, words):
    DEFAULT['custom_hooks'][0]['prior'] = prior
    for command in (
        mmhcl.check,
        lambda *given, **more: mmhcl.adapt(*given, tmp_path / 'o', **more),
    ):
        with pytest.raises(InputError, match=words):
            command(*world[:2], world[3], profile=profile)


def test_other_classes_are_an_error(world, profile, tmp_path):
    names = list(reversed(read_profile(profile).classes))
    checkpoint = dict(state_dict=weights(world[1]), meta=dict(dataset_meta=dict(classes=names)))
    torch.save(checkpoint, tmp_path / 'other.pth')
    with pytest.raises(InputError, match='other classes'):
        mmhcl.check(world[0], tmp_path / 'other.pth', world[3], profile=profile)


def test_only_a_profile_is_replaced(world, profile, tmp_path):
    mmhcl.profile(*world[:3], out=shutil.copy(profile, tmp_path / 'p'))
    assert read_profile(tmp_path / 'p').accuracy is None
    with pytest.raises(InputError, match='is no profile'):
        mmhcl.profile(*world[:3], out=shutil.copy(world[1], tmp_path / 'weights'))


def stock_training(world, folder, **more):
    steps = [dict(type=name) for name in ('LoadImageFromFile', 'LoadAnnotations', 'PackSegInputs')]
    dataset = dict(
        type='BaseSegDataset',
        data_prefix=dict(img_path=str(world[2]), seg_map_path=str(world[4])),
        img_suffix='.png',
        metainfo=dict(classes=list('abc'), palette=[[0, 0, 0], [1, 1, 1], [2, 2, 2]]),
        pipeline=steps,
    )
    loader = dict(batch_size=2, dataset=dataset, sampler=dict(type='DefaultSampler'))
    settings = dict(
        default_scope='mmseg',
        train_dataloader=loader,
        val_dataloader=dict(loader, batch_size=1),
        val_cfg={},
        val_evaluator=dict(type='IoUMetric'),
        train_cfg=dict(type='IterBasedTrainLoop', max_iters=3),
        optim_wrapper=dict(optimizer=dict(type='SGD', lr=0.01)),
        custom_hooks=[dict(type='ProfileHook')],
    )
    cfg = Config.fromfile(write_source(folder)[0])
    cfg.update(settings, work_dir=str(folder / 'run'), log_level='WARNING', **more)
    return Runner.from_cfg(cfg)


def test_the_hook_profiles_a_stock_training(world, tmp_path):
    runner = stock_training(world, tmp_path)
    model = runner.train()
    made = read_profile(tmp_path / 'run/profile.safetensors')
    assert made.classes == list('abc') and made.weights == weights_digest(model)
    assert made.accuracy == pytest.approx(runner.val()['mIoU'], abs=0.02)


def test_the_hook_fails_before_the_training_and_not_after(world, tmp_path):
    runner = stock_training(world, tmp_path, val_dataloader=None, val_cfg=None, val_evaluator=None)
    with pytest.raises(InputError, match='needs a val_dataloader'):
        runner.train()
    assert runner.iter == 0
