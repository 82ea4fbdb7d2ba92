"""Device placement. Tests marked gpu are skipped without one; `make test-gpu` runs them."""

import pytest
import torch
from mmengine import Config
from torch.utils._python_dispatch import TorchDispatchMode

import mmhcl
from mmhcl.apis.options import merge_options
from mmhcl.engine.launch import choose_device
from mmhcl.recipes import RECIPES
from tests import GPU
from tests.helpers import tiny_model_cfg, write_scenes, write_source
from tests.runs import SHORT_RUNS, run_config, same, train, weights


def recipe_config(task, work_dir, name, **options):
    recipe = RECIPES[name]
    cfg = run_config(task, work_dir, recipe['method'], recipe['custom_hooks'], **options)
    merge_options(cfg, SHORT_RUNS.get(name.removesuffix('-v1'), {}))
    return cfg


def test_prediction_takes_devices_that_training_refuses():
    assert choose_device('meta', training=False).type == 'meta'  # as mps, but on any machine
    with pytest.raises(mmhcl.InputError, match='not supported'):
        choose_device('meta')
    for name in ('tpu', 'xla', 'cuda:99'):
        with pytest.raises(mmhcl.InputError, match=f"device '{name}'"):
            choose_device(name, training=False)


class NoSynchronisation(TorchDispatchMode):
    """Fails on the operators that make the host wait for a GPU."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        is_mask = name == 'index' and any(i is not None and i.dtype == torch.bool for i in args[1])
        assert not is_mask and name not in ('_local_scalar_dense', 'nonzero', 'masked_select'), name
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize('name', [name for name in RECIPES if RECIPES[name]['iters']])
def test_a_step_makes_no_stray_tensor_and_no_synchronisation(task, tmp_path, name):
    runner = train(recipe_config(task, tmp_path, name, iters=1))
    data = next(iter(runner.train_dataloader))
    supervision = runner.train_loop.state.supervision
    runner.model.train()
    # A tensor made without a device lands on meta, and can't meet the model's.
    with torch.device('meta'), NoSynchronisation():
        terms = runner.model(**data, seeds=[[0], [1]], supervision=supervision, mode='loss')
        runner.model.parse_losses(terms)[0].backward()
    assert {term.device.type for term in terms.values()} == {'cpu'}


@pytest.mark.gpu
@pytest.mark.parametrize('name', ['hcl', 'default'])
def test_history_is_on_the_gpu_and_the_first_losses_agree_with_the_cpu(task, tmp_path, name):
    losses = {}
    for run, device in enumerate(('cpu', GPU)):
        cfg = recipe_config(task, tmp_path / str(run), name, **{'model.method.dropout': False})
        runner = train(cfg, lambda _, out, r=run: losses.setdefault(r, out['loss'].item()), device)
    assert losses[1] == pytest.approx(losses[0], rel=0.05)
    for past in runner.model.history.values():
        assert {t.device.type for t in past.module.state_dict().values()} == {
            torch.device(GPU).type
        }


@pytest.mark.gpu
@pytest.mark.parametrize('name', ['hcl', 'default'])
@pytest.mark.parametrize('wrapper', ['BFloat16OptimWrapper', 'AmpOptimWrapper'])
def test_mixed_precision_trains_resumes_and_exports_for_the_cpu(task, tmp_path, name, wrapper):
    if GPU == 'cpu' and wrapper == 'AmpOptimWrapper':
        pytest.skip('loss scaling needs a GPU')
    options = {**SHORT_RUNS[name], 'optim_wrapper.type': wrapper}
    settings = dict(method=name, iters=20, device=GPU, resume=True, cfg_options=options)
    mmhcl.adapt(*task, tmp_path / 'out', **settings).unlink()
    adapted = mmhcl.adapt(*task, tmp_path / 'out', **settings)
    state = torch.load(adapted, weights_only=True)['state_dict']
    assert all(value.isfinite().all() and not value.is_cuda for value in state.values())
    assert not same(state, weights(task[1]))


@pytest.mark.gpu
@pytest.mark.skipif(GPU == 'cpu', reason='only a GPU can be made to run out of memory')
def test_a_run_that_really_runs_out_of_memory_shrinks(tmp_path, monkeypatch):
    monkeypatch.setattr('mmhcl.apis.resources.USABLE', 100)  # so that the plan is far too bold
    monkeypatch.setattr('mmhcl.apis.resources.Estimate.__call__', lambda *_: 0)
    model = tiny_model_cfg(crop=(1024, 1024))
    model['backbone'].update(stem_channels=64, base_channels=64)
    model['decode_head'].update(in_channels=128)
    task = *write_source(tmp_path, model), write_scenes(tmp_path, size=(1024, 1024))[0]
    options = dict(method='hcl', iters=2, device=GPU, amp=False, max_memory=0.75)
    assert mmhcl.adapt(*task, tmp_path / 'out', **options).is_file()
    assert Config.fromfile(tmp_path / 'out/config.py').train_cfg.memory
