"""The order in which the model is prepared, watched and finished."""

from dataclasses import dataclass

from . import new_classes
from .appraisal import Appraisal
from .averaging import WeightAverage
from .guard import Guard
from .imitation import Imitation
from .lineage import Lineage
from .remembering import Remembering
from .state import RunState
from .statistics import Renormalisation, move_statistics


@dataclass
class Student:
    """The model in training. The run's hooks give it its parts, and it does without the others."""

    run: RunState
    imitation: Imitation | None = None
    renormalisation: Renormalisation | None = None
    average: WeightAverage | None = None
    guard: Guard | None = None
    remembering: Remembering | None = None
    appraisal: Appraisal | None = None
    lineage: Lineage | None = None
    has_begun: bool = False
    is_training: bool = False  # whether steps have been taken that nothing has concluded yet

    def begin(self) -> None:
        """The model is the source, and the labels are made."""
        run = self.run
        if self.has_begun or run.stopped:
            return
        if self.imitation:
            self.imitation.fit(run)
        if self.renormalisation and run.moves_statistics:
            self.renormalisation(run.model.dense, run.sample)
        if run.model.added and not run.steps:
            new_classes.fit_rows(run, run.model.added.known)
        if self.average:
            self.average.begin(run.model.dense)
        if self.guard:
            self.guard.begin()

    def after_step(self, iteration: int) -> None:
        run, self.is_training = self.run, True
        if self.guard and self.guard.is_due() and iteration < run.max_iters:
            if run.model.method.batch_statistics:
                move_statistics(run.model.dense, run.sample.batches(4), 1.0)
            self.guard.check(iteration)
        if iteration == run.max_iters or run.stopped:
            self.conclude(iteration)

    def conclude(self, iteration: int) -> None:
        """Training is over, at its end or early. The last checkpoint holds what this leaves."""
        if not self.is_training:
            return
        self.is_training = False
        self._settle()
        if self.guard and not self.run.stopped and not self.guard.check(iteration):
            self._settle()  # the weights that it went back to

    def finish(self, iteration: int) -> None:
        """Leave the weights that the user gets. A run resumed at its end does this again."""
        guard = self.guard if iteration else None
        if self.remembering and (guard is None or guard.has_learnt(iteration)):
            self.remembering.merge(self.run)
        if guard:
            guard.judge(iteration)
        if self.appraisal:
            self.appraisal(self.run)
        if self.lineage:
            self.lineage.settle(self.run)
        if self.remembering:
            self.remembering.record(self.run)
        if self.lineage:
            self.lineage.record(self.run)
        if added := self.run.model.added:
            new_classes.record_outcome(self.run, added.known)

    def _settle(self) -> None:
        run = self.run
        if self.average:
            self.average(run.model.dense, len(set(run.windows)), run.supervision)
        if run.model.method.batch_statistics:
            # Crops, like the batches that the weights were trained under.
            move_statistics(run.model.dense, run.sample.covering_batches(24), 1.0)
