"""The frozen source model, helped to see the target."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, cast

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmhcl.history import HistoricalModel
from mmhcl.norms import batch_norms, estimate_statistics
from mmhcl.seg.models.dense import DenseModel
from mmhcl.views import Batch, Mirror

from .site_look import SiteLook, cut_patches
from .tone import ToneCurve, fit_tone, input_mismatch, norm_mismatch

Curve = Callable[[Tensor], Tensor]
LOOKS = {None: 'images as they are', 'norms': 'the look restored', 'inputs': 'brightness corrected'}
MISMATCHES = dict(norms=norm_mismatch, inputs=input_mismatch)


class Look(NamedTuple):
    """All that sets a teacher apart from the source, without a copy of its weights."""

    curve: Curve
    buffers: dict[str, Tensor]

    def model(self, source: DenseModel) -> DenseModel:
        """A frozen copy of the source, with these norm statistics."""
        model = frozen_copy(source)
        model.load_state_dict(self.buffers, strict=False)
        return model

    def state_dict(self) -> dict | None:
        """None for a user's own kind of curve, which may be any function."""
        if type(self.curve) not in (ToneCurve, nn.Identity):
            return None
        return dict(curve=dict(cast(nn.Module, self.curve).state_dict()), buffers=self.buffers)

    @classmethod
    def from_state_dict(cls, state: Mapping, device: torch.device) -> Look:
        if not (numbers := state['curve']):
            return cls(nn.Identity(), state['buffers'])
        curve = ToneCurve(numbers['per_band'].shape[1], 0, 1, mixes='mixing' in numbers)
        curve.load_state_dict(numbers)
        return cls(curve.requires_grad_(False).to(device), state['buffers'])


@MODELS.register_module()
class SourceTeacher:
    """The source's weights, behind a tone curve and with moved norm statistics.

    A subclass corrects the images in its own way through :meth:`fit_curve`.

    Args:
        restore: What the tone curve makes the images match: the statistics stored in the
            ``'norms'``, the mean of the preprocessor's ``'inputs'``, or None.
        norm_amount: How far BatchNorm's statistics then move to the target's, from 0 to 1.
        steps: The length of the curve's fit.
        norm_depth: The part of the BatchNorm layers, from the first, whose statistics move. Those
            of later layers carry the mix of classes more than the look.
        mixes: Whether the curve also mixes the bands.
        fallback: Whether it is tried only on a model without BatchNorm.
    """

    def __init__(
        self,
        restore: str | None = None,
        norm_amount: float = 0.0,
        steps: int = 36,
        norm_depth: float = 1.0,
        mixes: bool = False,
        fallback: bool = False,
    ) -> None:
        if restore is not None and restore not in MISMATCHES:
            raise ValueError(f'restore must be None or in {list(MISMATCHES)}, not {restore!r}')
        self.restore, self.norm_amount, self.steps = restore, norm_amount, steps
        self.norm_depth, self.mixes, self.fallback = norm_depth, mixes, fallback
        self.curve: Curve = nn.Identity()

    def __str__(self) -> str:
        if self.restore and not self.norm_amount:
            return LOOKS[self.restore]
        if self.norm_depth < 1 and self.norm_amount == 1:
            return f"{LOOKS[self.restore]} and its first layers' norm statistics moved"
        return f'{LOOKS[self.restore]} and norm statistics moved {self.norm_amount:.0%}'

    @property
    def moves_statistics(self) -> bool:
        """Whether it does in every layer. Its student then trains on the target's too."""
        return bool(self.norm_amount) and self.norm_depth >= 1

    def suits(self, source: DenseModel) -> bool:
        """Whether the model has what this teacher works with."""
        if batch_norms(source):
            return not self.fallback
        return self.restore != 'norms' and not self.norm_amount

    def fit(self, source: DenseModel, batches: Sequence[Batch], curves: dict) -> SourceTeacher:
        """Fit to crops of the target. ``curves`` lets teachers share their fitted curves."""
        key = (self.restore, self.steps, self.mixes) if type(self) is SourceTeacher else self
        if key not in curves:
            curves[key] = self.fit_curve(source, batches)
        self.curve = curves[key]
        self.fit_statistics(source, batches)
        return self

    def fit_curve(self, source: DenseModel, batches: Sequence[Batch]) -> Curve:
        """A function from (N, C, H, W) target images to those that the source is shown."""
        if self.restore is None:
            return nn.Identity()
        mismatch = MISMATCHES[self.restore]
        return fit_tone(frozen_copy(source), batches, mismatch, self.steps, mixes=self.mixes)

    def fit_statistics(self, source: DenseModel, batches: Iterable[Batch]) -> None:
        """Start again from the source's norm statistics, and move them to those of ``batches``."""
        self.model = frozen_copy(source)
        layers = batch_norms(self.model)
        self.model.frozen_norms.update(layers[max(round(self.norm_depth * len(layers)), 1) :])
        restored = ((self.curve(batch.images), batch.valid) for batch in batches)
        estimate_statistics(self.model, restored, self.norm_amount)

    @property
    def look(self) -> Look | None:
        """None where a student needs nothing of it to start from."""
        if isinstance(self.curve, nn.Identity) and (self.moves_statistics or not self.norm_amount):
            return None
        return Look(self.curve, dict(self.model.named_buffers()))

    @torch.no_grad()
    def __call__(self, images: Tensor, scale: float = 1.0, mirror: Mirror | None = None) -> Tensor:
        """Logits of (N, C, H, W) images of any size, from a rescaled or mirrored view."""
        logits = self.model.infer(self.curve(images), scale, flip=mirror is not None)
        return mirror.swap_scores(logits) if mirror else logits


class SiteTeacher(SourceTeacher):
    """The source, on images in the look that a profile has recorded of its site."""

    def __init__(self, site: SiteLook) -> None:
        super().__init__(fallback=True)
        self.site = site

    def __str__(self) -> str:
        return "the look of the profile's site"

    def fit_curve(self, source: DenseModel, batches: Sequence[Batch]) -> Curve:
        patches = cut_patches((batch.images, batch.valid) for batch in batches)
        return self.site.fit(ToneCurve.over(batches), patches)


def frozen_copy(source: DenseModel) -> DenseModel:
    """A copy whose kernels lie as its inputs do, which spares a conversion in every call."""
    model = HistoricalModel(source).module
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=source.memory_format)  # type: ignore[call-overload]
    return model
