"""Each part of the default does what it is there for, so that none can go missing unseen."""

import pytest
import torch

import mmhcl
from mmhcl.student.state import RunState
from tests.runs import SHORT_RUNS, run_config, same, train, weights

TEACHER = dict(type='TeacherHook', teachers=[{}], min_support=None, num_batches=1, scales=[1.0])
SWITCHES = {
    'restored look': {'custom_hooks.TeacherHook.teachers': [dict(norm_amount=1.0)]},
    'larger scale': {'custom_hooks.TeacherHook.scales': [1.0]},
    'class balance': {'custom_hooks.TeacherHook.balance': 0.0},
    'imitation': {'custom_hooks.ImitationHook.steps': 0},
    'moving history': {'custom_hooks.HistoryEMAHook.decay': 1.0},
    'weight average': {'custom_hooks.WeightAverageHook.keep': 0.0},
    'mixing': {'model.method.mix': None},
    'jitter': {'model.method.augment': None},
    'Dice': {'model.method.dice': None},
    'HisST': {'model.method.hisst': None},
    'HisNCE': {'model.method.hisnce.loss_weight': 0.0},
}


def last_weights(world, out, options):
    options = {**SHORT_RUNS['default'], 'custom_hooks.ImitationHook.patch_size': 16, **options}
    options['default_hooks.report'] = None
    return weights(mmhcl.adapt(*world[:2], world[3], out, iters=12, cfg_options=options))


@pytest.fixture(scope='module')
def whole(world, tmp_path_factory):
    result = last_weights(world, tmp_path_factory.mktemp('whole'), {})
    assert same(result, last_weights(world, tmp_path_factory.mktemp('again'), {}))
    return result


@pytest.mark.parametrize('part', SWITCHES)
def test_the_result_depends_on(part, world, whole, tmp_path):
    assert not same(last_weights(world, tmp_path, SWITCHES[part]), whole)


@pytest.mark.parametrize(('few', 'share'), [(64, 0.5), (2, 0.125)])
def test_the_result_is_a_mean_with_the_beginning(task, tmp_path, few, share):
    results = []
    for keep in (0.0, 0.5):
        hooks = [dict(type='WeightAverageHook', keep=keep, few=few)]
        results.append(weights(train(run_config(task, tmp_path / str(keep), 'SHOT', hooks)).model))
    trained, averaged, source = (
        one['backbone.conv1.weight'] for one in (*results, weights(task[1]))
    )
    assert not torch.allclose(trained, source)
    torch.testing.assert_close(averaged, share * source + (1 - share) * trained)


def test_balance_gives_rare_classes_more_pixels(task, tmp_path):
    counts = []
    for balance in (0.0, 1.0):
        hooks = [dict(TEACHER, balance=balance)]
        run = RunState.of(train(run_config(task, tmp_path / str(balance), 'TaughtHCL', hooks, 1)))
        labels = torch.stack([run.supervision.of(window) for window in run.sample.windows()])
        counts.append((labels == run.supervision.shares.argmin()).sum())
    assert counts[1] > counts[0]


def test_any_method_can_learn_teachers_labels_against_history(task, tmp_path):
    method = dict(type='Tent', hisst={}, labels=dict(type='TeacherLabels'))
    cfg = run_config(task, tmp_path, method, [TEACHER, dict(type='SourceModelHook')], 1)
    cfg.model.method.batch_statistics = False
    logs = []
    train(cfg, lambda runner, outputs: logs.append(outputs))
    assert {'loss_entropy', 'loss_hisst'} <= logs[0].keys()
    assert logs[0]['consistency'] == pytest.approx(0.5, abs=1e-3)  # the model is still the source


@pytest.mark.parametrize(('reference', 'agrees'), [('History', True), ('Label', False)])
def test_what_hisst_compares_with_is_a_choice(task, tmp_path, reference, agrees):
    method = dict(type='TaughtHCL', augment=None, batch_statistics=False, dropout=False)
    method['hisst_reference'] = dict(type=f'{reference}Reference')
    cfg = run_config(task, tmp_path, method, [TEACHER, dict(type='SourceModelHook')], 1)
    logs = []
    train(cfg, lambda runner, outputs: logs.append(outputs))
    assert (logs[0]['consistency'] == pytest.approx(0.5, abs=1e-3)) == agrees
