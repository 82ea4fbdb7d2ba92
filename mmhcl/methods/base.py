"""What all methods share: the two forward passes, and HCL's losses as optional terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmhcl.errors import InputError
from mmhcl.history import HistoricalModel
from mmhcl.losses.utils import masked_mean
from mmhcl.prediction import Prediction, places
from mmhcl.registry import METHODS
from mmhcl.views import Batch

if TYPE_CHECKING:
    from mmhcl.seg.models.dense import DenseModel


@METHODS.register_module()
class Method(nn.Module):
    """Turns a batch into losses. A subclass adds its own in :meth:`objective`.

    Args:
        hisnce: Config of a HisNCE loss against every historical model, or None.
        hisst: Config of a HisST loss against every historical model, or None.
        augment: Config of a view that changes the look of the current model's images only.
        batch_statistics: Whether BatchNorm normalises by each batch, not by running statistics.
        dropout: Whether the current model runs with dropout.
    """

    def __init__(
        self,
        hisnce: dict | None = None,
        hisst: dict | None = None,
        augment: dict | None = None,
        batch_statistics: bool = True,
        dropout: bool = True,
    ) -> None:
        super().__init__()
        self.hisnce = None if hisnce is None else MODELS.build({'type': 'HisNCELoss', **hisnce})
        self.hisst = None if hisst is None else MODELS.build({'type': 'HisSTLoss', **hisst})
        self.augment = None if augment is None else MODELS.build(augment)
        self.batch_statistics = batch_statistics
        self.dropout = dropout

    def freeze(self, model: DenseModel) -> None:
        """Turn off the gradients of whatever the method doesn't train."""

    def objective(
        self, model: DenseModel, current: Prediction, past: Sequence[Prediction], batch: Batch
    ) -> dict[str, Tensor]:
        """The method's own terms. Keys that contain "loss" are optimised, and all are logged."""
        return {}

    def forward(
        self, model: DenseModel, history: Mapping[str, HistoricalModel], batch: Batch
    ) -> dict[str, Tensor]:
        # History goes first, so that its activations are gone before the graph is built.
        past = [historical(batch.images) for historical in history.values()]
        if self.hisnce or self.hisst:
            require_history(past, 'HisNCE and HisST')
        current = model(self.augment(batch) if self.augment else batch.images)
        terms = self.objective(model, current, past, batch)
        if self.hisnce:
            terms.update(average([self.instance_terms(current, old, batch) for old in past]))
        if self.hisst:
            labels = model.decide(places(current.logits.detach()))
            terms.update(
                average(
                    [self.category_terms(current.logits, old.logits, batch, labels) for old in past]
                )
            )
        return terms

    def instance_terms(
        self, current: Prediction, past: Prediction, batch: Batch
    ) -> dict[str, Tensor]:
        """HisNCE between the same sampled places of both predictions."""
        assert self.hisnce is not None
        size = current.features.shape[2:]
        valid = batch.valid_at(size).flatten(1)
        count = min(max(self.hisnce.num_places // len(valid), 1), valid.shape[1])
        # Valid places rank first. Where too few exist, r = 0 removes the rest from the loss.
        chosen = (batch.uniform(valid.shape[1]) + valid).topk(count, dim=1).indices
        rows = torch.arange(len(valid), device=valid.device)[:, None]

        def pick(maps: Tensor) -> Tensor:
            if maps.shape[2:] != size:
                maps = F.adaptive_avg_pool2d(maps, (size[0], size[1]))
            return maps.movedim(1, -1)[rows, chosen // size[1], chosen % size[1]].flatten(0, 1)

        usable = valid[rows, chosen].flatten()
        reliability = self.hisnce.reliability(pick(past.logits)) * usable
        return dict(
            loss_hisnce=self.hisnce(pick(current.features), pick(past.features), reliability),
            reliability=masked_mean(reliability, usable),
        )

    def category_terms(
        self, logits: Tensor, past_logits: Tensor, batch: Batch, labels: Tensor
    ) -> dict[str, Tensor]:
        """HisST over every valid place, with one label for each."""
        assert self.hisst is not None
        valid = batch.valid_at(logits.shape[2:]).flatten()
        logits, past_logits = places(logits), places(past_logits)
        return dict(
            loss_hisst=self.hisst(logits, past_logits, labels, valid),
            consistency=masked_mean(self.hisst.consistency(logits, past_logits), valid),
        )


def average(terms: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    """The mean of each key."""
    return {key: torch.stack([term[key] for term in terms]).mean() for key in terms[0]}


def require_history(past: Sequence[Prediction], user: str) -> None:
    if not past:
        raise InputError(
            f'{user} cannot run without a historical model. Add a SourceModelHook, '
            'SnapshotHook or HistoryEMAHook to custom_hooks.'
        )
