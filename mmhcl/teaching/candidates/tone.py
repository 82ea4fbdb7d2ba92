"""Restoring target images to the source's look, which the model's statistics remember."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmhcl.io.progress import track
from mmhcl.norms import moments, watching_norms
from mmhcl.seg.models.dense import DenseModel
from mmhcl.seg.models.recomputing import building_graph
from mmhcl.views import Batch

FIT_PIXELS = 2 * 512 * 512  # fitting a curve keeps a whole graph in fp32
# A context, within which its value is to be differentiated.
Mismatch = Callable[[DenseModel, Tensor, Tensor], AbstractContextManager[Tensor]]


class ToneCurve(nn.Module):
    """Gamma, gain and offset for each band, and one sharpness. It starts as the identity.

    So few numbers can undo an exposure or a colour cast, but can't paint in missing classes.

    Args:
        bands: How many bands the images have.
        black, white: The ends of their range.
        mixes: Whether the bands are mixed first, which can turn hues and change saturation.
    """

    def __init__(self, bands: int, black: float, white: float, mixes: bool = False) -> None:
        super().__init__()
        self.black, self.span = black, max(white - black, 1e-6)
        self.log_gamma = nn.Parameter(torch.zeros(()))
        self.log_gain = nn.Parameter(torch.zeros(()))
        self.offset = nn.Parameter(torch.zeros(()))
        self.per_band = nn.Parameter(torch.zeros(3, bands, 1, 1))
        self.sharpness = nn.Parameter(torch.zeros(()))
        self.mixing = nn.Parameter(torch.zeros(bands, bands)) if mixes else None

    @classmethod
    def over(cls, batches: Sequence[Batch], mixes: bool = False) -> 'ToneCurve':
        """One for the range of these crops."""
        black, white, images = 0.0, 255.0, batches[0].images
        if batches[0].windows[0].image.dtype != torch.uint8:
            black = min(float(batch.images.min()) for batch in batches)
            white = max(float(batch.images.max()) for batch in batches)
        return cls(images.shape[1], black, white, mixes).to(images.device)

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.black, self.span], dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self.black, self.span = state.tolist()

    def forward(self, images: Tensor) -> Tensor:
        # The factors give each number about the same effect for one step of the optimiser.
        if self.mixing is not None:
            mixing, hues = self.mixing * (3 / len(self.mixing)), images - images.mean(1, True)
            images = images + torch.einsum('ij,njhw->nihw', mixing, hues)
        shared = torch.stack([self.log_gamma, self.log_gain, self.offset]).view(3, 1, 1, 1)
        log_gamma, log_gain, offset = shared + 0.5 * self.per_band
        toe = 1 / 255  # keeps the slope at black finite
        levels = ((images - self.black) / self.span).clamp_min(0) + toe
        levels = levels.pow(log_gamma.exp()) * log_gain.exp() + 0.3 * offset - toe
        return self.black + self.span * (levels + 2 * self.sharpness * (levels - blur(levels)))


def blur(images: Tensor) -> Tensor:
    """The 3x3 mean, which ``avg_pool2d`` is slow at on the CPU."""
    padded = F.pad(images, (1, 1, 1, 1), mode='replicate')
    rows = padded[..., :-2] + padded[..., 1:-1] + padded[..., 2:]
    return (rows[..., :-2, :] + rows[..., 1:-1, :] + rows[..., 2:, :]) / 9


def gaussian_divergence(mean: Tensor, variance: Tensor, mean_0: Any, variance_0: Any) -> Tensor:
    """The mean over channels of KL(N(mean, variance) || N(mean_0, variance_0))."""
    variance, variance_0 = variance + 1e-5, variance_0 + 1e-5
    ratio = variance / variance_0
    return (ratio - 1 - ratio.log() + (mean - mean_0).square() / variance_0).mean() / 2


@contextmanager
def norm_mismatch(model: DenseModel, images: Tensor, valid: Tensor) -> Iterator[Tensor]:
    """How far the activations are from what the BatchNorm layers have stored."""
    terms, total = [], None

    def compare(layer: Any, inputs: Tensor) -> None:
        if layer not in model.pooled_norms:
            _, mean, variance = moments(inputs, valid)
            term = gaussian_divergence(mean, variance, layer.running_mean, layer.running_var)
            if total is None:
                terms.append(term)

    # A block that is computed again for the backward pass must be watched again.
    with building_graph(model, model.recomputes), watching_norms(model, compare):
        model(images)
        total = torch.stack(terms).mean() if terms else 0 * images.sum()
        yield total


@contextmanager
def input_mismatch(model: DenseModel, images: Tensor, valid: Tensor) -> Iterator[Tensor]:
    """How far the images are from the brightness that the data preprocessor expects."""
    yield moments(model.normalise(images), valid)[1].mean().square()


def fit_batch_size(crop_size: Sequence[int], most: int = 4) -> int:
    """How many crops a step of :func:`fit_tone` takes."""
    return min(max(FIT_PIXELS // math.prod(crop_size), 1), most)


def fit_tone(
    model: DenseModel, batches: Sequence[Batch], mismatch: Mismatch, steps: int, mixes: bool = False
) -> ToneCurve:
    """Fit a curve through which ``batches`` look familiar to the frozen ``model``."""
    images, curve = batches[0].images, ToneCurve.over(batches, mixes)
    if mismatch is input_mismatch:  # one number to match, so one to fit
        curve.requires_grad_(False).log_gamma.requires_grad_(True)
    optimizer = torch.optim.Adam(curve.parameters(), betas=(0.7, 0.95))
    size = model.limits.crops or len(images)
    pieces = [
        piece
        for batch in batches
        for piece in zip(batch.images.split(size), batch.valid.split(size), strict=True)
    ]
    for step in track(range(steps), 'Fitting a tone curve'):
        images, valid = pieces[step % len(pieces)]
        optimizer.param_groups[0]['lr'] = 0.1 * (1 - step / steps)
        optimizer.zero_grad()
        with torch.enable_grad(), mismatch(model, curve(images), valid) as distance:
            distance.backward()
        if nn.utils.clip_grad_norm_(curve.parameters(), 10).isfinite():
            optimizer.step()
    return curve.requires_grad_(False)
