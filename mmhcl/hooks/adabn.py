"""Re-estimating BatchNorm's statistics on the target images."""

from collections.abc import Iterable
from typing import Any

from mmengine.dist import broadcast
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from torch import nn

from mmhcl.norms import estimate_statistics
from mmhcl.state import RunState
from mmhcl.views import Batch

from .base import StatefulHook


@HOOKS.register_module()
class AdaBNHook(StatefulHook):
    """AdaBN (Li et al., 2016) before training. A model with no BatchNorm is left as it is.

    Args:
        amount: How far the statistics move, from 0 (the source's) to 1 (the target's).
        num_batches: At most eight times this many windows are measured.
    """

    priority = 'ABOVE_NORMAL'  # after the source is kept, before snapshots are taken

    def __init__(self, amount: float = 1.0, num_batches: int = 16) -> None:
        if not 0 <= amount <= 1:
            raise ValueError(f'amount must lie between 0 and 1, not {amount}')
        super().__init__()
        self.amount = amount
        self.num_batches = num_batches

    def start(self, runner: Runner) -> None:
        run = RunState.of(runner)
        if not run.moves_statistics:
            return
        # Measure what the deployed model will see: whole images, unless it slides over them.
        if multiple := run.model.dense.input_multiple:
            batches = run.sample.whole_batches(8 * self.num_batches, multiple)
        else:
            batches = run.sample.batches(self.num_batches, size=8)
        move_statistics(run.model.dense, batches, self.amount)


class FinalStatisticsHook(Hook):
    """Fits running statistics to weights trained under batch ones. ``AdaptLoop`` registers it."""

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        if self.is_last_train_iter(runner):
            run = RunState.of(runner)  # crops, like the batches that the weights were trained under
            move_statistics(run.model.dense, run.sample.covering_batches(24), 1.0)


def move_statistics(model: nn.Module, batches: Iterable[Batch], amount: float) -> None:
    estimate_statistics(model, ((batch.images, batch.valid) for batch in batches), amount)
    for buffer in model.buffers():  # ranks compute the same, but GPUs need not round alike
        broadcast(buffer)
