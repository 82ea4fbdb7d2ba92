"""Averaging weights over history."""

from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmhcl.student.averaging import WeightAverage

from .student import PartHook, student_of


@HOOKS.register_module()
class WeightAverageHook(PartHook):
    """Ends training at a mean of the weights that it reached and those that it began with.

    A few images can't rehearse all that the source knew, and the mean gets much of it back
    (Wortsman et al., 2022). It also dilutes what was learnt, so it gives way as far as a user's
    labels have proved that right.

    Args:
        keep: The weight of the beginning, after training on at most ``few`` windows.
        few: With more windows than this, the weight falls with the square of their number. In a
            folder of several groups, the smallest counts.
    """

    def __init__(self, keep: float = 0.5, few: int = 64) -> None:
        if not 0 <= keep <= 1:
            raise ValueError(f'keep must lie between 0 and 1, not {keep}')
        super().__init__()
        self.average = WeightAverage(keep, few)

    def start(self, runner: Runner) -> None:
        student_of(runner).average = self.average

    def resume(self, runner: Runner, state: dict) -> None:
        super().resume(runner, state)
        self.average.beginning = [weights.cpu() for weights in state['beginning']]

    def state(self, runner: Runner) -> dict:
        return dict(beginning=self.average.beginning)
