"""A stand-in for a CUDA device. It computes on the CPU, and raises where CUDA would.

It sees the calls that Python makes, and so no kernel, no backward pass and no NCCL.
"""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

needs_stand_in = pytest.mark.skipif(
    torch.cuda.is_available() or torch.__version__ < (2, 4), reason='needs a new torch and no GPU'
)
CUDA, MEMORY = torch.device('cuda', 0), 2**34
# What CUDA's autocast does to an operator. The CPU's lists are others.
LOWERED = {'conv2d', 'linear', 'matmul', 'mm', 'bmm', 'einsum', 'scaled_dot_product_attention'}
RAISED = {'softmax', 'log_softmax', 'sum', 'cumsum', 'logsumexp', 'exp', 'log', 'log1p', 'pow'}
RAISED |= {'rsqrt', 'norm', 'layer_norm', 'group_norm', 'nll_loss', 'kl_div', 'mse_loss', 'cdist'}
REFUSED = {'binary_cross_entropy'}
BUILT_ON = dict(cross_entropy='nll_loss', normalize='norm', square='pow')
WAITING = {'item', 'tolist', 'cpu', 'bool', 'int', 'float', 'index', 'format', 'equal', 'allclose'}
WAITING |= {'nonzero', 'unique', 'bincount', 'masked_select'}
# These take tensors of two devices.
MIXING = {'copy_', 'to', 'type_as', 'expand_as', 'view_as', '_has_compatible_shallow_copy_type'}


def is_marked(tensor):
    return not tensor.is_meta and getattr(tensor.untyped_storage(), 'on_cuda', False)


def tensors_in(*values):
    found = []
    for value in values:
        if isinstance(value, list | tuple):
            found += tensors_in(*value)
        elif isinstance(value, Tensor):
            found.append(value)
    return found


def names_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith('cuda')


class StandIn(TorchFunctionMode):
    """Marks the storages that were sent to ``cuda``. ``waits`` lists what the host waited for."""

    def __init__(self):
        super().__init__()
        self.waits, self.calls = [], 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, '__name__', ''), dict(kwargs or {})
        if name in ('__get__', '__set__'):
            return self._attribute(function, args)
        if name in ('device', '_parse_to'):  # these only name one
            return function(*args, **kwargs)
        inputs = tensors_in(args, *kwargs.values())
        marks = [is_marked(one) for one in inputs]
        if name in ('to', 'cuda', 'cpu', 'type_as'):
            return self._move(name, function, args, kwargs)
        device = kwargs.get('device')
        on_cuda = any(marks) if device is None else names_cuda(device) or isinstance(device, int)
        if not on_cuda:
            return args[0] if name == 'pin_memory' else function(*args, **kwargs)
        self.calls += 1
        self._check(name, args, kwargs, inputs, marks)
        if device is not None:
            kwargs['device'] = 'cpu'
        result = function(*self._autocast(name, args), **kwargs)
        if name == 'as_tensor' and not any(marks):
            result = result.clone()
        for tensor in tensors_in(result):
            if not any(tensor is one for one in inputs):
                _mark(tensor)
        return result

    def _attribute(self, function, args):
        key, result = function.__self__.__name__, function(*args)
        if function.__name__ == '__set__' or not is_marked(args[0]):
            return result
        if key == 'grad' and result is not None:
            return _mark(result)
        return dict(device=CUDA, is_cuda=True, is_cpu=False).get(key, result)

    def _move(self, name, function, args, kwargs):
        tensor, *rest = args
        places = [
            one for one in (*rest, kwargs.get('device')) if isinstance(one, str | torch.device)
        ]
        places += [CUDA if is_marked(one) else one.device for one in tensors_in(rest)]
        place = places[0] if places else dict(cuda=CUDA, cpu='cpu').get(name)
        was = is_marked(tensor)
        will_be = was if place is None else names_cuda(place)
        if name != 'cuda':
            rest = ['cpu' if names_cuda(one) else one for one in rest]
            kwargs = {key: 'cpu' if names_cuda(one) else one for key, one in kwargs.items()}
            tensor = function(tensor, *rest, **kwargs)
        if was != will_be:
            tensor = tensor.clone()
            self.waits += ['cpu'] * was
        return _mark(tensor) if will_be else tensor

    def _check(self, name, args, kwargs, inputs, marks):
        if name in ('numpy', '__array__'):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if kwargs.get('generator') is not None:  # no other kind can be made here
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        free = tensors_in(args[1]) if name in ('__getitem__', '__setitem__') and marks[0] else []
        free += inputs[-1:] if name == '__setitem__' and not tensors_in(args[1]) else []
        bound = [one for one in inputs if one.ndim and not any(one is other for other in free)]
        is_free = name in MIXING or name.startswith('new_') or 'device' in kwargs
        is_free |= name in ('backward', 'grad') or (name == '__setitem__' and len(bound) == 1)
        if not is_free and not all(map(is_marked, bound)):
            raise RuntimeError(f'Expected all tensors to be on the same device in {name}')
        masks = [one for one in free if one.dtype == torch.bool and is_marked(one)]
        if masks or (name.strip('_') in WAITING and name not in ('bool', 'int', 'float')):
            self.waits.append(name)

    def _autocast(self, name, args):
        name = BUILT_ON.get(name, name.strip('_'))
        if not torch.is_autocast_enabled() or name not in LOWERED | RAISED | REFUSED:
            return args
        if name in REFUSED:
            raise RuntimeError(f'{name} is unsafe to autocast')
        kind = torch.get_autocast_dtype('cuda') if name in LOWERED else torch.float32
        cast = (torch.float32, torch.float16, torch.bfloat16)
        return [one.to(kind) if getattr(one, 'dtype', None) in cast else one for one in args]


def _mark(tensor):
    tensor.untyped_storage().on_cuda = True
    return tensor


def _restore(storage, location):
    getattr(storage, '_untyped_storage', storage).on_cuda = names_cuda(location)
    return storage


@contextmanager
def standing_in(capability=(8, 0)):
    """Within this, torch has one GPU. Before capability 8, it lacks bfloat16."""
    answers = dict(
        is_available=True,
        device_count=1,
        current_device=0,
        get_device_name='stand-in',
        get_device_capability=capability,
        get_device_properties=SimpleNamespace(total_memory=MEMORY),
        is_bf16_supported=capability >= (8, 0),
        mem_get_info=(MEMORY, MEMORY),
        max_memory_allocated=0,
        is_current_stream_capturing=False,
    )
    idle = 'set_device', 'empty_cache', 'synchronize', 'manual_seed_all', 'reset_peak_memory_stats'
    answers |= dict.fromkeys([*idle, 'set_per_process_memory_fraction'])
    with ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(patch(f'torch.cuda.{name}', lambda *_, a=answer, **__: a))
        stack.enter_context(patch('torch.cuda.get_rng_state', lambda *_: torch.get_rng_state()))
        stack.enter_context(patch('torch.cuda.set_rng_state', lambda *_: None))
        stack.enter_context(patch('mmengine.runner.runner.collect_env', dict))
        stack.enter_context(patch('torch.serialization.default_restore_location', _restore))
        yield stack.enter_context(StandIn())
