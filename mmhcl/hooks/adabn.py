"""Re-estimating BatchNorm's statistics on the target images."""

from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmhcl.student.statistics import Renormalisation

from .student import PartHook, student_of


@HOOKS.register_module()
class AdaBNHook(PartHook):
    """AdaBN (Li et al., 2016) before training. A model with no BatchNorm is left as it is.

    Args:
        amount: How far the statistics move, from 0 (the source's) to 1 (the target's).
        num_batches: At most eight times this many windows are measured.
    """

    def __init__(self, amount: float = 1.0, num_batches: int = 16) -> None:
        if not 0 <= amount <= 1:
            raise ValueError(f'amount must lie between 0 and 1, not {amount}')
        super().__init__()
        self.renormalisation = Renormalisation(amount, num_batches)

    def start(self, runner: Runner) -> None:
        student_of(runner).renormalisation = self.renormalisation
