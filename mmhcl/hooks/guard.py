"""Watching training without labels, and stepping back when it goes wrong."""

from typing import Any

from mmengine.registry import HOOKS
from mmengine.runner import Runner
from torch import Tensor

from mmhcl.state import RunState
from mmhcl.teaching.agreement import overlap
from mmhcl.teaching.guard import compare, find_fault, readings

from .adabn import move_statistics
from .base import StatefulHook


@HOOKS.register_module()
class GuardHook(StatefulHook):
    """Holds the model to the labels of the frozen teachers, on a fixed sample of crops.

    The teachers never train, so a model can't gain by growing more confident or more
    self-consistent. After a collapse, a vanished class or a drift, the model returns to its best
    state so far and goes on at a tenth of the learning rate. If it ends no closer to the teachers
    than the source is, the source is kept.

    Args:
        interval: Optimiser steps between checks.
        tolerance: The part of its best agreement that the model may lose.
        patience: Training ends at this many steps back.
        num_batches: How many batches, of up to four crops, are watched.
    """

    priority = 'BELOW_NORMAL'  # after history has moved, before a checkpoint is saved

    def __init__(
        self, interval: int = 50, tolerance: float = 0.15, patience: int = 3, num_batches: int = 6
    ) -> None:
        super().__init__()
        if min(interval, patience, num_batches) < 1:
            raise ValueError('interval, patience and num_batches must be positive')
        self.interval = interval
        self.tolerance = tolerance
        self.patience = patience
        self.num_batches = num_batches
        self.best: dict = {}  # the weights to step back to, their table and their iteration
        self.source_agreement = 0.0
        self.steps_back = 0

    def start(self, runner: Runner) -> None:
        run = RunState.of(runner)
        if not run.stopped:
            batches = run.sample.batches(self.num_batches)
            table = compare(run.model.load_source(), run.labels_for(self), batches)
            self.source_agreement = overlap(table)
            self._remember(run, self._measure(runner, 0), 0)

    def resume(self, runner: Runner, state: dict) -> None:
        self.best, self.steps_back = state['best'], state['steps_back']
        self.source_agreement = state['source_agreement']

    def state(self, runner: Runner) -> dict:
        return dict(
            best=self.best, steps_back=self.steps_back, source_agreement=self.source_agreement
        )

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        run, iteration = RunState.of(runner), runner.iter + 1
        is_last = iteration == run.max_iters
        if not is_last and not (run.stepped and run.steps % self.interval == 0):
            return
        if run.model.method.batch_statistics and not is_last:
            move_statistics(run.model.dense, run.sample.batches(4), 1.0)
        table, best = self._measure(runner, iteration), self.best['table'].cpu()
        run.findings.checked = True
        if fault := find_fault(table, best, run.model.class_info['classes'], self.tolerance):
            self._step_back(runner, f'At iteration {iteration}, {fault}.')
            table = best
        elif overlap(table) > overlap(best):
            self._remember(run, table, iteration)
        if is_last or run.stopped:
            self._conclude(run, overlap(table))

    def _measure(self, runner: Runner, iteration: int) -> Tensor:
        run = RunState.of(runner)
        table = compare(run.model.dense, run.labels_for(self), run.sample.batches(self.num_batches))
        for name, value in readings(table).items():
            run.findings.curves.setdefault(name, []).append([iteration, value])
            runner.visualizer.add_scalar(f'guard/{name}', value, iteration)
        return table

    def _remember(self, run: RunState, table: Tensor, iteration: int) -> None:
        weights = {key: value.to('cpu', copy=True) for key, value in run.model.state_dict().items()}
        self.best = dict(weights=weights, table=table, iteration=iteration)

    def _step_back(self, runner: Runner, reason: str) -> None:
        run = RunState.of(runner)
        run.model.rewind(self.best['weights'])
        runner.optim_wrapper.optimizer.state.clear()
        for group in runner.optim_wrapper.param_groups:
            group['lr'] /= 10
        self.steps_back += 1
        run.stopped = self.steps_back >= self.patience
        sequel = 'stopped' if run.stopped else 'cut the learning rate to a tenth'
        run.findings.note(
            f'{reason} The guard went back to iteration {self.best["iteration"]} and {sequel}.'
        )

    def _conclude(self, run: RunState, agreement: float) -> None:
        if agreement > self.source_agreement:
            run.findings.note("The model follows the teachers' labels better than the source does.")
        else:
            run.model.init_weights()
            run.findings.note('The model came no closer to its teachers, so the source is kept.')
