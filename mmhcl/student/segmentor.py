"""The model that the Runner trains."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from mmengine.model import BaseModel
from mmengine.registry import MODELS
from torch import Tensor

from mmhcl.errors import InputError
from mmhcl.history import HistoricalModel
from mmhcl.io.checkpoint import file_sha256, load_strictly
from mmhcl.norms import batch_norms, evaluating, use_batch_statistics
from mmhcl.registry import METHODS
from mmhcl.seg.adapters import idle_heads
from mmhcl.seg.models.dense import LAYOUT_TOLERANCE, DenseModel, deviation, same_draws
from mmhcl.seg.models.freezing import freeze
from mmhcl.seg.models.segmentors import build_segmentor, check_adaptable
from mmhcl.seg.models.unmerged import keep_unmerged
from mmhcl.seg.models.weights import base_weights
from mmhcl.seg.models.widening import AddedClasses
from mmhcl.teaching import Supervision
from mmhcl.teaching.evidence.framing import training_view
from mmhcl.views import RandomCropView, Window

PREFIX = 'dense.segmentor.'
EXPORT_TOLERANCE = 1e-3  # of the logits' size; merging a LoRA rounds by far less


@MODELS.register_module()
class AdaptiveSegmentor(BaseModel):
    """A stock segmentor that trains without labels. Its ``state_dict`` is the stock one.

    Args:
        segmentor: The stock model's config.
        source_checkpoint: The trained weights to start from, loaded strictly.
        method: Config of the method that turns predictions into losses.
        view: Settings of the :class:`RandomCropView` that cuts the batches. The crop defaults
            to the size of the segmentor's data preprocessor.
        data_preprocessor: For a segmentor with none. The Runner passes the config's top-level one.
        frozen: Names of the segmentor's modules and weights that no part of the run may train.
        added_classes: The :class:`AddedClasses` that the segmentor has and the source lacks.
    """

    def __init__(
        self,
        segmentor: dict,
        source_checkpoint: str,
        method: dict,
        view: dict | None = None,
        data_preprocessor: dict | None = None,
        frozen: Sequence[str] = (),
        added_classes: dict | None = None,
    ) -> None:
        super().__init__()
        if segmentor.get('data_preprocessor') is None and data_preprocessor is not None:
            segmentor = {**segmentor, 'data_preprocessor': data_preprocessor}
        stock = build_segmentor(segmentor)
        check_adaptable(stock)
        self.segmentor_cfg = segmentor
        self._base_weights = cache(partial(base_weights, segmentor))  # load_source asks again
        self.dense = DenseModel(stock)
        # Under `norm_eval`, the source's weights were fitted around pretraining's statistics.
        stock.train()
        self.dense.frozen_norms.update(one for one in batch_norms(stock) if not one.training)
        keep_unmerged(stock)
        self.method = METHODS.build(method)
        self.source_checkpoint = source_checkpoint
        self.added = AddedClasses(**added_classes) if added_classes else None
        self.source_sha256 = ''
        self.source_meta: dict = {}
        self.class_info: dict = {}  # classes and palette
        self.history: dict[str, HistoricalModel] = {}  # filled by hooks

        view = dict(view or {})
        view.setdefault('crop_size', getattr(stock.data_preprocessor, 'size', None))
        if view['crop_size'] is None:
            raise InputError('The model names no crop. Set model.view.crop_size=(height, width).')
        self.view: RandomCropView = MODELS.build(view, default_args=dict(type='RandomCropView'))

        self.method.freeze(self.dense)
        if stock.with_auxiliary_head:
            stock.auxiliary_head.requires_grad_(False)
        for head in idle_heads(stock):
            head.requires_grad_(False)
        freeze(stock, frozen)

    def init_weights(self) -> None:
        """Load the source. Nothing is initialised at random or downloaded."""
        self.source_meta = self._load_into(self.dense)
        self.source_sha256 = file_sha256(self.source_checkpoint)

    def _load_into(self, model: DenseModel) -> dict:
        convert = self.added.widen if self.added else None
        return load_strictly(model.segmentor, self.source_checkpoint, self._base_weights, convert)

    def train(self, mode: bool = True) -> AdaptiveSegmentor:
        """Turn on only what the method asks for.

        The segmentor otherwise stays in evaluation mode, where every family computes what it
        will compute once deployed and writes no buffer.
        """
        self.training = mode
        self.method.train(mode)
        self.dense.eval()
        use_batch_statistics(self.dense, mode and self.method.batch_statistics)
        for layer in self.dense.modules():
            if 'Drop' in type(layer).__name__:
                layer.train(mode and self.method.dropout)
        return self

    def forward(
        self, inputs: Any, data_samples: list | None = None, mode: str = 'tensor', **batch: Any
    ) -> Any:
        if mode == 'loss':
            return self.loss(inputs, **batch)
        return self.dense.segmentor(inputs, data_samples, mode)

    def loss(
        self,
        inputs: Sequence[Tensor],
        valid: Sequence[Tensor],
        index: Sequence[int],
        seeds: Sequence[Sequence[int]],
        supervision: Supervision | None = None,
    ) -> dict[str, Tensor]:
        """The method's losses on one random crop of each window."""
        windows = [Window(*fields) for fields in zip(inputs, valid, index, strict=True)]
        view, count = self.view, len(windows)
        if supervision and self.dense.input_multiple:
            view, count = training_view(view, supervision.scale, windows, self.dense.input_multiple)
        batch = view(windows[:count], seeds[:count])
        if supervision:
            batch = supervision.label(batch)
        return self.method(self.dense, self.history, batch)

    def rewind(self, weights: dict[str, Tensor]) -> None:
        """Return to earlier weights, and have history forget the steps that this undoes."""
        self.load_state_dict(weights)
        for historical in self.history.values():
            if historical.follows:
                historical.copy_from(self.dense)

    def load_source(self) -> DenseModel:
        """A copy of the dense model, with the source's weights."""
        source = copy.deepcopy(self.dense)
        self._load_into(source)
        if file_sha256(self.source_checkpoint) != self.source_sha256:
            raise InputError(
                f'The source checkpoint {self.source_checkpoint} changed during the run. '
                'Put it back, and finish the run with --resume.'
            )
        return source

    @torch.no_grad()
    def check_export(self, path: Path, images: Tensor) -> None:
        """Stop unless the stock model, loaded afresh from ``path``, predicts as this one does."""
        with same_draws(images.device):
            stock = build_segmentor(self.segmentor_cfg)
        load_strictly(stock, path)
        stock.to(images.device)  # only its own `to` tells its preprocessor
        fresh = DenseModel(stock).eval()
        fresh.lay_out(self.dense.memory_format)
        with same_draws(images.device):
            deployed = fresh(images).logits
        with same_draws(images.device), evaluating(self.dense):
            error = deviation(deployed, self.dense(images).logits)
        if error > (EXPORT_TOLERANCE if images.is_cpu else LAYOUT_TOLERANCE):
            raise InputError(
                f"No checkpoint was written: loaded afresh, it predicts otherwise than the run's "
                f"model, by {error:.1%} of the logits. A part of the config's model keeps state "
                'outside its state_dict, or changes its weights as it loads or in eval().'
            )

    def val_step(self, data: Any) -> list:
        return self.dense.segmentor.val_step(data)

    def test_step(self, data: Any) -> list:
        return self.dense.segmentor.test_step(data)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.dense.segmentor.state_dict(*args, **kwargs)

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        # mmengine's loader calls this and bypasses load_state_dict.
        for key in [key for key in state_dict if key.startswith(prefix)]:
            state_dict[prefix + PREFIX + key[len(prefix) :]] = state_dict.pop(key)
        super()._load_from_state_dict(state_dict, prefix, *args)
