"""The methods' configs and tables, against the recipes, the planning and the leaderboard."""

import json
from types import SimpleNamespace

import pytest
import yaml
from mmengine import Config

from mmhcl.apis.configuring import configure_run, load_recipe
from mmhcl.apis.source import Source
from mmhcl.benchmark.suite import read_suite
from mmhcl.engine.inheritance import follow_source
from mmhcl.recipes import RECIPES
from mmhcl.views import RandomCropView
from tests.helpers import ROOT, TASKS, needs_tasks

MODELS = [
    model
    for path in sorted(ROOT.glob('configs/*/metafile.yaml'))
    if path.parent.name != 'benchmarks'
    for model in yaml.safe_load(path.read_text())['Models']
]


def method_and_task(model):
    method, _, task = model['Name'].rpartition('_')
    return method.replace('_', '-'), task


@needs_tasks
@pytest.mark.parametrize('model', MODELS, ids=lambda model: model['Name'])
def test_a_config_is_the_run_that_adapt_plans(model, monkeypatch):
    monkeypatch.setenv('MMHCL_TASKS', str(TASKS))
    method, task = method_and_task(model)
    paths = next(r.paths for r in read_suite(ROOT / 'configs/suites/shared.yaml') if r.task == task)
    source = Source.open(ROOT / paths['config'], paths['checkpoint'], {})
    images, recipe = dict(images=paths['images']), load_recipe(method)
    planned = configure_run(source, images, recipe, None, 0)
    written = Config.fromfile(ROOT / model['Config'])
    assert written.model.method == planned.model.method
    stand_in = SimpleNamespace(view=RandomCropView((1, 1)), segmentor_cfg=written.model.segmentor)
    follow_source(written, stand_in)
    view = {'crop_size': written.model.segmentor.data_preprocessor.size, **written.model.view}
    assert view == planned.model.view and view['flip']
    assert written.custom_hooks == planned.custom_hooks
    assert written.train_cfg == planned.train_cfg
    assert written.train_dataloader.batch_size == planned.train_dataloader.batch_size
    if planned.train_cfg.max_iters:
        assert written.optim_wrapper == planned.optim_wrapper
        assert written.param_scheduler == planned.param_scheduler


@pytest.mark.parametrize('model', MODELS, ids=lambda model: model['Name'])
def test_a_config_follows_its_recipe(model, monkeypatch):
    name = method_and_task(model)[0]
    recipe = load_recipe(name)
    recipe.update(method=dict(type='Newer'), iters=7, param_scheduler=[dict(type='ConstantLR')])
    recipe['custom_hooks'].append(dict(type='NewerHook'))
    recipe['optimizer']['weight_decay'] = 0.5
    monkeypatch.setitem(RECIPES, name, recipe)
    cfg = Config.fromfile(ROOT / model['Config'])
    assert (cfg.model.method, cfg.param_scheduler) == (recipe['method'], recipe['param_scheduler'])
    assert [hook.type for hook in cfg.custom_hooks] == [h['type'] for h in recipe['custom_hooks']]
    assert (cfg.train_cfg.max_iters, cfg.optim_wrapper.optimizer.weight_decay) == (7, 0.5)


def test_metafiles_give_the_leaderboards_scores():
    runs = json.loads((ROOT / 'docs/results/shared.json').read_text())['runs']
    scores = {(run['method'], run['task']): run.get('mIoU') for run in runs if run['seed'] == 0}
    assert len(MODELS) == 27
    for model in MODELS:
        assert model['Results'][0]['Metrics']['mIoU'] == scores[method_and_task(model)]
