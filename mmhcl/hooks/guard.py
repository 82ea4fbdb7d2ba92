"""Watching training without labels, and stepping back when it goes wrong."""

from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmhcl.student.guard import Guard
from mmhcl.student.state import RunState

from .student import PartHook, student_of

SAVED = ('best', 'steps_back', 'source_agreement')


@HOOKS.register_module()
class GuardHook(PartHook):
    """Holds the model to the labels of the frozen teachers, on a fixed sample of crops.

    The teachers never train, so a model can't gain by growing more confident or more
    self-consistent. After a collapse, a vanished class or a drift, the model returns to its best
    state so far and goes on at a third of the learning rate. The source is kept if the final
    weights are no closer to the teachers than it is, or have lost one of its classes.

    Args:
        interval: Optimiser steps between checks.
        tolerance: The part of its best agreement that the model may lose.
        patience: Training ends at this many steps back.
        num_batches: How many batches, of up to four crops, are watched.
    """

    def __init__(
        self, interval: int = 50, tolerance: float = 0.15, patience: int = 3, num_batches: int = 6
    ) -> None:
        super().__init__()
        if min(interval, patience, num_batches) < 1:
            raise ValueError('interval, patience and num_batches must be positive')
        self.settings = interval, tolerance, patience, num_batches

    def start(self, runner: Runner) -> None:
        guard = Guard(RunState.of(runner), runner.visualizer.add_scalar, *self.settings)
        student_of(runner).guard = guard

    def resume(self, runner: Runner, state: dict) -> None:
        super().resume(runner, state)
        vars(student_of(runner).guard).update(state)

    def state(self, runner: Runner) -> dict:
        return {key: getattr(student_of(runner).guard, key) for key in SAVED}
