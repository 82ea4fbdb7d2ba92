"""Device placement. Tests marked gpu are skipped without one; `make test-gpu` runs them."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import mmhcl
from mmhcl.apis.options import merge_options
from mmhcl.engine.launch import choose_device
from mmhcl.recipes import RECIPES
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
    for device in ('cpu', 'cuda'):
        cfg = recipe_config(task, tmp_path / device, name, **{'model.method.dropout': False})
        runner = train(
            cfg, lambda _, out, d=device: losses.setdefault(d, out['loss'].item()), device
        )
    assert losses['cuda'] == pytest.approx(losses['cpu'], rel=0.05)
    for past in runner.model.history.values():
        assert all(tensor.is_cuda for tensor in past.module.state_dict().values())


@pytest.mark.gpu
@pytest.mark.parametrize('name', ['hcl', 'default'])
@pytest.mark.parametrize('wrapper', ['BFloat16OptimWrapper', 'AmpOptimWrapper'])
def test_mixed_precision_trains_resumes_and_exports_for_the_cpu(task, tmp_path, name, wrapper):
    options = {**SHORT_RUNS[name], 'optim_wrapper.type': wrapper}
    settings = dict(method=name, iters=20, device='cuda', resume=True, cfg_options=options)
    mmhcl.adapt(*task, tmp_path / 'out', **settings).unlink()
    adapted = mmhcl.adapt(*task, tmp_path / 'out', **settings)
    state = torch.load(adapted, weights_only=True)['state_dict']
    assert all(value.isfinite().all() and not value.is_cuda for value in state.values())
    assert not same(state, weights(task[1]))
