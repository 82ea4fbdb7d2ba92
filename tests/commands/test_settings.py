"""A setting does what it says, or the run stops and names it."""

import json
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import torch
from mmengine import Config, DefaultScope
from mmengine.runner import Runner

import mmhcl
from mmhcl import InputError
from mmhcl.apis.options import apply_options
from mmhcl.losses import ClassContrastLoss, HisNCELoss
from mmhcl.recipes import RECIPES
from mmhcl.registry import METHODS
from mmhcl.seg.configs.reading import load_config
from mmhcl.views import Mirror
from tests.helpers import scenes_dataset, write_scenes, write_source
from tests.project.test_docs import examples
from tests.runs import run_config, same, tool, train, weights
from tests.training.test_stock_loops import project  # noqa: F401


def terms_of(cfg):
    seen = []
    train(cfg, lambda _, outputs: seen.extend(key for key in outputs if key.startswith('loss_')))
    return set(seen)


@pytest.mark.parametrize(('loss', 'rest'), [('hisnce', 'HCCD'), ('hisst', 'HCID')])
def test_none_turns_a_loss_off(task, tmp_path, loss, rest):
    ablated = train(run_config(task, tmp_path / 'a', {'type': 'HCL', loss: None}, iters=2))
    assert same(
        weights(ablated.model),
        weights(train(run_config(task, tmp_path / 'b', rest, iters=2)).model),
    )
    assert getattr(METHODS.build(dict(type='HCL')), loss) is not None


def test_the_authors_protocol_drops_its_contrast_and_takes_other_losses(task, tmp_path):
    method = dict(type='ReferenceHCL', contrast=None, hisnce={}, dice={})
    cfg = run_config(task, tmp_path / 'run', method, RECIPES['hcl-reference']['custom_hooks'], 1)
    assert terms_of(cfg) == {'loss_labels', 'loss_hisnce', 'loss_dice'}


@pytest.mark.parametrize('loss', [HisNCELoss, ClassContrastLoss])
def test_without_a_reliability_all_keys_count_alike(loss):
    logits = torch.tensor([[0.0, 0.0], [9.0, 0.0]])
    assert loss(reliability=None).reliability(logits).tolist() == [1, 1]


def test_mixing_is_not_lost_beside_labels():
    method = dict(type='TaughtHCL', mix=dict(type='ClassMixView'))
    assert METHODS.build({**method, 'labels': dict(type='TeacherLabels')}).label_source.mix
    with pytest.raises(ValueError, match='mix needs'):
        METHODS.build({**method, 'labels': dict(type='OwnLabels')})


@pytest.fixture
def example(project):  # noqa: F811
    """The docs' config, beside a source that has mmseg's usual variables."""
    with open('source.py', 'a') as file:
        file.write("optimizer = optim_wrapper['optimizer']\ntest_pipeline = []\n")
    Path('adapt.py').write_text(examples('configs.md')[0])
    return 'adapt.py'


@pytest.mark.parametrize('mirrors', [False, True])
def test_a_config_mirrors_as_the_sources_dataloader_did_under_any_train_py(example, mirrors):
    flip = "dict(type='RandomFlip', prob=0.5, swap_seg_labels=[(1, 2)])"
    used = f"train_dataloader['dataset']['pipeline'].insert(2, {flip})"
    with open('source.py', 'a') as file:
        file.write(used if mirrors else f'train_pipeline = [{flip}]  # a leftover')
    runner = Runner.from_cfg(Config.fromfile(example))
    assert runner.train_loop.model.view.mirror == (Mirror([[1, 2]]) if mirrors else None)


@pytest.mark.parametrize('options', [{}, {'model.frozen': []}], ids=['inherited', 'freed'])
def test_a_config_keeps_frozen_what_the_sources_optimiser_froze(example, options):
    with open('source.py', 'a') as file:
        file.write(
            "optim_wrapper['paramwise_cfg'] = dict(custom_keys={'backbone': {'lr_mult': 0}})"
        )
    runner = train(load_config(example, {'train_cfg.max_iters': 1, **options}))
    key = 'backbone.conv1.weight'
    assert torch.equal(weights(runner.model)[key], weights('source.pth')[key]) != bool(options)


@pytest.mark.parametrize(
    ('key', 'advice'),
    [
        ('method.hisnce.temperature', 'model.method.hisnce.temperature'),
        ('optimizer.lr', 'optim_wrapper.optimizer.lr'),
        ('batch_size', 'train_dataloader.batch_size'),
        ('test_pipeline', 'test_dataloader.dataset.pipeline'),
        ('test_cfg.mode', 'model.segmentor.test_cfg.mode'),
        ('model.segmentor.test_cfg.mdoe', 'model.segmentor.test_cfg.mode'),
        ('data_preprocessor.mean', 'model.segmentor.data_preprocessor.mean'),
        ('model.data_preprocessor.mean', 'model.segmentor.data_preprocessor.mean'),
        ('train_dataloader.sampler.shuffle', 'AdaptLoop has its own'),
        ('val_dataloader.batch_size', 'val_interval'),
    ],
)
def test_a_misplaced_option_is_refused_with_its_place(example, key, advice):
    with pytest.raises(InputError, match=f'{key} sets nothing.*{advice}'):
        load_config(example, {key: 1})
    with pytest.raises(InputError, match=f'{key} sets nothing'):
        apply_options(load_config(example), {key: 1})


def test_train_py_refuses_a_misplaced_option_and_a_mistyped_one(example):
    for key, words in ('optimizer.lr', 'sets nothing'), ('train_cfg.max_iter', 'train_cfg'):
        result = tool('train.py', example, '--cfg-options', f'{key}=1', check=False)
        assert result.returncode == 1 and words in result.stderr
        assert 'Traceback' not in result.stderr and not Path('out/adapted.pth').exists()


@pytest.mark.parametrize('line', ["method = dict(type='Tent')", 'optimizer = dict(lr=1)'])
def test_a_misplaced_line_is_refused(example, line):
    Path('child.py').write_text(f"_base_ = ['adapt.py']\n{line}\n")
    with pytest.raises(InputError, match=f'child.py, {line.split()[0]} sets nothing'):
        train(load_config('child.py'))


@pytest.mark.parametrize(
    'key', ['train_cfg.max_iter', 'param_scheduler.0.pwer', 'train_dataloader.batchsize']
)
def test_a_mistyped_key_is_named(task, tmp_path, key):
    with pytest.raises(InputError, match=f'{key.split(".")[0]}.*{key.split(".")[-1]}'):
        train(run_config(task, tmp_path / 'run', **{key: 1}))


@pytest.mark.parametrize(
    'options',
    [
        {'optim_wrapper.clip_grad': dict(max_norm=1, typo=1)},
        {'train_cfg.compile': dict(typo=1)},
        {'default_hooks.stock': dict(type='CheckpointHook', typo=1)},
        {'custom_hooks': [dict(type='TeacherHook', num_batches=1, teachers=[dict(typo=1)])]},
    ],
)
def test_so_is_one_that_is_read_only_in_the_middle_of_a_run(task, tmp_path, options):
    with pytest.raises(InputError, match='Cannot build.*typo'):
        train(run_config(task, tmp_path / 'run', **options))


def test_resuming_refuses_a_changed_setting_and_needs_no_seed(task, tmp_path):
    def config(folder, **options):
        hooks = [dict(type='AdaBNHook', num_batches=1), dict(type='SnapshotHook', interval=2)]
        cfg = run_config(task, tmp_path / folder, hooks=hooks)
        cfg.pop('randomness')
        cfg.merge_from_dict(options)
        return cfg

    unbroken = train(config('run'))
    resume = dict(resume=True, load_from=str(tmp_path / 'run/iter_2.pth'))
    for key, value in {
        'optim_wrapper.optimizer.lr': 0.5,
        'model.method.hisnce.temperature': 0.5,
        'custom_hooks.1.interval': 3,
        'randomness.seed': unbroken.seed + 1,
    }.items():
        with pytest.raises(InputError, match=f'its {key} was .*, not {value}'):
            train(config('changed', **resume, **{key: value}))
    free = {'default_hooks.logger.interval': 3, 'train_dataloader.pin_memory': False}
    assert same(weights(train(config('again', **resume, **free)).model), weights(unbroken.model))


def test_validation_on_the_sources_data_is_refused(example):
    with pytest.raises(InputError, match="source's data.*source.py"):
        train(load_config(example, {'train_cfg.val_interval': 1}))

    # Without bases, the checkpoint tells.
    meta = dict(cfg=Config.fromfile('source.py').pretty_text)
    torch.save(dict(state_dict=weights('source.pth'), meta=meta), 'source.pth')
    flat = Config(load_config(example, {'train_cfg.val_interval': 1}).to_dict())
    with pytest.raises(InputError, match="source's data.*source.pth"):
        train(flat)
    flat.update(val_dataloader=None, val_cfg=None, val_evaluator=None)
    with pytest.raises(InputError, match='needs a val_dataloader'):
        train(flat)


def test_a_source_that_was_validated_on_the_target_may_be_again(example):
    write_scenes('target')
    val = dict(batch_size=1, dataset=dict(scenes_dataset(), data_root='target'))
    with open('source.py', 'a') as file:
        file.write(f'val_dataloader.update({val!r})\n')
    options = {'train_cfg.val_interval': 1, 'train_cfg.max_iters': 1}
    runner = train(
        load_config(example, options | {'train_dataloader.dataset.images': 'target/images'})
    )
    assert 'val/mIoU' in runner.message_hub.log_scalars


def tracked_task(folder, *backends):
    return *write_source(folder, visualizer=dict(vis_backends=list(backends))), write_scenes(
        folder
    )[0]


def test_adapt_logs_to_the_configs_back_ends(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, 'mlflow', mlflow := MagicMock())
    own = dict(type='LocalVisBackend', save_dir=str(tmp_path / 'source_logs'))
    task = tracked_task(tmp_path, dict(type='MLflowVisBackend', exp_name='mine'), own)
    mmhcl.adapt(*task, tmp_path / 'out', method='tent', iters=1)
    mlflow.set_experiment.assert_called_once_with('mine')
    assert 'loss_entropy' in mlflow.log_metrics.call_args[0][0]
    assert not mlflow.log_image.called
    assert list(tmp_path.glob('out/run/*/vis_data/*.json')) and not Path(own['save_dir']).exists()

    mlflow.set_experiment.side_effect = RuntimeError('Please log in')
    with pytest.raises(InputError, match=r'Please log in.*visualizer.vis_backends=\[\]'):
        mmhcl.adapt(*task, tmp_path / 'other', method='source')


def test_a_back_end_that_is_not_installed_stops_no_run(tmp_path):
    mmhcl.adapt(
        *tracked_task(tmp_path, dict(type='AimVisBackend')), tmp_path / 'out', method='source'
    )
    assert json.loads((tmp_path / 'out/report.json').read_text())['verdict'] == 'kept_source'
    assert Config.fromfile(tmp_path / 'out/config.py').visualizer.vis_backends == []


def test_a_method_is_built_without_a_warning_about_scopes(monkeypatch):
    said = []
    monkeypatch.setattr('mmengine.logging.print_log', lambda text, **_: said.append(text))
    with DefaultScope.overwrite_default_scope('mmseg'):
        assert METHODS.build(dict(type='HCL')).hisnce.loss_weight == 0.02
    assert not [text for text in said if 'Failed' in text]
