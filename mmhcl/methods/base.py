"""What all methods share: the two forward passes, and HCL's losses as optional terms."""

from collections.abc import Mapping, Sequence, Sized

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmhcl.errors import InputError
from mmhcl.history import HistoricalModel
from mmhcl.losses.utils import masked_mean
from mmhcl.prediction import Prediction, places
from mmhcl.registry import METHODS
from mmhcl.seg.models.dense import DenseModel
from mmhcl.views import Batch

from .places import instance_terms
from .targets import Targets


@METHODS.register_module()
class Method(nn.Module):
    """Turns a batch into losses. A subclass adds its own in :meth:`objective`.

    Args:
        hisnce: Config of a HisNCE loss against every historical model, or None.
        hisst: Config of a HisST loss on the labels, or None.
        augment: Config of a view that changes the look of the current model's images only.
        batch_statistics: Whether BatchNorm normalises by each batch, not by running statistics.
        dropout: Whether the current model runs with dropout.
        labels: Config of where labels come from: :class:`OwnLabels`, the default, or
            :class:`TeacherLabels`. Without ``hisst``, teachers' labels are learnt by
            cross-entropy at h's largest value.
        hisst_reference: Config of what HisST's h compares the model with:
            :class:`HistoryReference`, the default, or :class:`LabelReference`.
        dice: Config of a :class:`ClassDiceLoss` on the labels, or None. h is low on thin
            classes, which the model tends to miss, so HisST alone lets them fade.
    """

    def __init__(
        self,
        hisnce: dict | None = None,
        hisst: dict | None = None,
        augment: dict | None = None,
        batch_statistics: bool = True,
        dropout: bool = True,
        labels: dict | None = None,
        hisst_reference: dict | None = None,
        dice: dict | None = None,
    ) -> None:
        super().__init__()
        self.hisnce = None if hisnce is None else MODELS.build({'type': 'HisNCELoss', **hisnce})
        self.hisst = None if hisst is None else MODELS.build({'type': 'HisSTLoss', **hisst})
        self.augment = None if augment is None else MODELS.build(augment)
        self.batch_statistics = batch_statistics
        self.dropout = dropout
        self.label_source = MODELS.build(labels or dict(type='OwnLabels'))
        self.hisst_reference = MODELS.build(hisst_reference or dict(type='HistoryReference'))
        self.dice_loss = None if dice is None else MODELS.build({'type': 'ClassDiceLoss', **dice})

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
        batch = self.label_source.prepare(batch)
        contrasted = self.count_contrasted(batch) if self.hisnce else 0
        compares = self.hisst is not None and self.hisst_reference.reads_history
        has_objective = type(self).objective is not Method.objective
        # History goes first, so that its activations are gone before the graph is built.
        seen = batch.images if compares or has_objective else batch.images[:contrasted]
        past = [historical(seen) for historical in history.values() if len(seen)]
        if self.hisnce or compares:
            require_history(history, 'HisNCE and HisST')
        current = model(self.augment(batch) if self.augment else batch.images)

        terms = self.objective(model, current, past, batch)
        return terms | self.optional_terms(model, current, past, batch, contrasted)

    def optional_terms(
        self,
        model: DenseModel,
        current: Prediction,
        past: Sequence[Prediction],
        batch: Batch,
        contrasted: int,
    ) -> dict[str, Tensor]:
        """HisNCE on the first ``contrasted`` crops, and the losses on the labels."""
        terms = {}
        if contrasted:
            now, *then = (one.first(contrasted) for one in (current, *past))
            crops = batch.first(contrasted)
            terms.update(average([self.instance_terms(now, old, crops) for old in then]))
        if self.hisst or self.dice_loss or self.label_source.are_given:
            targets = self.label_source(model, current.logits, batch)
            terms.update(self._label_terms(model, targets, past, batch))
        return terms

    def count_contrasted(self, batch: Batch) -> int:
        """How many of the batch's crops HisNCE runs on."""
        return len(batch.images)

    def _label_terms(
        self, model: DenseModel, targets: Targets, past: Sequence[Prediction], batch: Batch
    ) -> dict[str, Tensor]:
        (logits, labels), terms = targets, {}
        valid = batch.valid_at(logits.shape[2:])
        if self.hisst:
            others = self.hisst_reference(model, targets, past)
            flat = labels.flatten()
            terms = average([self.category_terms(logits, old, batch, flat) for old in others])
        elif self.label_source.are_given:
            losses = F.cross_entropy(logits, labels, reduction='none')
            terms['loss_labels'] = 0.5 * masked_mean(losses, valid)
        if self.dice_loss:
            terms['loss_dice'] = self.dice_loss(logits, labels, valid)
        return terms

    def instance_terms(
        self, current: Prediction, past: Prediction, batch: Batch
    ) -> dict[str, Tensor]:
        """HisNCE between the same sampled places of both predictions."""
        assert self.hisnce is not None
        return instance_terms(self.hisnce, current, past, batch)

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


def require_history(past: Sized, user: str) -> None:
    if not past:
        raise InputError(
            f'{user} cannot run without a historical model. Add a SourceModelHook, '
            'SnapshotHook or HistoryEMAHook to custom_hooks.'
        )
