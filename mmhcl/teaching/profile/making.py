"""Measuring a profile on labelled windows of the source's site."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from mmhcl.errors import InputError
from mmhcl.priors import Prior
from mmhcl.teaching.candidates.site_look import SiteLook, cut_patches
from mmhcl.teaching.probes import fit_probe, say
from mmhcl.views import Window

from .profile import Profile, prior_signature

IMAGES, MIN_IMAGES = 32, 4
FOLDS, DECAY, STEPS = 4, 0.01, 30
# Over this range of a class's variance explained, the trust goes from none to full.
EXPLAINED = 0.0, 0.1


@torch.no_grad()
def make_profile(
    examples: Iterable[tuple[Window, Tensor]],
    prior: Prior,
    classes: Sequence[str],
    weights: str,
    accuracy: float | None,
) -> Profile:
    """``examples`` are windows with their (H, W) classes, which are negative where unknown."""
    features, targets, patches, outlines = [], [], [], []
    for window, labels in examples:
        labels = labels.to(window.valid.device).masked_fill(~window.valid, -1)
        if (labels < 0).all():
            continue
        seen = prior(window).float()
        shares = _patch_shares(labels, len(classes), seen.shape[1:])
        known = shares.sum(1) > 0
        features.append(seen.flatten(1).T[known])
        targets.append(shares[known])
        patches.append(cut_patches([(window.image[None].float(), window.valid[None])]))
        outlines.append(_areas_and_borders(labels, len(classes)))
    if len(features) < MIN_IMAGES:
        raise InputError(f'A profile takes {MIN_IMAGES} labelled images, not {len(features)}.')

    inputs, wanted = torch.cat(features), torch.cat(targets)
    folds = torch.cat([one.new_full((len(one),), at % FOLDS) for at, one in enumerate(targets)])
    held_out = torch.empty_like(wanted)
    for held in (folds == fold for fold in range(FOLDS)):
        held_out[held] = F.linear(inputs[held], *_fit(inputs[~held], wanted[~held])).softmax(1)
    (weight, bias), (areas, borders) = _fit(inputs, wanted), torch.stack(outlines).sum(0)
    pixels = torch.cat(patches)
    return Profile(
        classes=list(classes),
        prior=Path(str(prior)).name if Path(str(prior)).is_absolute() else str(prior),
        weights=weights,
        accuracy=accuracy,
        images=len(features),
        look=SiteLook.of(pixels[:: len(patches)]),
        weight=weight,
        bias=bias,
        trust=say(held_out * wanted.sum(1, True), wanted, *EXPLAINED),
        shares=areas / areas.sum(),
        sizes=2 * areas / borders.clamp_min(1),
        mean=inputs.mean(0),
        signature=prior_signature(prior, pixels.shape[1], pixels.device),
    )


def _fit(features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """A probe on standardised features, as one on the features themselves."""
    mean = features.mean(0)
    spread = (features - mean).std().clamp_min(1e-12)
    weight, bias = fit_probe((features - mean) / spread, targets, DECAY, STEPS)
    return weight / spread, bias - weight @ mean / spread


def _patch_shares(labels: Tensor, classes: int, grid: Sequence[int]) -> Tensor:
    """(h·w, C): the part of each patch that each class covers."""
    rows, columns = (
        torch.arange(side, device=labels.device) * count // side
        for side, count in zip(labels.shape, grid, strict=True)
    )
    cells = (rows[:, None] * grid[1] + columns) * (classes + 1) + labels + 1
    counts = cells.flatten().bincount(minlength=math.prod(grid) * (classes + 1))
    return F.normalize(counts.view(-1, classes + 1).float(), 1, dim=1)[:, 1:]


def _areas_and_borders(labels: Tensor, classes: int) -> Tensor:
    pairs = (labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])
    borders = torch.cat([side[pair[0] != pair[1]] for pair in pairs for side in pair])
    counts = [(one + 1).bincount(minlength=classes + 1) for one in (labels.flatten(), borders)]
    return torch.stack(counts)[:, 1:].float()
