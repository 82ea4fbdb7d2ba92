"""The guard has the last word, on the weights that the user gets."""

import json
import shutil

import pytest
import torch

import mmhcl
from mmhcl.hooks import ImitationHook
from mmhcl.student.averaging import WeightAverage
from mmhcl.student.remembering.merging import Merger
from mmhcl.student.state import RunState
from mmhcl.teaching import SourceTeacher
from mmhcl.teaching import pipeline as teaching
from tests.runs import run_config, same, train, weights

TEACHER = dict(restore='norms', norm_amount=1.0, steps=12)
QUICK = {
    'custom_hooks.TeacherHook.teachers': [TEACHER],
    'custom_hooks.TeacherHook.num_batches': 2,
    'custom_hooks.TeacherHook.min_support': -100,
    'custom_hooks.ImitationHook.steps': 10,
    'custom_hooks.GuardHook.num_batches': 2,
    'default_hooks.pictures': None,
}


def adapt(world, out, cfg_options=(), **options):
    options = dict(iters=3, scale=1, prior='none', cfg_options=QUICK | dict(cfg_options), **options)
    adapted = mmhcl.adapt(*world[:2], world[3], out, **options)
    return same(weights(adapted), weights(world[1])), json.loads((out / 'report.json').read_text())


def test_a_merge_that_ruins_the_model_is_not_handed_over(world, tmp_path, monkeypatch):
    def ruin(merger, model, *_):
        model.classifier.weight.data = model.classifier.weight.roll(1, 0)
        return True

    monkeypatch.setattr(Merger, '__call__', ruin)
    is_source, report = adapt(world, tmp_path, remember=True)
    assert is_source and (report['verdict'], report['course']) == ('kept_source', 'keep')
    assert 'came no closer' in report['reasons'][-1]
    assert 'sites' not in torch.load(tmp_path / 'adapted.pth', weights_only=True)['meta']['mmhcl']


@pytest.mark.parametrize('despite_doubts', [False, True])
def test_a_model_that_loses_a_class_needs_the_flag(world, tmp_path, monkeypatch, despite_doubts):
    def lose(_, model, *args):  # at the very end, where going back is no cure
        model.classifier.bias.data[lost] -= 100

    monkeypatch.setattr(WeightAverage, '__call__', lose)
    monkeypatch.setattr('mmhcl.student.guard.Guard.has_learnt', lambda *_: True)
    scores = mmhcl.evaluate(*world[:2], world[3], world[4])['classes']
    lost = max(range(3), key=lambda index: scores[index]['IoU'])
    is_source, report = adapt(world, tmp_path, despite_doubts=despite_doubts)
    assert is_source != despite_doubts
    assert sum(f'vanished: class_{lost}' in doubt for doubt in report['doubts']) == 1
    assert ('--despite-doubts' in report['reasons'][-1]) != despite_doubts


@pytest.mark.parametrize('stopper', ['the guard', 'another hook'])
def test_an_early_stop_is_averaged_too(world, tmp_path, stopper):
    hooks = [
        dict(type='TeacherHook', teachers=[TEACHER], min_support=None, num_batches=2, scale=1),
        dict(type='WeightAverageHook'),
        dict(type='GuardHook', interval=4, patience=1, num_batches=2),
    ]
    reached = {}

    def stop(runner, _):
        if runner.iter == 3:  # the guard has just found these weights the best
            reached.update(weights(runner.model))
            runner.train_loop.stop_training = stopper == 'another hook'
        if runner.iter == 6:
            runner.model.dense.classifier.bias.data[0] += 100

    task, options = (*world[:2], world[3]), {'optim_wrapper.optimizer.lr': 3e-3}
    runner = train(run_config(task, tmp_path, 'TaughtHCL', hooks, 20, **options), stop)
    assert runner.iter == (4 if stopper == 'another hook' else 8)
    key, source = 'decode_head.conv_seg.weight', weights(world[1])
    assert not torch.equal(reached[key], source[key])
    torch.testing.assert_close(weights(runner.model)[key], (reached[key] + source[key]) / 2)


def test_a_teacher_that_the_labels_choose_is_the_plans(world, tmp_path, monkeypatch):
    """Without labels nobody has the support, so the source would be kept."""
    (tmp_path / 'labels').mkdir()
    for number in range(6):
        shutil.copy(world[4] / f'{number}.png', tmp_path / 'labels')
    fitted, seen, fit = [], {}, SourceTeacher.fit_statistics

    def fit_statistics(teacher, *args):
        fitted.append(teacher.norm_amount)
        fit(teacher, *args)

    def note_shares(hook, runner):
        seen['shares'] = RunState.of(runner).supervision.shares.tolist()

    monkeypatch.setattr(SourceTeacher, 'fit_statistics', fit_statistics)
    monkeypatch.setattr(teaching, 'gain_upside_down', lambda *_: 0.0)  # it fits teachers too
    monkeypatch.setattr(ImitationHook, 'start', note_shares)
    options = {'custom_hooks.TeacherHook.min_support': 1000}
    _, report = adapt(world, tmp_path / 'out', options, labels=tmp_path / 'labels')
    assert any('By your labels' in reason for reason in report['reasons'])
    assert report['course'] == 'bold' and [row['chosen'] for row in report['teachers']] == [True]
    assert fitted.count(1) == 2  # on the crops, and then on the whole windows
    assert seen['shares'] == pytest.approx(report['evidence']['candidates'][1]['shares'])
