"""``--cfg-options`` that address hooks."""

import pytest
from mmengine import Config

from mmhcl import InputError
from mmhcl.apis.configuring import load_recipe
from mmhcl.apis.options import merge_options
from mmhcl.benchmark.suite import read_suite
from tests.helpers import ROOT
from tests.runs import run_config, tool

HOOKS = [dict(type='AHook'), dict(type='mmhcl.BHook', view=dict(x=1)), dict(type='AHook')]


def merged(options, hooks=HOOKS):
    cfg = Config(dict(custom_hooks=hooks))
    merge_options(cfg, options)
    return cfg.custom_hooks


def test_a_hook_goes_by_its_name_or_its_number_and_the_last_word_counts():
    options = {'custom_hooks.BHook.view.y': 2, 'custom_hooks.2.z': 3}
    options |= {'custom_hooks.1.n': 4, 'custom_hooks.BHook.n': 5}
    named = dict(type='mmhcl.BHook', view=dict(x=1, y=2), n=5)
    assert merged(options) == [dict(type='AHook'), named, dict(type='AHook', z=3)]


def test_a_name_is_looked_up_in_a_list_that_is_given_too():
    options = {'custom_hooks.CHook.n': 1, 'custom_hooks': [dict(type='CHook')]}
    assert merged(options) == [dict(type='CHook', n=1)]


@pytest.mark.parametrize(
    ('name', 'message'), [('AHook', 'several hooks'), ('CHook', 'no hook'), ('3', 'no hook')]
)
def test_a_name_that_is_not_one_hooks_is_refused(name, message):
    with pytest.raises(InputError, match=f'{message}.*0 AHook, 1 BHook, 2 AHook'):
        merged({f'custom_hooks.{name}.n': 1})


def test_the_ablation_names_hooks_of_its_recipes():
    for run in (run for path in ROOT.glob('configs/suites/ablation*') for run in read_suite(path)):
        hooks = load_recipe(run.options['method'])['custom_hooks']
        options = run.options.get('cfg_options', {})
        assert (merged(options, hooks) != hooks) == any('custom_hooks' in key for key in options)


def test_train_py_takes_names(task, tmp_path):
    run_config(task, tmp_path / 'run', iters=1).dump(tmp_path / 'adapt.py')
    option = 'custom_hooks.SnapshotHook.count=3'
    tool('train.py', tmp_path / 'adapt.py', '--cfg-options', option)
    assert Config.fromfile(tmp_path / 'run/adapt.py').custom_hooks[0].count == 3
