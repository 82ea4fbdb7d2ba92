"""When the student acts. ``AdaptLoop`` registers these hooks."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmhcl.student import Student
from mmhcl.student.state import RunState

from .base import StatefulHook


def student_of(runner: Runner) -> Student:
    RunState.of(runner)  # refuses another loop
    return runner.train_loop.student


class PartHook(StatefulHook):
    """Gives the student one of its parts. The student decides their order."""

    priority = 'HIGH'  # after the teachers, before the student begins

    def resume(self, runner: Runner, state: dict) -> None:
        self.start(runner)
        student_of(runner).has_begun = True


class StudentBeginsHook(Hook):
    priority = 'ABOVE_NORMAL'  # after the source is kept as history, before snapshots are taken

    def before_train(self, runner: Runner) -> None:
        student_of(runner).begin()


class StudentStepsHook(Hook):
    priority = 'BELOW_NORMAL'  # after history has moved, before anything is saved

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        student_of(runner).after_step(runner.iter + 1)

    def after_train_epoch(self, runner: Runner) -> None:
        student_of(runner).conclude(runner.iter)  # if a later hook has stopped the run

    def after_train(self, runner: Runner) -> None:
        student_of(runner).finish(runner.iter)
