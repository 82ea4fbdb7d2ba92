"""Whether the images show what the source was trained on, by its norm statistics.

Once every layer is normalised to the images, their look is gone. What is left is which channels
respond together, and that depends on what the images show. How much of a misfit is much differs
from model to model, so it is measured against decoys: the same colours, arranged to show nothing.
"""

import copy
from collections.abc import Callable, Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from mmhcl.norms import batch_norms, estimate_statistics
from mmhcl.seg.models.dense import DenseModel
from mmhcl.teaching.candidates.teacher import Curve
from mmhcl.teaching.candidates.tone import blur
from mmhcl.views import Batch

DISC_DENSITY, DISC_RADII = 0.05, (2.5, 40)  # for each pixel, and in pixels


@torch.no_grad()
def strangeness(source: DenseModel, curve: Curve, crops: Sequence[Batch]) -> float | None:
    """The crops' misfit, in percent of that of the better decoy. None without BatchNorm."""
    corrected = [(curve(batch.images), batch.valid) for batch in crops]

    def misfit(change: Callable[[Tensor, np.random.Generator], Tensor]) -> float:
        rng, model = np.random.default_rng(0), copy.deepcopy(source)
        estimate_statistics(model, ((change(images, rng), valid) for images, valid in corrected))
        return _misfit(model, source)

    if not (own := misfit(lambda images, _: images)):
        return None
    return 100 * own / max(min(misfit(scrambled), misfit(discs)), 1e-9)


def _misfit(model: DenseModel, source: DenseModel) -> float:
    """How unevenly the channels' variances have changed, in all but the first third of layers."""
    stored, spreads = dict(source.named_modules()), []
    for name, layer in model.named_modules():
        if layer in batch_norms(layer) and layer not in model.pooled_norms:
            change = ((layer.running_var + 1e-5) / (stored[name].running_var + 1e-5)).log()
            if change.any():  # an auxiliary head doesn't run
                spreads.append(float((change - change.quantile(0.5)).abs().mean()))
    return float(np.mean(spreads[len(spreads) // 3 :] or [0]))


def scrambled(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Clouds with the spectrum of each of the (N, C, H, W) images."""
    noise = rng.standard_normal((len(images), 1, *images.shape[2:]), np.float32)
    phases = torch.fft.rfft2(torch.from_numpy(noise).to(images.device)).sgn()
    phases[..., 0, 0] = 1
    return torch.fft.irfft2(torch.fft.rfft2(images.float()) * phases, images.shape[2:])


def discs(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Heaps of discs in the images' colours, which have edges at all scales, as photographs do."""
    height, width = images.shape[2:]
    count, canvases = round(DISC_DENSITY * height * width) + 1, []
    for _ in images:
        canvas = np.zeros((height, width), np.int32)
        radii = rng.uniform(DISC_RADII[1] ** -2, DISC_RADII[0] ** -2, count) ** -0.5
        places = np.column_stack([rng.integers(0, (width, height), (count, 2)), radii])
        for number, (x, y, radius) in enumerate(places.astype(int).tolist()):
            cv2.circle(canvas, (x, y), radius, (number,), cv2.FILLED)
        canvases.append(rng.integers(images[:, 0].numel(), size=count)[canvas])
    colours = images.movedim(1, -1).flatten(0, 2)
    return blur(colours[torch.from_numpy(np.stack(canvases))].movedim(-1, 1).float())
