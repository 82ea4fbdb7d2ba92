"""Judging a model in training by its teachers' labels, which it can't move."""

from collections.abc import Iterable, Sequence

import torch
from mmengine.dist import broadcast
from torch import Tensor

from mmhcl.norms import evaluating
from mmhcl.seg.models.dense import DenseModel
from mmhcl.views import Batch

from .agreement import cross_table, overlap
from .supervision import Supervision

COLLAPSED = 0.3  # a class has taken over with this much more of the pixels than it should have
VANISHED = 0.1  # a class has vanished below this part of its share in the teachers' labels
WATCHED_SHARE = 0.005  # rarer classes come and go by chance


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
    floor = VANISHED * taught
    vanished = (taught > WATCHED_SHARE) & (found < floor) & (before >= 3 * floor)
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
    kept = (found / taught)[taught > WATCHED_SHARE * table.sum()]
    return {
        'agreement with the teachers': overlap(table),
        'largest class share': float(100 * found.max() / table.sum().clamp_min(1)),
        'weakest class kept': float(100 * kept.min()) if len(kept) else 0,
    }
