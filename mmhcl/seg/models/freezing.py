"""Weights that are frozen by the optimiser's settings, such as ``lr_mult=0``."""

from collections.abc import Iterator, Mapping, Sequence

from mmengine import DefaultScope
from mmengine.optim import build_optim_wrapper
from torch import nn

from mmhcl.errors import InputError, building

from .segmentors import build_segmentor
from .weights import unlogged

_RULES = ('constructor', 'paramwise_cfg')


def frozen_in_training(cfg: Mapping) -> list[str]:
    """The outermost parts of a stock config's model that its optimiser leaves as they are."""
    if not _has_rules(settings := cfg.get('optim_wrapper')):
        return []
    model = build_segmentor(cfg['model'])
    model.train()  # some freeze more here
    return list(_outermost(model, set(at_rate_zero(model, settings))))


def at_rate_zero(model: nn.Module, optim_wrapper: Mapping | None) -> list[nn.Parameter]:
    """The weights that take a gradient, but no step from an optimiser with these settings."""
    if optim_wrapper is None or not _has_rules(optim_wrapper):
        return []
    rules = {key: optim_wrapper[key] for key in _RULES if optim_wrapper.get(key)}
    with DefaultScope.overwrite_default_scope('mmseg'), unlogged():
        try:
            groups = _groups(model, rules)
        except Exception:  # a project's own constructor needn't be there after its training
            with building('optim_wrapper.paramwise_cfg'):
                paramwise = {**rules.get('paramwise_cfg', {}), 'bypass_duplicate': True}
                groups = _groups(model, dict(paramwise_cfg=paramwise))
    moving = {weight for group in groups if group['lr'] for weight in group['params']}
    return [one for one in model.parameters() if one.requires_grad and one not in moving]


def freeze(model: nn.Module, names: Sequence[str]) -> None:
    """Stop the gradients of these modules and weights."""
    parts = dict([*model.named_modules(), *model.named_parameters()])
    for name in [names] if isinstance(names, str) else names:
        if name not in parts:
            raise InputError(f'model.frozen names {name!r}, which is no part of the segmentor.')
        parts[name].requires_grad_(False)  # type: ignore[attr-defined]
    if names and not any(weight.requires_grad for weight in model.parameters()):
        raise InputError(
            f'All that the method trains is frozen, by model.frozen={names}, which follows the '
            "config's lr_mult=0. Choose another method, or give --cfg-options 'model.frozen=[]'."
        )


def _has_rules(optim_wrapper: Mapping | None) -> bool:
    return any((optim_wrapper or {}).get(key) for key in _RULES)


def _groups(model: nn.Module, rules: Mapping) -> list[dict]:
    """Any optimiser will do, and the config's own may need a GPU or a package."""
    optimizer = dict(type='SGD', lr=1.0, weight_decay=0.0)
    return build_optim_wrapper(model, dict(rules, optimizer=optimizer)).optimizer.param_groups


def _outermost(module: nn.Module, frozen: set[nn.Parameter], prefix: str = '') -> Iterator[str]:
    yield from (prefix + name for name, one in module.named_parameters('', False) if one in frozen)
    for name, child in module.named_children():
        weights = {weight for weight in child.parameters() if weight.requires_grad}
        if weights and weights <= frozen:
            yield prefix + name
        else:
            yield from _outermost(child, frozen, f'{prefix}{name}.')
