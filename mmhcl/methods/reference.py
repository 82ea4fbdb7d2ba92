"""HCL as its authors' code has it. Their published figures come from that, not the equations."""

from collections.abc import Mapping
from typing import Any

import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmhcl.errors import InputError
from mmhcl.history import HistoricalModel
from mmhcl.losses.utils import divergence, masked_mean
from mmhcl.prediction import Prediction
from mmhcl.registry import METHODS
from mmhcl.seg.models.dense import DenseModel
from mmhcl.views import Batch

from .base import Method
from .places import PlaceSample
from .targets import TEACHER_LABELS

CONTRAST = dict(type='ClassContrastLoss')


@METHODS.register_module()
class ReferenceHCL(Method):
    """Learn fixed labels where an EMA and a snapshot agree, and contrast classes with the EMA.

    It needs a ``TeacherHook``, and historical models named ``ema`` and ``snapshot``.

    Args:
        contrast: Config of the :class:`ClassContrastLoss`, or None.
        channels: The width of the projector that the contrasted features pass through. It is
            trained, and is no part of the result.
        in_channels: The width of those features; by default that of the classifier's input.
        labels: As for :class:`Method`.
    """

    def __init__(
        self,
        contrast: dict | None = CONTRAST,
        channels: int = 256,
        in_channels: int | None = None,
        labels: dict | None = TEACHER_LABELS,
        **kwargs: Any,
    ) -> None:
        super().__init__(labels=labels, **kwargs)
        self.contrast = None if contrast is None else MODELS.build({**CONTRAST, **contrast})
        self.channels, self.in_channels = channels, in_channels

    def freeze(self, model: DenseModel) -> None:
        # This is the method's first sight of the model, and comes before the optimiser is built.
        width: Any = self.in_channels or model.classifier.in_channels
        self.in_channels = width if isinstance(width, int) else width[-1]
        self.projector = nn.Sequential(
            nn.Linear(self.in_channels, self.channels),
            nn.ReLU(),
            nn.Linear(self.channels, self.channels),
        )

    def forward(
        self, model: DenseModel, history: Mapping[str, HistoricalModel], batch: Batch
    ) -> dict[str, Tensor]:
        if not {'ema', 'snapshot'} <= history.keys():
            raise InputError('ReferenceHCL needs a RestartedEMAHook and a SnapshotHook.')
        batch = self.label_source.prepare(batch)
        ema, snapshot = history['ema'](batch.images), history['snapshot'](batch.images)
        current = model(self.augment(batch) if self.augment else batch.images)

        logits, labels = self.label_source(model, current.logits, batch)
        valid = batch.valid_at(labels.shape[1:])
        weights = (-divergence(snapshot.logits, ema.logits)).exp()
        weights = model.resize(weights[:, None], labels.shape[1:])[:, 0]
        losses = F.cross_entropy(logits, labels, reduction='none')
        terms = dict(
            loss_labels=masked_mean(weights * losses, valid),
            consistency=masked_mean(weights, valid),
        )
        if self.contrast:
            terms['loss_contrast'] = self._contrast(current, ema, labels, batch)
        if self.hisnce or self.hisst or self.dice_loss:
            contrasted = self.count_contrasted(batch) if self.hisnce else 0
            terms = self.optional_terms(model, current, [ema, snapshot], batch, contrasted) | terms
        return terms

    def _contrast(
        self, current: Prediction, past: Prediction, labels: Tensor, batch: Batch
    ) -> Tensor:
        assert self.contrast is not None
        if (width := current.features.shape[1]) != self.in_channels:
            raise InputError(f'The model has {width} features. Set model.method.in_channels.')
        pick = PlaceSample(batch, current.features.shape[2:], self.contrast.num_places)
        classes = pick(F.interpolate(labels[:, None].float(), pick.size, mode='nearest-exact'))
        queries, keys = (self.projector(pick(one.features)) for one in (current, past))
        reliability = self.contrast.reliability(pick(past.logits)) * pick.usable
        return self.contrast(queries, keys, classes[:, 0], reliability)
