"""BatchNorm layers and their statistics.

A training step never writes running statistics. They change only here, from valid pixels, so
padding, a non-finite batch and the split of a batch over ranks can't reach them.
"""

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
    """The BatchNorm layers, of any kind, that have statistics and aren't in ``frozen_norms``."""
    frozen = getattr(model, 'frozen_norms', ())
    layers = [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]
    return [layer for layer in layers if layer.running_mean is not None and layer not in frozen]


def use_batch_statistics(model: nn.Module, enabled: bool = True) -> None:
    """Normalise by each batch's statistics, leaving the running ones untouched, or stop."""
    pooled = getattr(model, 'pooled_norms', ())
    for layer in batch_norms(model):
        layer.train(enabled and layer not in pooled)
        layer.track_running_stats = not layer.training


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
    inputs, weights = inputs.float(), None
    # Tokens and class centres have no place in the picture. A GPU would wait to look at the mask.
    is_whole = valid.is_cpu and valid.numpy().all()  # torch's is several times slower
    if inputs.ndim == 4 and len(inputs) == len(valid) and not is_whole:
        weights = F.adaptive_avg_pool2d(valid[:, None].float(), (inputs.shape[2], inputs.shape[3]))
    count = inputs.new_full((), inputs[:, 0].numel()) if weights is None else weights.sum()
    shares = None if weights is None else weights / count.clamp_min(1e-6)
    with torch.autocast(inputs.device.type, enabled=False):  # one pixel's share underflows in fp16
        mean, variance = _Moments.apply(inputs, shares)
    return count, mean, variance


class _Moments(torch.autograd.Function):
    """Autograd's own graph would keep a copy of each layer's inputs, and pass over it six times."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, shares: Tensor | None) -> tuple[Tensor, Tensor]:
        if shares is None:
            mean, variance = torch.batch_norm_update_stats(inputs, None, None, 0.0)
        else:
            values = inputs.movedim(1, -1).flatten(0, -2)
            mean = shares.flatten() @ values
            variance = shares.flatten() @ (values - mean).square_()
        context.save_for_backward(inputs, shares, mean)
        return mean, variance

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        inputs, shares, mean = context.saved_tensors
        shape, share = (-1, *[1] * (inputs.ndim - 2)), 1 / inputs[:, 0].numel()
        slope = 2 * gradients[1]
        offset = gradients[0] - slope * mean
        if shares is None:
            offset, slope = share * offset, share * slope
        gradient = torch.addcmul(offset.view(shape), inputs, slope.view(shape))
        return gradient if shares is None else gradient.mul_(shares), None


@torch.no_grad()
def estimate_statistics(
    model: nn.Module, batches: Iterable[tuple[Tensor, Tensor]], amount: float = 1.0
) -> None:
    """Move running statistics ``amount`` of the way to those of (images, valid) batches.

    They are measured as BatchNorm measures them in training, which is how the stored ones were:
    each batch is normalised by its own statistics, and those are averaged.
    """
    stored = {
        layer: torch.stack([layer.running_mean, layer.running_var]) for layer in batch_norms(model)
    }
    if not stored or amount == 0:
        return
    # Summed in place: small tensors kept from every batch would fragment the heap.
    sums = {layer: torch.zeros_like(statistics) for layer, statistics in stored.items()}
    counts = {layer: statistics.new_zeros(()) for layer, statistics in stored.items()}

    def move(layer: Any, count: Tensor, statistics: Tensor) -> None:
        mean, variance = stored[layer].lerp(statistics, amount * count / (count + PRIOR_COUNT))
        layer.running_mean.copy_(mean)
        layer.running_var.copy_(variance)

    def measure(layer: Any, inputs: Tensor) -> None:
        count, mean, variance = moments(inputs, valid)
        statistics = torch.stack([mean, variance * count / (count - 1)])
        count = count * (statistics.isfinite().all() & (count > 1))
        statistics = statistics.nan_to_num(0, 0, 0)
        counts[layer] += count
        sums[layer] += count * statistics
        move(layer, count, statistics)

    with evaluating(model), watching_norms(model, measure):
        for images, valid in batches:  # noqa: B007 (measure reads valid)
            model(images)
    for layer, count in counts.items():
        move(layer, count, sums[layer] / count.clamp_min(1))
