"""Watching training without labels, and stepping back when it goes wrong."""

from __future__ import annotations

import copy
from typing import Any

import torch
from mmengine.dist import broadcast
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from torch import Tensor

from mmhcl.errors import InputError
from mmhcl.io.checkpoint import load_strictly
from mmhcl.norms import evaluating
from mmhcl.teachers.agreement import confusions, mean_iou

from .adabn import move_statistics
from .base import StatefulHook
from .history import HistoryHook

VANISHED = 0.1  # a class has vanished below this part of its share in the teachers' labels
WATCHED_SHARE = 0.005  # rarer classes come and go by chance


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
        loop = runner.train_loop
        if loop.stop_training:
            return
        if getattr(loop.model.method, 'labels', None) is None:
            raise InputError(
                'GuardHook needs the labels of a TeacherHook. Add one to custom_hooks.'
            )
        source = copy.deepcopy(loop.model.dense)
        load_strictly(source.segmentor, loop.model.source_checkpoint)
        self.source_agreement = _agreement(self._measure(loop, source))
        table = self._measure(loop, loop.model.dense)
        self._plot(runner, table, 0)
        self._remember(loop, table, 0)

    def resume(self, runner: Runner, state: dict) -> None:
        self.best, self.steps_back = state['best'], state['steps_back']
        self.source_agreement = state['source_agreement']

    def state(self, runner: Runner) -> dict:
        return dict(
            best=self.best, steps_back=self.steps_back, source_agreement=self.source_agreement
        )

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        loop, iteration = runner.train_loop, runner.iter + 1
        is_last = iteration == loop.max_iters
        if not is_last and not (loop.stepped and loop.steps % self.interval == 0):
            return
        if loop.model.method.batch_statistics and not is_last:
            move_statistics(loop.model.dense, loop.sample.batches(4), 1.0)
        table = self._measure(loop, loop.model.dense)
        self._plot(runner, table, iteration)
        if fault := self._fault(loop, table):
            self._step_back(runner, f'At iteration {iteration}, {fault}.')
            table = self.best['table']
        elif _agreement(table) > _agreement(self.best['table']):
            self._remember(loop, table, iteration)
        if is_last or loop.stop_training:
            self._conclude(loop, _agreement(table))

    def _measure(self, loop: Any, model: Any) -> Tensor:
        """Counts of the teachers' labels, by row, against the model's."""
        tables = []
        for batch in loop.sample.batches(self.num_batches):
            with torch.no_grad(), evaluating(model):
                logits = model.resize(model(batch.images).logits, batch.valid.shape[1:])
            labels = loop.model.method.labels.cut(batch)
            tables.append(confusions(labels, model.decide(logits), batch.valid, logits.shape[1]))
        table = torch.cat(tables).sum(0)
        broadcast(table)  # GPUs may round differently, but must decide alike
        return table

    def _fault(self, loop: Any, table: Tensor) -> str | None:
        names, best = loop.model.class_info['classes'], self.best['table'].cpu()
        taught, found, before = (
            counts / table.sum().clamp_min(1)
            for counts in (table.sum(1), table.sum(0), best.sum(0))
        )
        if (excess := found - torch.maximum(taught, before)).max() > 0.3:
            return f'the model was collapsing into the class {names[int(excess.argmax())]}'
        floor = VANISHED * taught
        vanished = (taught > WATCHED_SHARE) & (found < floor) & (before >= 3 * floor)
        if vanished.any():
            return f'the model had lost {", ".join(names[i] for i in vanished.nonzero())}'
        if _agreement(table) < (1 - self.tolerance) * _agreement(best):
            return (
                'the model had drifted from its teachers: agreement fell from '
                f'{_agreement(best):.1f} to {_agreement(table):.1f}'
            )
        return None

    def _remember(self, loop: Any, table: Tensor, iteration: int) -> None:
        weights = {
            key: value.to('cpu', copy=True) for key, value in loop.model.state_dict().items()
        }
        self.best = dict(weights=weights, table=table, iteration=iteration)

    def _step_back(self, runner: Runner, reason: str) -> None:
        loop, optimizer = runner.train_loop, runner.optim_wrapper.optimizer
        loop.model.load_state_dict(self.best['weights'])
        for hook in runner.hooks:
            if isinstance(hook, HistoryHook):
                hook.rewind(loop.model.dense)
        optimizer.state.clear()
        for group in runner.optim_wrapper.param_groups:
            group['lr'] /= 10
        self.steps_back += 1
        loop.stop_training = self.steps_back >= self.patience
        sequel = 'stopped' if loop.stop_training else 'cut the learning rate to a tenth'
        loop.note(
            f'{reason} The guard went back to iteration {self.best["iteration"]} and {sequel}.'
        )

    def _conclude(self, loop: Any, agreement: float) -> None:
        figures = f"{agreement:.1f} mIoU, against the source's {self.source_agreement:.1f}"
        if agreement > self.source_agreement:
            loop.note(f"The adapted model agrees with the teachers' labels to {figures}.")
        else:
            loop.model.init_weights()
            loop.note(
                f'The model came no closer to its teachers ({figures}), so the source is kept.'
            )

    def _plot(self, runner: Runner, table: Tensor, iteration: int) -> None:
        taught, found = table.sum(1), table.sum(0)
        watched = taught > WATCHED_SHARE * table.sum()
        values = {
            'agreement with the teachers': _agreement(table),
            'largest class share': float(100 * found.max() / table.sum().clamp_min(1)),
            'weakest class kept': float(100 * (found / taught)[watched].min())
            if watched.any()
            else 0,
        }
        for name, value in values.items():
            runner.train_loop.findings['curves'].setdefault(name, []).append([iteration, value])
            runner.visualizer.add_scalar(f'guard/{name}', value, iteration)


def _agreement(table: Tensor) -> float:
    return mean_iou(table, table.sum(1) > 0)
