import pytest
import torch

from mmhcl import InputError
from mmhcl.norms import batch_norms
from tests.runs import run_config, same, train, weights

ALL_KINDS = [
    dict(type='SourceModelHook'),
    dict(type='SnapshotHook', interval=2, count=2),
    dict(type='HistoryEMAHook', decay=0.75),
]
FROZEN = {'model.method.batch_statistics': False}  # or the last step also moves the statistics


def record(task, tmp_path, **options):
    """The model's weights, and its history's, before training and after each iteration."""
    models, pasts = [weights(task[1])], [None]

    def note(runner, outputs):
        models.append(weights(runner.model))
        pasts.append({name: weights(old.module) for name, old in runner.model.history.items()})

    runner = train(
        run_config(task, tmp_path / 'run', hooks=ALL_KINDS, iters=7, **FROZEN, **options), note
    )
    return runner, models, pasts


def test_history_follows_its_schedule_and_takes_no_gradient(task, tmp_path):
    runner, models, pasts = record(task, tmp_path)
    average = models[0]
    for step, taken_at in enumerate([(0, 0), (0, 2), (0, 2), (4, 2), (4, 2), (4, 6), (4, 6)], 1):
        assert not same(models[step], models[step - 1])
        assert same(pasts[step]['source'], models[0])
        for slot in (0, 1):
            assert same(pasts[step][f'snapshot.{slot}'], models[taken_at[slot]])
        average = {key: 0.75 * average[key] + 0.25 * models[step][key] for key in average}
        torch.testing.assert_close(pasts[step]['ema'], average, check_dtype=False)

    trained = {id(p) for group in runner.optim_wrapper.param_groups for p in group['params']}
    for old in runner.model.history.values():
        assert not any(layer.training for layer in old.module.modules())
        for parameter in old.module.parameters():
            assert not parameter.requires_grad and parameter.grad is None
            assert id(parameter) not in trained


def test_history_counts_optimiser_steps_under_accumulation(task, tmp_path):
    _, models, pasts = record(task, tmp_path, **{'optim_wrapper.accumulative_counts': 2})
    assert same(models[1], models[0]) and same(pasts[1]['ema'], models[0])
    assert same(pasts[3]['snapshot.1'], models[0])
    assert same(pasts[4]['snapshot.1'], models[4]) and not same(models[4], models[0])


def test_resuming_restores_history_and_ends_at_the_same_weights(task, tmp_path):
    runner, models, pasts = record(task, tmp_path)
    options = dict(resume=True, load_from=str(tmp_path / 'run/iter_4.pth'))
    seen = []
    cfg = run_config(task, tmp_path / 'again', hooks=ALL_KINDS, iters=7, **FROZEN, **options)
    resumed = train(cfg, lambda runner, _: seen.append(runner.iter))
    assert seen == [4, 5, 6]
    assert same(weights(resumed.model), models[-1])
    for name, old in resumed.model.history.items():
        assert same(weights(old.module), pasts[-1][name])


def test_the_config_says_whose_statistics_history_uses(task, tmp_path):
    hooks = [dict(type='AdaBNHook')]
    hooks += [
        dict(type='SourceModelHook', norm_stats=kind, name=kind)
        for kind in ('own', 'current', 'batch')
    ]
    model = train(run_config(task, tmp_path / 'run', hooks=hooks, iters=2)).model
    source = weights(task[1])['backbone.bn1.running_mean']
    own, current = (
        batch_norms(model.history[k].module)[0].running_mean for k in ('own', 'current')
    )
    assert torch.equal(own, source) and not torch.equal(current, source)
    assert torch.equal(current, batch_norms(model)[0].running_mean)

    images = 255 * torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    alone, together = (model.history['batch'](x).logits[0] for x in (images[:1], images))
    assert not torch.allclose(alone, together, atol=1e-3)
    assert torch.equal(batch_norms(model.history['batch'].module)[0].running_mean, source)


def test_hcl_without_history_says_what_to_add(task, tmp_path):
    with pytest.raises(InputError, match='SnapshotHook'):
        train(run_config(task, tmp_path / 'run', hooks=[]))
