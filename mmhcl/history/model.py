"""A frozen copy of a model."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from mmhcl.norms import batch_norms, use_batch_statistics

NORM_STATS = ('own', 'current', 'batch')


class HistoricalModel:
    """A copy of ``model`` that runs without dropout and takes no gradient.

    It is no ``nn.Module``, so it stays out of its owner's optimiser, DDP and ``state_dict``.

    Args:
        model: The model to copy, as it is now.
        norm_stats: Whose BatchNorm statistics the copy uses: its ``'own'``, taken with its
            weights; the ``'current'`` model's, whatever they become; or each ``'batch'``'s.
        follows: Whether it tracks training, and so must forget any steps that are undone.
    """

    def __init__(self, model: nn.Module, norm_stats: str = 'own', follows: bool = True) -> None:
        if norm_stats not in NORM_STATS:
            raise ValueError(f'norm_stats must be one of {NORM_STATS}, not {norm_stats!r}')
        self.follows = follows
        self.module: Any = copy.deepcopy(model).requires_grad_(False)
        self.module.eval()
        self.module.zero_grad(set_to_none=True)
        use_batch_statistics(self.module, norm_stats == 'batch')
        for layer in self.module.modules():
            if isinstance(layer, nn.MultiheadAttention):
                layer.register_forward_pre_hook(_contiguous_tokens, with_kwargs=True)
        if norm_stats == 'current':
            for past, current in zip(batch_norms(self.module), batch_norms(model), strict=True):
                past.running_mean, past.running_var = current.running_mean, current.running_var

    @torch.no_grad()
    def __call__(self, *args: Any) -> Any:
        return self.module(*args)

    @torch.no_grad()
    def copy_from(self, model: nn.Module) -> None:
        """Become what ``model`` is now."""
        for past, current in zip(_tensors(self.module), _tensors(model), strict=True):
            past.copy_(current)

    @torch.no_grad()
    def move_towards(self, model: nn.Module, fraction: float) -> None:
        """Move weights and statistics ``fraction`` of the way to ``model``'s, in one fused call."""
        torch._foreach_lerp_(_tensors(self.module), _tensors(model), fraction)


def _contiguous_tokens(_: nn.Module, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
    """mmcv transposes them, and torch then copies a frozen weight once for each token."""
    tokens = {key: kwargs[key] for key in ('query', 'key', 'value') if key in kwargs}
    copies = {one: one.contiguous() for one in set(tokens.values())}  # shared ones stay shared
    return args, kwargs | {key: copies[one] for key, one in tokens.items()}


def _tensors(model: nn.Module) -> list[Tensor]:
    tensors = [*model.parameters(), *model.buffers()]
    return [tensor for tensor in tensors if tensor.is_floating_point()]
