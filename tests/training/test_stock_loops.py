"""mmhcl inside a user's own project: the examples of docs/configs.md, and mmengine's own loops."""

import sys

import cv2
import pytest
import torch
from mmengine import Config
from mmengine.runner import Runner

from mmhcl import InputError
from tests.helpers import scenes_dataset, write_scenes, write_source
from tests.project.test_docs import examples
from tests.runs import AfterIter, same, train, weights

ALL_KINDS = [
    dict(type='SourceModelHook'),
    dict(type='SnapshotHook', interval=2),
    dict(type='HistoryEMAHook', decay=0.75),
]
BY_ITERATION = dict(type='IterBasedTrainLoop', max_iters=6)
BY_EPOCH = dict(type='EpochBasedTrainLoop', max_epochs=3)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The folder of a supervised project that leaves mmengine's runtime at its defaults."""
    monkeypatch.chdir(tmp_path)
    write_scenes(tmp_path, size=(24, 32))  # lower than the crop, so there is padding
    dataset = scenes_dataset()
    sampler = dict(type='DefaultSampler', shuffle=False)
    write_source(
        tmp_path,
        work_dir='out',
        train_dataloader=dict(batch_size=2, dataset=dataset, sampler=sampler),
        val_dataloader=dict(batch_size=1, dataset=dataset, sampler=sampler),
        val_evaluator=dict(type='IoUMetric'),
        val_cfg={},
        train_cfg=BY_ITERATION,
        optim_wrapper=dict(type='OptimWrapper', optimizer=dict(type='SGD', lr=0.1)),
        randomness=dict(seed=0),
    )
    return tmp_path


def stock_run(config='source.py', after_iter=None, **options):
    cfg = Config.fromfile(config)
    cfg.update(val_cfg=None, val_dataloader=None, val_evaluator=None, load_from='source.pth')
    cfg.merge_from_dict({'model.decode_head.dropout_ratio': 0, **options})
    runner = Runner.from_cfg(cfg)
    if after_iter:
        runner.register_hook(AfterIter(after_iter))
    runner.train()
    return runner


def history(runner):
    return {name: weights(past.module) for name, past in runner.model.history.items()}


@pytest.mark.parametrize('loop, accumulate', [(BY_ITERATION, 1), (BY_EPOCH, 2)])
def test_history_follows_the_optimisers_steps(project, loop, accumulate):
    seen = []
    options = {
        'train_cfg': dict(loop, _delete_=True),
        'optim_wrapper.accumulative_counts': accumulate,
    }
    runner = stock_run(
        after_iter=lambda runner, _: seen.append((weights(runner.model), history(runner))),
        custom_hooks=ALL_KINDS,
        **options,
    )
    source = snapshot = average = weights('source.pth')
    floats = [key for key, value in source.items() if value.is_floating_point()]
    assert len(seen) == 6
    for iteration, (model, past) in enumerate(seen, 1):
        step, waiting = divmod(iteration, accumulate)
        if not waiting:
            average = {key: 0.75 * average[key] + 0.25 * model[key] for key in floats}
            snapshot = snapshot if step % 2 else model
        assert model.keys() == source.keys() and not same(model, source)
        assert same(past['source'], source)
        for key in floats:
            assert torch.equal(past['snapshot'][key], snapshot[key])
            torch.testing.assert_close(past['ema'][key], average[key])
    assert not any(past.module.history for past in runner.model.history.values())


def test_a_resumed_run_gets_its_history_back(project, monkeypatch):
    monkeypatch.setenv('TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD', '1')  # for mmengine's own checkpoints
    saving = dict(checkpoint=dict(type='CheckpointHook', by_epoch=False, interval=3))
    hooks = [ALL_KINDS[0], dict(type='SnapshotHook', interval=4), ALL_KINDS[2]]
    whole = history(stock_run(custom_hooks=hooks, default_hooks=saving))
    resumed = history(stock_run(custom_hooks=hooks, resume=True, load_from='out/iter_3.pth'))
    assert all(same(whole[name], resumed[name]) for name in ('source', 'snapshot', 'ema'))

    stock_run(default_hooks=saving)
    with pytest.raises(InputError, match='as load_from, without resume'):
        stock_run(custom_hooks=hooks, resume=True, load_from='out/iter_3.pth')


def test_a_models_own_history_is_not_overwritten(project):
    runner = Runner.from_cfg(Config({**Config.fromfile('source.py'), 'custom_hooks': ALL_KINDS}))
    runner.model.history = [0.5]
    with pytest.raises(InputError, match='EncoderDecoder has a list there'):
        runner.train()


def test_the_semi_supervised_example_learns_from_unlabelled_pixels(project, monkeypatch):
    module, config = (text for text in examples('configs.md') if 'SemiSupervised' in text)
    (project / 'semi.py').write_text(module)
    (project / 'semi_config.py').write_text(config)
    monkeypatch.syspath_prepend(project)
    monkeypatch.delitem(sys.modules, 'semi', raising=False)

    def run(**options):
        losses = []
        runner = stock_run('semi_config.py', lambda _, logs: losses.append(logs), **options)
        return weights(runner.model), [logs['loss_hisst'].item() for logs in losses]

    assert not any(run()[1])  # all is labelled, and padding doesn't count
    cv2.imwrite('labels/0.png', cv2.imread('labels/0.png', 0) | 255)
    trained, losses = run()
    assert [loss > 0 for loss in losses] == [True, False] * 3
    assert trained.keys() == weights('source.pth').keys()
    assert not same(trained, run(**{'model.hisst_weight': 0})[0])


def test_the_adapting_example_logs_saves_and_validates_by_iteration(project):
    (project / 'adapt.py').write_text(examples('configs.md')[0])
    cfg = Config.fromfile('adapt.py')
    cfg.train_cfg.update(max_iters=4, val_interval=2)
    write_scenes('labelled')
    cfg.val_dataloader.dataset.data_root = 'labelled'
    cfg.default_hooks.logger.interval = 2
    runner = train(cfg)
    assert {path.name for path in project.glob('out/*.pth')} == {'iter_4.pth', 'adapted.pth'}
    log = (project / runner.log_dir / f'{runner.timestamp}.log').read_text()
    assert 'Iter(train) [4/4]' in log and 'Epoch(' not in log
    assert log.count('mIoU: ') == 2
