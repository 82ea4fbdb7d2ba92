"""``--cfg-options``: which config a key goes to, and which hook a name stands for."""

from collections.abc import Mapping
from typing import Any

from mmengine import Config, ConfigDict
from mmengine.registry import HOOKS

from mmhcl import compat
from mmhcl.errors import InputError
from mmhcl.io.wording import cause
from mmhcl.seg.configs.overrides import check_options
from mmhcl.seg.configs.steps import type_name

RUN_MODEL_KEYS = ('segmentor', 'method', 'view', 'frozen')


def split_options(options: Mapping[str, Any]) -> tuple[dict, dict]:
    """Those for the user's config, and those for the run's."""

    def is_users(key: str) -> bool:
        top, _, rest = key.partition('.')
        if top == 'model':
            return rest.split('.')[0] not in RUN_MODEL_KEYS
        return top.startswith('test_') or top == 'custom_imports'

    users = {key: value for key, value in options.items() if is_users(key)}
    return users, {key: value for key, value in options.items() if key not in users}


def merge_options(cfg: Config, options: Mapping[str, Any]) -> None:
    """``merge_from_dict``, except that a custom hook may go by its type as well as its number."""
    in_hooks = {key: value for key, value in options.items() if key.startswith('custom_hooks.')}
    try:
        # The others go first, since one of them may replace the list.
        cfg.merge_from_dict({key: value for key, value in options.items() if key not in in_hooks})
        types = [type_name(hook) for hook in cfg.get('custom_hooks') or ()]
        cfg.merge_from_dict({_numbered(key, types): value for key, value in in_hooks.items()})
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f'Cannot apply --cfg-options: {cause(error)}') from error


def apply_options(cfg: Config, options: Mapping[str, Any]) -> None:
    """Merge the options of a run, and refuse those that would set nothing."""
    allowed = [*cfg, 'env_cfg', 'model_wrapper_cfg', 'log_level']
    merge_options(cfg, options)
    for name in ('model', 'train_cfg', 'train_dataloader', 'optim_wrapper', 'default_hooks'):
        if not isinstance(cfg[name], dict):
            raise InputError(f'The run needs its {name}, which --cfg-options made {cfg[name]!r}.')
    check_options(cfg, options)
    for key in options:
        if key.split('.')[0] not in allowed:
            raise InputError(f'--cfg-options {key} sets nothing. The run has {", ".join(allowed)}.')
    if cfg.default_hooks.get('export', {}) is None:
        raise InputError('default_hooks.export writes adapted.pth, so it cannot be turned off.')
    if not isinstance(rate := (cfg.optim_wrapper.optimizer or {}).get('lr'), int | float):
        raise InputError(f'optim_wrapper.optimizer.lr must be a number, not {rate!r}.')
    compat.drop_unset_hooks(cfg)
    if not cfg.train_cfg.max_iters:
        cfg.param_scheduler = None


def hook_settings(cfg: Config, base: type) -> ConfigDict | None:
    """The config of the run's first custom hook of this class or a subclass, if it has one."""
    for hook in cfg.custom_hooks or ():
        kind = HOOKS.get(hook['type']) if isinstance(hook['type'], str) else hook['type']
        if kind and issubclass(kind, base):
            return hook
    return None


def _numbered(key: str, types: list[str]) -> str:
    top, name, *rest = key.split('.')
    numbers = [str(number) for number, kind in enumerate(types) if name in (kind, str(number))]
    if len(numbers) != 1:
        hooks = ', '.join(f'{number} {kind}' for number, kind in enumerate(types)) or 'none'
        fault = 'several hooks, so give a number' if numbers else 'no hook'
        raise InputError(f'{key} names {fault}. The custom hooks are: {hooks}.')
    return '.'.join([top, *numbers, *rest])
