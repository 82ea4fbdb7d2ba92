"""Adapting again and again, each time from the last result."""

import json

import pytest
import torch

import mmhcl
from mmhcl.estimation import Estimate, Estimator
from mmhcl.student.lineage import MERGED
from mmhcl.student.origin import KEY
from mmhcl.student.student import Student
from mmhcl.teaching.decision import doubts
from tests.default.test_groups import QUICK, mixed, score  # noqa: F401
from tests.runs import same, weights


def adapt(world, checkpoint, images, out, iters=10, **options):
    options = dict(iters=iters, scale=1, cfg_options=QUICK, no_images=True, **options)
    adapted = mmhcl.adapt(world[0], checkpoint, images, out, **options)
    return adapted, json.loads((out / 'report.json').read_text())


def origin_of(path):
    content = torch.load(path, weights_only=True)
    return KEY in content and {**content['state_dict'], **content[KEY]['weights']}


@pytest.fixture(scope='module')
def first(world, tmp_path_factory):
    return adapt(world, world[1], world[3], tmp_path_factory.mktemp('first'))[0]


@pytest.fixture(scope='module')
def drifted(world, tmp_path_factory):
    """The result of a run that went wrong."""

    def spoil(student):
        student.run.model.dense.classifier.weight.data.neg_()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Student, '_settle', spoil)
        patch.setattr('mmhcl.student.guard.Guard.check', lambda *_: True)
        patch.setattr('mmhcl.student.guard.Guard.judge', lambda *_: None)
        out = tmp_path_factory.mktemp('drifted')
        return adapt(world, world[1], world[3], out, despite_doubts=True)[0]


def test_errors_do_not_pile_up(world, first, drifted, tmp_path):
    assert same(origin_of(drifted), weights(world[1])) and not same(
        weights(drifted), weights(first)
    )
    adapted, report = adapt(world, drifted, world[3], tmp_path)
    assert report['from_origin'] and doubts.ALREADY_ADAPTED not in report['doubts']
    assert same(weights(adapted), weights(first)) and same(origin_of(adapted), weights(world[1]))
    result = mmhcl.check(world[0], drifted, world[3], scale=1, cfg_options=QUICK)
    assert result['from_origin'] and result['teachers'] == report['teachers']
    assert result['estimate']['mIoU'] < report['estimate']['adapted']['mIoU']


def test_a_cut_off_run_of_a_chain_finishes_alike(world, first, drifted, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Student, 'begin', lambda _: 1 / 0)
        adapt(world, drifted, world[3], tmp_path)
    adapted, _ = adapt(world, drifted, world[3], tmp_path, resume=True)
    assert same(weights(adapted), weights(first)) and same(origin_of(adapted), weights(world[1]))


def test_at_home_it_falls_back_to_the_original(world, drifted, tmp_path, monkeypatch):
    monkeypatch.setitem(QUICK, 'custom_hooks.TeacherHook.min_support', 100)
    adapted, report = adapt(world, drifted, world[2], tmp_path)
    assert same(weights(adapted), weights(world[1])) and not origin_of(adapted)
    assert 'went back' in report['headline']['title']
    assert report['checked'] and report['estimate']['gain']['mIoU'] > 0
    assert not doubts.of_source(torch.load(adapted, weights_only=True)['meta'])


@pytest.mark.parametrize('why', ['it is as good', 'another subject', 'the original is worse'])
def test_the_given_checkpoint_stays_a_candidate(world, first, tmp_path, monkeypatch, why):
    images = world[2] if why == 'another subject' else world[3]
    monkeypatch.setattr(doubts, 'is_other_subject', lambda *_: why == 'another subject')
    if why == 'the original is worse':
        monkeypatch.setitem(QUICK, 'custom_hooks.TeacherHook.min_support', 100)
    adapted, report = adapt(world, first, images, tmp_path)
    assert report['verdict'] == 'kept_source' and same(weights(adapted), weights(first))
    assert same(origin_of(adapted), weights(world[1]))


@pytest.mark.parametrize(('high', 'verdict'), [(9, 'adapted'), (-0.1, 'kept_source')])
def test_only_a_sure_loss_undoes_training(world, drifted, tmp_path, monkeypatch, high, verdict):
    monkeypatch.setattr(Estimator, 'difference', lambda *_: Estimate(-1, -11, high))
    assert adapt(world, drifted, world[3], tmp_path)[1]['verdict'] == verdict


@pytest.mark.parametrize('how', ['history', 'labels'])
def test_labels_or_the_flag_end_a_chain(world, first, tmp_path, monkeypatch, how):
    monkeypatch.setitem(QUICK, 'custom_hooks.TeacherHook.min_support', -100)
    options = dict(history=False) if how == 'history' else dict(labels=world[4])
    adapted, report = adapt(world, first, world[2], tmp_path, despite_doubts=True, **options)
    assert report['verdict'] == 'adapted' and not report['from_origin'] and not origin_of(adapted)


@pytest.mark.parametrize('edit', ['weights', 'version', 'shape', 'kind'])
def test_a_history_that_does_not_fit_is_not_used(world, first, tmp_path, edit):
    content = torch.load(first, weights_only=True)
    key = next(iter(content[KEY]['weights']))
    if edit == 'weights':
        content['state_dict'][key] = content['state_dict'][key] * 1.01
    faults = dict(version=dict(format_version=2), shape=dict(weights={key: torch.ones(1)}))
    content[KEY] = 3 if edit == 'kind' else content[KEY] | faults.get(edit, {})
    torch.save(content, path := tmp_path / 'edited.pth')
    if edit == 'weights':
        report = adapt(world, path, world[3], tmp_path / 'out', iters=1)[1]
        assert not report['from_origin'] and doubts.ALREADY_ADAPTED in report['doubts']
    else:
        with pytest.raises(mmhcl.InputError, match=r'edited\.pth.*(newer|damaged)'):
            adapt(world, path, world[3], tmp_path / 'out')


def test_a_held_group_counts_against_the_given_checkpoint(world, first, mixed, tmp_path):  # noqa: F811
    adapted, _ = adapt(world, first, mixed, tmp_path, iters=40)
    assert score(world, adapted, world[2]) > score(world, first, world[2]) + 10


def test_remembering_without_a_teacher_is_called_a_merge(world, drifted, tmp_path, monkeypatch):
    monkeypatch.setitem(QUICK, 'custom_hooks.TeacherHook.min_support', 100)
    adapted, report = adapt(world, drifted, world[2], tmp_path, remember=True)
    assert MERGED in report['reasons'] and same(origin_of(adapted), weights(world[1]))
    assert torch.load(adapted, weights_only=True)['meta']['mmhcl']['teaching'] == 'own'


def test_frozen_weights_do_not_go_back(world, first, tmp_path, monkeypatch):
    monkeypatch.setitem(QUICK, 'model.frozen', ['backbone'])
    adapted, report = adapt(world, first, world[3], tmp_path, iters=2)
    key = 'backbone.conv1.weight'
    assert not report['from_origin'] and torch.equal(weights(adapted)[key], weights(first)[key])
