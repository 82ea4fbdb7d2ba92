"""What ties a model to a frozen one on a batch of crops."""

from typing import Any

from mmengine.registry import MODELS
from torch import Tensor

from mmhcl.history import HistoricalModel
from mmhcl.methods.places import instance_terms
from mmhcl.prediction import places
from mmhcl.seg.models.dense import DenseModel
from mmhcl.views import Batch

DISTILLATION = dict(loss_weight=1.0)


@MODELS.register_module()
class Rehearsal:
    """The sum of up to three losses against a historical model.

    Args:
        distillation: Config of a :class:`DistillationLoss`, or None.
        hisst: Config of a HisST loss on the historical model's labels, or None.
        hisnce: Config of a HisNCE loss against its features, or None.
    """

    def __init__(
        self,
        distillation: dict | None = DISTILLATION,
        hisst: dict | None = None,
        hisnce: dict | None = None,
    ) -> None:
        if distillation is None and hisst is None and hisnce is None:
            raise ValueError('Rehearsal needs distillation, hisst or hisnce')
        self.distillation = _build('DistillationLoss', distillation)
        self.hisst, self.hisnce = _build('HisSTLoss', hisst), _build('HisNCELoss', hisnce)

    def __call__(
        self, model: DenseModel, historical: HistoricalModel, batch: Batch, known: int | None = None
    ) -> Tensor:
        """With ``known``, only the first so many classes are compared."""
        past, current = historical(batch.images), model(batch.images)
        if known:
            past, current = (one._replace(logits=one.logits[:, :known]) for one in (past, current))
        loss, valid = current.logits.new_zeros(()), batch.valid_at(current.logits.shape[2:])
        if self.distillation:
            loss = loss + self.distillation(current.logits, past.logits, valid)
        if self.hisst:
            now, then = places(current.logits), places(past.logits)
            loss = loss + self.hisst(now, then, model.decide(then), valid.flatten())
        if self.hisnce:
            loss = loss + instance_terms(self.hisnce, current, past, batch)['loss_hisnce']
        return loss


def _build(kind: str, config: dict | None) -> Any:
    return None if config is None else MODELS.build({'type': kind, **config})
