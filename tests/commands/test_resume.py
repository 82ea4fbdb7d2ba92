"""``adapt --resume`` runs the stored config, and refuses whatever contradicts it."""

import importlib
import shutil

import pytest

import mmhcl
from mmhcl import InputError
from mmhcl.apis.run_folder import RunFolder
from mmhcl.engine.loop import AdaptLoop
from mmhcl.recipes import RECIPES
from tests.helpers import tiny_model_cfg, write_source
from tests.runs import SHORT_RUNS, same, weights

RECIPE = "method = dict(type='HCL')\ncustom_hooks = [dict(type='SnapshotHook', interval=2)]\n"


def cut_off(task, out, **options):
    """Run three iterations."""
    run_iter = AdaptLoop.run_iter

    def run_iter_until_cut(loop, batch):
        if loop.iter == 3:
            raise KeyboardInterrupt
        run_iter(loop, batch)

    often = {'default_hooks.checkpoint.interval': 3, **options.pop('cfg_options', {})}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(AdaptLoop, 'run_iter', run_iter_until_cut)
        mmhcl.adapt(*task, out, cfg_options=often, **options)


def test_a_run_outlives_its_recipe_the_planning_and_a_move(task, tmp_path, monkeypatch):
    options = dict(iters=6, cfg_options=SHORT_RUNS['default'])
    unbroken = weights(mmhcl.adapt(*task, tmp_path / 'unbroken', **options))
    cut_off(task, tmp_path / 'out', **options)

    monkeypatch.setitem(RECIPES, 'default', RECIPES['tent'])
    monkeypatch.delattr(importlib.import_module('mmhcl.apis.adapt'), 'configure_run')
    model = shutil.move(task[0].parent, tmp_path / 'moved_model')
    moved = model / 'source.py', model / 'source.pth', shutil.move(task[2], tmp_path / 'moved')
    assert same(weights(mmhcl.adapt(*moved, tmp_path / 'out', resume=True, **options)), unbroken)


def test_options_may_be_left_out_and_the_total_batch_stays(task, tmp_path):
    out, options = tmp_path / 'out', dict(method='hcl', iters=6, cfg_options=SHORT_RUNS['hcl'])
    unbroken = weights(mmhcl.adapt(*task, tmp_path / 'unbroken', **options))
    cut_off(task, out, **options)
    cfg = RunFolder(out).read_config()
    cfg.train_dataloader.batch_size //= 2  # as two processes store it
    RunFolder(out).write_config(cfg)
    assert same(weights(mmhcl.adapt(*task, out, method='hcl', resume=True)), unbroken)


def test_a_difference_is_named(task, tmp_path):
    out, options = tmp_path / 'out', dict(method='hcl', iters=6, cfg_options=SHORT_RUNS['hcl'])
    cut_off(task, out, **options)
    was = "recipe was 'hcl'"
    for change, message in [
        (dict(method='hccd'), was),
        (dict(method='default', cfg_options=SHORT_RUNS['default']), was),
        (dict(seed=1), 'seed was 0, not 1'),
        (dict(iters=7), 'max_iters was 6, not 7'),
        (dict(nodata=0), 'nodata was None, not 0'),
        (dict(cfg_options={'custom_hooks.SnapshotHook.interval': 5}), 'interval was 4, not 5'),
        (dict(cfg_options={'model.method.dropout': False}), 'dropout was True, not False'),
        (dict(cfg_options={'model.method.hisnce': None}), 'hisnce.loss_weight was 0.02, not unset'),
        (dict(cfg_options={'optim_wrapper.optimizer.lr': 1}), 'lr was 3e-05, not 1'),
        (dict(cfg_options={'model.decode_head.dropout_ratio': 0.5}), 'dropout_ratio was unset'),
    ]:
        with pytest.raises(InputError, match=message):
            mmhcl.adapt(*task, out, resume=True, **{**options, **change})
    pipeline = [dict(type='LoadImageFromFile'), dict(type='Resize', scale=(64, 64))]
    other = write_source(tmp_path / 'other', tiny_model_cfg(), test_pipeline=pipeline)
    with pytest.raises(InputError, match='pipeline'):
        mmhcl.adapt(*other, task[2], out, resume=True, **options)


def test_a_run_that_remembers_is_not_resumed_as_one_that_does_not(task, tmp_path):
    cut_off(task, tmp_path / 'out', method='hcl', iters=4, remember=True)
    with pytest.raises(InputError, match="type was 'RememberHook', not unset"):
        mmhcl.adapt(*task, tmp_path / 'out', method='hcl', resume=True, remember=False)


def test_a_recipe_file_may_move_but_not_change(task, tmp_path):
    out, recipe, moved = tmp_path / 'out', tmp_path / 'mine.py', tmp_path / 'moved.py'
    recipe.write_text(RECIPE)
    cut_off(task, out, method=recipe, iters=4)
    moved.write_text(RECIPE.replace('interval=2', 'interval=3'))
    with pytest.raises(InputError, match='interval was 2, not 3'):
        mmhcl.adapt(*task, out, method=moved, resume=True)
    assert mmhcl.adapt(*task, out, method=recipe.replace(moved), resume=True).is_file()
