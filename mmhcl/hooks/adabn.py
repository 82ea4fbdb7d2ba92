"""Re-estimating BatchNorm's statistics on the target images."""

from __future__ import annotations

from typing import Any

from mmengine.dist import broadcast
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from torch import nn

from mmhcl.norms import estimate_statistics

from .base import StatefulHook


@HOOKS.register_module()
class AdaBNHook(StatefulHook):
    """AdaBN (Li et al., 2016) before training. A model with no BatchNorm is left as it is.

    Args:
        amount: How far the statistics move, from 0 (the source's) to 1 (the target's).
        num_batches: How many batches of eight crops are measured.
    """

    priority = 'ABOVE_NORMAL'  # after the source is kept, before snapshots are taken

    def __init__(self, amount: float = 1.0, num_batches: int = 16) -> None:
        if not 0 <= amount <= 1:
            raise ValueError(f'amount must lie between 0 and 1, not {amount}')
        super().__init__()
        self.amount = amount
        self.num_batches = num_batches

    def start(self, runner: Runner) -> None:
        if not runner.train_loop.stop_training:
            move_statistics(runner, self.amount, self.num_batches)


class FinalStatisticsHook(Hook):
    """Fits running statistics to weights trained under batch ones. ``AdaptLoop`` registers it."""

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        if self.is_last_train_iter(runner):
            move_statistics(runner, amount=1.0, num_batches=16)


def move_statistics(runner: Runner, amount: float, num_batches: int) -> None:
    """Move the adapting model's running statistics towards the target's, alike on all ranks."""
    loop = runner.train_loop
    batches = loop.sample.batches(num_batches, size=8)
    estimate_statistics(loop.model.dense, ((b.images, b.valid) for b in batches), amount)
    synchronise(loop.model.dense)


def synchronise(model: nn.Module) -> None:
    """Ranks compute the same values, but GPUs need not round them alike."""
    for buffer in model.buffers():
        broadcast(buffer)
