"""Checkpoints in the forms people have them, loaded strictly and without running their code."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any

import torch
from torch import nn

from mmhcl.errors import InputError
from mmhcl.io.paths import user_path
from mmhcl.io.unpickling import load_inertly
from mmhcl.io.wording import abridge, cause

_WEIGHT_KEYS = ('state_dict', 'model', 'model_state_dict')
# What DistributedDataParallel and torch.compile put before every key.
_WRAPPER_PREFIX = re.compile(r'^(module\.|_orig_mod\.)+')
# What they, FSDP and activation checkpointing put into the keys of a part that they wrap.
_WRAPPERS = ('module', '_orig_mod', '_fsdp_wrapped_module', '_checkpoint_wrapped_module')


@dataclass
class Checkpoint:
    """Weights on the CPU, and a ``meta`` that holds only plain Python values."""

    state_dict: dict[str, torch.Tensor]
    meta: dict


def read_checkpoint(path: str | os.PathLike) -> Checkpoint:
    """Read an mmengine checkpoint, a bare state dict or a safetensors file."""
    content = read_file(path)
    if not isinstance(content, dict):
        content = {}
    weights = next((content[k] for k in _WEIGHT_KEYS if isinstance(content.get(k), dict)), content)
    tensors = {str(key): value for key, value in weights.items() if torch.is_tensor(value)}
    if not tensors:
        found = f'only {abridge(map(str, content))}' if content else 'a pickled object or nothing'
        raise InputError(
            f'The checkpoint {path} has no state dict; it holds {found}. '
            'Save the weights with torch.save(model.state_dict(), path).'
        )
    if all(_WRAPPER_PREFIX.match(key) for key in tensors):
        tensors = {_WRAPPER_PREFIX.sub('', key): value for key, value in tensors.items()}
    meta = content.get('meta')
    return Checkpoint(tensors, _plain(meta) if isinstance(meta, dict) else {})


def load_strictly(
    model: nn.Module,
    path: str | os.PathLike,
    find_missing: Callable[[tuple[str, ...]], Mapping[str, torch.Tensor]] | None = None,
    convert: Callable[[Checkpoint, Mapping[str, torch.Tensor]], Checkpoint] | None = None,
) -> dict:
    """Load every weight of ``model`` from ``path``, and return the checkpoint's meta.

    ``find_missing`` is asked for the keys that an otherwise fitting file lacks. ``convert`` may
    first fit the checkpoint to the model's weights.
    """
    checkpoint, own = read_checkpoint(path), model.state_dict()
    checkpoint.state_dict = _under_own_names(checkpoint.state_dict, own)
    checkpoint = convert(checkpoint, own) if convert else checkpoint
    given = checkpoint.state_dict
    misshapen = [key for key in given if key in own and given[key].shape != own[key].shape]
    fitting = {key: value for key, value in given.items() if key not in misshapen}
    fitting |= {key: own[key] for key in fitting if key in own and _is_spoilt(key, given, own)}
    broken = [key for key in fitting if key in own and _is_broken(fitting[key].cpu(), own[key])]
    if broken:
        raise InputError(
            f'The checkpoint {path} has NaN or infinite values in {abridge(broken)}. '
            'Its training diverged, or it overflowed when it was saved in half precision.'
        )

    missing, unexpected = _load(model, fitting)
    missing = [key for key in missing if key not in misshapen]
    if find_missing and missing and not unexpected and not misshapen:
        try:
            found = find_missing(tuple(missing))
        except InputError as error:
            raise InputError(f'The checkpoint {path} lacks {abridge(missing)}. {error}') from error
        for key, value in found.items():
            own[key].copy_(value)
        missing = [key for key in missing if key not in found]
    shapes = [
        f'{key} is {tuple(given[key].shape)} in the file, {tuple(own[key].shape)} in the model'
        for key in misshapen
    ]
    faults = {'missing': missing, 'not in the model': unexpected, 'of another shape': shapes}
    if any(faults.values()):
        lines = [f'  {fault}: {abridge(keys)}' for fault, keys in faults.items() if keys]
        heading = f"The checkpoint {path} does not fit the config's model."
        advice = _advice(missing, unexpected, misshapen, checkpoint.meta.get('mmhcl'))
        raise InputError('\n'.join([heading, *lines, advice]))
    return checkpoint.meta


def file_sha256(path: str | os.PathLike) -> str:
    """The SHA-256 of a file's bytes, in hex."""
    digest = hashlib.sha256()
    with open(user_path(path), 'rb') as file:
        while block := file.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()


def read_file(path: str | os.PathLike) -> Any:
    """All that a checkpoint holds, with placeholders for objects that are not trusted."""
    if '://' in str(path):
        raise InputError(f'The checkpoint {path} is an address. Download it and give the file.')
    path = user_path(path)
    if not os.path.isfile(path):
        fault = 'is a folder, not a file' if os.path.isdir(path) else 'does not exist'
        raise InputError(f'The checkpoint {path} {fault}.')
    try:
        with open(path, 'rb') as file:
            start = file.read(32)
            if not start:
                raise ValueError('it is empty')
            if start.startswith(b'version https://git-lfs'):
                raise ValueError('it is a Git LFS pointer; run git lfs pull')
            if start[4:9] == b'\0\0\0\0{':  # the end of a header's length, then its JSON
                return _read_safetensors(path)
            file.seek(0)
            return load_inertly(file)
    except Exception as error:  # damage shows as nearly any exception
        raise InputError(
            f'The checkpoint {path} is damaged or cannot be read: {cause(error)}'
        ) from error


def _read_safetensors(path: str | os.PathLike) -> dict:
    try:
        from safetensors.torch import load_file
    except ImportError as error:
        raise ValueError('it is in the safetensors format; pip install safetensors') from error
    return load_file(os.fspath(path))


def _plain(value: Any, depth: int = 0) -> Any:
    """Copy built-in values; anything else, such as a placeholder or a cycle, ends in None."""
    if torch.is_tensor(value):
        return value.tolist()
    if depth < 8 and isinstance(value, dict):
        return {k: _plain(v, depth + 1) for k, v in value.items() if isinstance(k, str | int)}
    if depth < 8 and isinstance(value, list | tuple):
        items = [_plain(item, depth + 1) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    return value if isinstance(value, str | int | float) else None


def _under_own_names(given: dict[str, torch.Tensor], own: Mapping) -> dict[str, torch.Tensor]:
    """Either side may have wrapped a part that the other has not."""

    def unwrapped(key: str) -> tuple[str, ...]:
        return tuple(name for name in key.split('.') if name not in _WRAPPERS)

    absent = {unwrapped(key): key for key in own if key not in given}
    return {
        key if key in own else absent.pop(unwrapped(key), key): value
        for key, value in given.items()
    }


def _load(model: nn.Module, weights: dict[str, torch.Tensor]) -> tuple[list[str], list[str]]:
    """Load what is there, and return the missing and the unexpected keys.

    Modules may rename the keys of older versions as they load, so they are left to judge. But some
    keep quiet about weights that they didn't get, which shows only in that nothing wrote to them.
    """

    def marks() -> dict[str, tuple]:
        state = model.state_dict().items()
        return {key: (one.data_ptr(), one._version) for key, one in state if torch.is_tensor(one)}

    before = marks()
    missing, unexpected = model.load_state_dict(weights, strict=False)
    unwritten = [k for k, mark in marks().items() if mark == before.get(k) and k not in weights]
    if dict(model.named_parameters()).keys() & unwritten:  # a buffer alone may well be a constant
        missing = list(dict.fromkeys([*unwritten, *missing]))
    return list(filterfalse(_is_counter, missing)), list(filterfalse(_is_counter, unexpected))


def _is_spoilt(key: str, given: Mapping, own: Mapping) -> bool:
    """Whether it is a counter, an index table or a mask that a cast to 16 bits couldn't hold."""
    saved, built = given[key], own[key]
    if not saved.is_floating_point() or saved.dtype == built.dtype:
        return False
    if _is_counter(key):
        return not saved.isfinite().all()
    is_weight = built.is_floating_point() and saved.isfinite().all()
    return not is_weight and torch.equal(built.to(saved), saved)


def _is_broken(given: torch.Tensor, own: torch.Tensor) -> bool:
    # An attention mask is built with infinities, and rightly keeps them.
    wrong = ~given.isfinite()
    return bool(wrong.any()) and not torch.equal(given[wrong].float(), own.cpu()[wrong].float())


def _is_counter(key: str) -> bool:
    return key.endswith('num_batches_tracked')


def _advice(missing: list[str], unexpected: list[str], misshapen: list[str], record: Any) -> str:
    if misshapen and isinstance(record, dict) and record.get('added_classes'):
        return 'It was given new classes. Its config is the adapted.py that was written beside it.'
    if missing:
        prefixes = [key.removesuffix(missing[0]) for key in unexpected if key.endswith(missing[0])]
        if prefixes:
            return f"The file's keys carry the prefix {prefixes[0]!r}; save them without it."
    if any('conv_seg' in key for key in misshapen):
        return "The head's num_classes or out_channels may differ from the checkpoint's."
    return 'Give the config that this checkpoint was trained with.'
