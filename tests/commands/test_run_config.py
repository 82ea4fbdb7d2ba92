"""A stored config has a version and every argument, so that it outlives the classes' defaults."""

import json

import pytest
from mmengine import Config
from mmengine.registry import HOOKS, MODELS

import mmhcl
from mmhcl.apis.configuring import load_recipe
from mmhcl.engine import run_config
from mmhcl.recipes import RECIPES
from mmhcl.registry import METHODS
from tests.helpers import ROOT


def state(value):
    """All that an object holds, as plain values."""
    if isinstance(value, dict):
        return {key: state(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [state(item) for item in value]
    return (type(value), state(vars(value))) if hasattr(value, '__dict__') else value


def built(cfg):
    hooks = [HOOKS.build(hook) for hook in cfg.custom_hooks]
    for teaching in (hook.teaching for hook in hooks if hasattr(hook, 'teaching')):
        for key in ('teachers', 'prior', 'refiner'):  # these are built during the run
            configs = getattr(teaching, key) or ()
            configs = [configs] if isinstance(configs, dict) else configs
            parts = [MODELS.build({'type': 'SourceTeacher', **one}) for one in configs]
            setattr(teaching, key, parts)
    return state([METHODS.build(cfg.model.method), hooks])


def config_of(method, hooks):
    model = dict(method=method, view=dict(crop_size=(8, 8)))
    loop = dict(type='AdaptLoop', max_iters=1)
    return Config(dict(model=model, custom_hooks=hooks, train_cfg=loop, default_hooks={}))


@pytest.mark.parametrize('name', RECIPES)
@pytest.mark.parametrize('options', [{}, {'model.method.hisnce.temperature': 0.5}], ids=str)
def test_resolving_changes_nothing_that_is_built(name, options):
    recipe = load_recipe(name)
    remember = dict(type='RememberHook', rehearsal=dict(hisst={}))
    cfg = config_of(recipe['method'], [*recipe['custom_hooks'], remember])
    cfg.merge_from_dict(options)
    before = built(cfg)
    run_config.resolve(cfg)
    once = cfg.to_dict()
    run_config.resolve(cfg)
    assert built(cfg) == before and cfg.to_dict() == once


def test_a_run_stores_its_version_and_every_argument(task, tmp_path):
    mmhcl.adapt(*task, tmp_path / 'out', iters=0)
    cfg = Config.fromfile(path := tmp_path / 'out/config.py')
    teachers, *_, guard, _, _ = cfg.custom_hooks
    assert (cfg.format_version, guard.tolerance, teachers.rule.parsimony) == (2, 0.15, 1.0)
    assert teachers.teachers[0].steps == 36 and cfg.model.method.hisnce.num_places == 256

    path.write_text(path.read_text().replace('format_version = 2', 'format_version = 3'))
    with pytest.raises(mmhcl.InputError, match='newer mmhcl'):
        mmhcl.adapt(*task, tmp_path / 'out', resume=True)


def test_a_config_of_version_1_gets_the_defaults_of_its_time():
    """If this fails for a default that you changed, put the old one in VERSION_1_DEFAULTS."""
    stored = json.loads((ROOT / 'tests/release/18eb574/defaults.json').read_text())
    assert stored['TeacherHook']['teachers'] == run_config.VERSION_1_TEACHERS
    migrated = {name: stored[name] for name in run_config.RETIRED_RULES}  # by code
    migrated.update(TeacherHook=['rule', 'min_support', 'teachers'])
    migrated.update(run_config.NONE_MEANT_ON, HisNCELoss=['reliability'])
    migrated.update(ClassContrastLoss=['reliability'])
    for name, defaults in stored.items():
        kind = run_config._our_class(name)
        now = (run_config.defaults_of(kind) if kind else {}) | run_config.VERSION_1_DEFAULTS.get(
            name, {}
        )
        for key in defaults.keys() - set(migrated.get(name, ())):
            assert json.loads(json.dumps(now[key])) == defaults[key], (name, key)


@pytest.mark.parametrize(('support', 'moved'), [(None, [0, 1, 0, 1]), (3.0, [0, 1, 1, 0])])
def test_version_1_keeps_the_teachers_that_it_imposed(support, moved):
    cfg = config_of(dict(type='TaughtHCL'), [dict(type='TeacherHook', min_support=support)])
    cfg.update(format_version=1, train_dataloader=dict(dataset={}))
    run_config.upgrade(cfg)
    assert [one.norm_amount for one in cfg.custom_hooks[0].teachers] == moved


def test_bare_hooks_are_the_defaults():
    recipe = load_recipe('default')
    bare = [dict(type=name) for name in ('TeacherHook', 'ImitationHook')]
    bare = config_of(dict(type='TaughtHCL', hisnce=recipe['method']['hisnce']), bare)
    assert built(bare) == built(config_of(recipe['method'], recipe['custom_hooks'][:2]))
    teaching = HOOKS.build(dict(type='TeacherHook')).teaching
    assert teaching.scale is None and teaching.prior and len(teaching.signals) == 4
