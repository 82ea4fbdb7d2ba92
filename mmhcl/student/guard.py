"""Judging a model in training by its teachers' labels, which it can't move."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import torch
from mmengine.dist import broadcast
from torch import Tensor

from mmhcl.norms import evaluating
from mmhcl.ranks import agreed
from mmhcl.seg.models.dense import DenseModel
from mmhcl.student.changes import COMPARED_WINDOWS, comparable_shares
from mmhcl.student.state import RunState
from mmhcl.teaching import Supervision
from mmhcl.teaching.decision import doubts
from mmhcl.teaching.evidence.agreement import cross_table, overlap
from mmhcl.teaching.supervision import HELD
from mmhcl.views import Batch

COLLAPSED = 0.3  # a class has taken over with this much more of the pixels than it should have
UNLEARNT = 'the model for all came no closer to its teacher'


@dataclass
class Guard:
    """The settings are those of ``GuardHook``, which documents them."""

    run: RunState
    plot: Callable[[str, float, int], None]  # a name, a value and the iteration
    interval: int
    tolerance: float
    patience: int
    num_batches: int
    best: dict = field(default_factory=dict)  # the weights to go back to, their table and iteration
    source_agreement: float = 0.0
    steps_back: int = 0

    def begin(self) -> None:
        self.source_agreement = overlap(self._compare(self.run.model.load_source(), self._taught))
        self._keep_as_best(self._measure(0), 0)

    def is_due(self) -> bool:
        return self.run.stepped and self.run.steps % self.interval == 0

    def check(self, iteration: int) -> bool:
        """Whether the model is sound. If not, it is put back to its best state."""
        table, best = self._measure(iteration), self.best['table'].cpu()
        if fault := find_fault(table, best, self.run.model.class_info['classes'], self.tolerance):
            self._step_back(fault, iteration)
        elif overlap(table) > overlap(best):
            self._keep_as_best(table, iteration)
        return not fault

    def has_learnt(self, iteration: int) -> bool:
        """Whether the model is closer to the teachers than the source is."""
        table = self._measure(iteration)
        if self._taught:
            table = self._compare(self.run.model.dense, self._taught)
        return overlap(table) > self.source_agreement

    def judge(self, iteration: int) -> None:
        """The last word: put the source back, unless the model is to be preferred."""
        run = self.run
        run.findings.checked = True
        if not self.has_learnt(iteration):
            run.keep_source('The model came no closer to its teachers, so the source is kept.')
        elif run.heeds_doubts and (lost := agreed(self._lost_classes())):
            run.findings.doubts.append(doubts.vanished(lost))
            run.keep_source(f'The model lost a class, so the source is kept. {doubts.OVERRULE}')
        else:
            run.findings.note("The model follows the teachers' labels better than the source does.")
            self._judge_groups()

    @property
    def _taught(self) -> list[int]:
        """The windows of the groups on which the user's checkpoint isn't right by definition."""
        groups = () if self.run.findings.from_origin else self.run.labels_for('GuardHook').groups
        return [index for one in groups if one.number != HELD for index in one.windows]

    def _judge_groups(self) -> None:
        """The mean can hide a group that has learnt nothing, or that has been forgotten."""
        run, groups = self.run, self.run.labels_for('GuardHook').groups
        for group in groups:
            table = self._compare(run.model.dense, group.windows)
            if group.number == HELD:
                changed = 1 - float(table.trace() / table.sum().clamp_min(1))
                run.findings.note(f'Where it was held, {changed:.0%} of the pixels changed class.')
            elif overlap(table) <= overlap(self._compare(run.model.load_source(), group.windows)):
                run.findings.groups[group.number - 1]['alone'] = UNLEARNT

    def _lost_classes(self) -> list[str]:
        shares = comparable_shares(self.run.changes(COMPARED_WINDOWS), self.run.model.added)
        return doubts.lost_classes(self.run.model.class_info['classes'], *shares)

    def _compare(self, model: DenseModel, windows: Sequence[int] = ()) -> Tensor:
        """On these windows, or else on all."""
        batches = self.run.sample.among(windows).batches(self.num_batches)
        return compare(model, self.run.labels_for('GuardHook'), batches)

    def _measure(self, iteration: int) -> Tensor:
        table = self._compare(self.run.model.dense)
        for name, value in readings(table).items():
            self.run.findings.plot(name, value, iteration)
            self.plot(f'guard/{name}', value, iteration)
        return table

    def _keep_as_best(self, table: Tensor, iteration: int) -> None:
        weights = {k: v.to('cpu', copy=True) for k, v in self.run.model.state_dict().items()}
        self.best = dict(weights=weights, table=table, iteration=iteration)

    def _step_back(self, fault: str, iteration: int) -> None:
        run = self.run
        run.model.rewind(self.best['weights'])
        run.optimizer.optimizer.state.clear()
        for group in run.optimizer.param_groups:
            group['lr'] /= 3
        self.steps_back += 1
        run.stopped = self.steps_back >= self.patience or iteration == run.max_iters
        run.findings.note(
            f'At iteration {iteration}, {fault}. The guard went back to iteration '
            f'{self.best["iteration"]} and '
            f'{"stopped" if run.stopped else "cut the learning rate to a third"}.'
        )


@torch.no_grad()
def compare(model: DenseModel, supervision: Supervision, batches: Iterable[Batch]) -> Tensor:
    """Counts of the teachers' labels, by row, against the model's."""
    tables = []
    for batch in batches:
        with evaluating(model):
            logits = model.resize(model(batch.images).logits, batch.valid.shape[1:])
        labels = supervision.cut(batch)
        tables.append(cross_table(labels, model.decide(logits), batch.valid, logits.shape[1]))
    table = torch.stack(tables).sum(0)
    broadcast(table)  # GPUs may round differently, but must decide alike
    return table


def find_fault(table: Tensor, best: Tensor, names: Sequence[str], tolerance: float) -> str | None:
    """A collapse, a vanished class or a drift since the ``best`` table, in words."""
    total = table.sum().clamp_min(1)
    taught, found, before = table.sum(1) / total, table.sum(0) / total, best.sum(0) / total
    if (excess := found - torch.maximum(taught, before)).max() > COLLAPSED:
        return f'the model was collapsing into the class {names[int(excess.argmax())]}'
    floor = doubts.VANISHED * taught
    vanished = (100 * taught > doubts.WATCHED_SHARE) & (found < floor) & (before >= 3 * floor)
    if vanished.any():
        return f'the model had lost {", ".join(names[i] for i in vanished.nonzero())}'
    if overlap(table) < (1 - tolerance) * overlap(best):
        return (
            'the model had drifted from its teachers: agreement fell from '
            f'{overlap(best):.1f} to {overlap(table):.1f}'
        )
    return None


def readings(table: Tensor) -> dict[str, float]:
    """The figures that the guard's curves show, in percent."""
    taught, found = table.sum(1), table.sum(0)
    kept = (found / taught)[100 * taught > doubts.WATCHED_SHARE * table.sum()]
    return {
        'agreement with the teachers': overlap(table),
        'largest class share': float(100 * found.max() / table.sum().clamp_min(1)),
        'weakest class kept': float(100 * kept.min()) if len(kept) else 0,
    }
