"""BatchNorm layers and their statistics.

A training step never writes running statistics. They change only here, from valid pixels, so
padding, a non-finite batch and the split of a batch over ranks can't reach them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

# The stored statistics count as this many values, which matters only to layers that follow
# global pooling: they see one value an image.
PRIOR_COUNT = 8


def batch_norms(model: nn.Module) -> list[Any]:
    """The model's BatchNorm layers, of any kind, that keep running statistics."""
    layers = [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]
    return [layer for layer in layers if layer.running_mean is not None]


def use_batch_statistics(model: nn.Module, enabled: bool = True) -> None:
    """Normalise by each batch's statistics, leaving the running ones untouched, or stop."""
    for layer in batch_norms(model):
        layer.train(enabled and not getattr(layer, 'follows_pooling', False))
        layer.track_running_stats = not layer.training


def mark_pooled(layer: Any, inputs: Tensor) -> None:
    """Note whether a layer sees one value an image: too few for a batch's own statistics."""
    layer.follows_pooling = inputs[0, 0].numel() == 1


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put every layer in evaluation mode, and each back in its own mode afterwards."""
    modes = [(layer, layer.training) for layer in model.modules()]
    for layer, _ in modes:
        layer.training = False
    try:
        yield
    finally:
        for layer, training in modes:
            layer.training = training


@contextmanager
def watching_norms(model: nn.Module, watch: Callable[[Any, Tensor], None]) -> Iterator[None]:
    """Call ``watch(layer, inputs)`` before each BatchNorm layer runs."""
    handles = [
        layer.register_forward_pre_hook(lambda layer, args: watch(layer, args[0]))
        for layer in batch_norms(model)
    ]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def moments(inputs: Tensor, valid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Count, mean and variance of each channel of ``inputs``, over (N, H, W) valid pixels."""
    values = inputs.float().movedim(1, -1).flatten(0, -2)
    if inputs.ndim == 4 and len(inputs) == len(valid):
        weights = F.adaptive_avg_pool2d(valid[:, None].float(), inputs.shape[2:]).flatten()
    else:  # tokens or class centres, which have no place in the picture
        weights = values.new_ones(len(values))
    count = weights.sum()
    weights = weights / count.clamp_min(1e-6)
    mean = weights @ values
    return count, mean, weights @ (values - mean).square()


@torch.no_grad()
def estimate_statistics(
    model: nn.Module, batches: Iterable[tuple[Tensor, Tensor]], amount: float = 1.0
) -> None:
    """Move running statistics ``amount`` of the way to those of (images, valid) batches.

    Each layer moves before it runs, so later layers measure what they will really be given.
    """
    stored = {
        layer: (layer.running_mean.clone(), layer.running_var.clone())
        for layer in batch_norms(model)
    }
    if not stored or amount == 0:
        return
    totals: dict[nn.Module, Tensor] = {}

    def update(layer: Any, inputs: Tensor) -> None:
        count, mean, variance = (value.double() for value in moments(inputs, valid))
        sums = count * torch.stack([torch.ones_like(mean), mean, variance + mean.square()])
        totals[layer] = totals.get(layer, 0) + sums.nan_to_num(0, 0, 0) * sums.isfinite().all()
        count, total, squares = totals[layer]
        mean = total / count.clamp_min(1e-6)
        variance = (squares / count.clamp_min(1e-6) - mean.square()).clamp_min(0)
        weight = (amount * count / (count + PRIOR_COUNT)).float()
        layer.running_mean.copy_(stored[layer][0].lerp(mean.float(), weight))
        layer.running_var.copy_(stored[layer][1].lerp(variance.float(), weight))

    with evaluating(model), watching_norms(model, update):
        for images, valid in batches:  # noqa: B007 (update reads valid)
            model(images)
