"""Teaching a model's first layers to do what a teacher's tone curve does.

A stock checkpoint has no place for the curve. The first layers see so little of an image that a
few images show them all they need, and the later layers keep what they knew of the source.
"""

import copy
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.dist import broadcast
from torch import Tensor, nn

from mmhcl import compat
from mmhcl.io.progress import track
from mmhcl.io.wording import tell
from mmhcl.norms import moments, watching_norms
from mmhcl.ranks import agreed
from mmhcl.seg.models.dense import DenseModel
from mmhcl.teaching.candidates.teacher import Curve, Look
from mmhcl.views import TargetSample, Window

from .front import Front
from .state import RunState

BATCH = 4
AHEAD = 8  # the teacher sees this many steps' patches at once, which is faster


@dataclass
class Imitation:
    """The settings are those of ``ImitationHook``, which documents them."""

    steps: int
    patch_size: int
    rate: float
    front: Front | None = None  # the part that was fitted, and is frozen

    def fit(self, run: RunState) -> None:
        supervision = run.labels_for('ImitationHook')
        model, steps = run.model.dense, min(self.steps, 4 * run.max_iters)
        sites = [(supervision.look, run.sample)]
        if len(supervision.groups) > 1:
            sites = [(one.look, run.sample.among(one.windows)) for one in supervision.groups]
        if not any(look for look, _ in sites):
            return
        if len(sites) == 1 and (look := sites[0][0]) and isinstance(look.curve, nn.Identity):
            model.load_state_dict(look.buffers, strict=False)  # all that it needs of the teacher
        else:
            steps = math.ceil(steps / len(sites))  # each takes patches of them all
            self.front = agreed(fit_front(model, sites, steps, self.patch_size, self.rate))
        for tensor in (*model.parameters(), *model.buffers()):
            broadcast(tensor.data)
        if self.front:
            self.front.freeze(model)


class Lesson(NamedTuple):
    """A teacher, and raw patches of the images that it sees through its curve."""

    teacher: DenseModel
    curve: Curve
    patches: Sequence[Tensor]


def fit_front(
    model: DenseModel,
    sites: Sequence[tuple[Look | None, TargetSample]],
    steps: int,
    side: int,
    rate: float,
) -> Front | None:
    """Put fitted weights into the model if they help, and return the part that they cover."""
    crops = [[batch.images for batch in sample.batches(4, size=1)] for _, sample in sites]
    if (front := Front.find(model, crops[0][0])) is None or not front.parameters(model):
        tell('There is no trainable first stage, so none is fitted.')
        return None
    lessons, side = [], min(side, *model.crop_size)
    for look, sample in sites:
        look, each = look or Look(nn.Identity(), {}), math.ceil(steps * BATCH / len(sample.indices))
        patches = cut_patches(sample.windows(), each, side, sample.seed)
        lessons.append(Lesson(look.model(model), look.curve, patches))
    try:
        for lesson in lessons:
            front(lesson.teacher, lesson.patches[0][None].float())
    except (IndexError, RuntimeError, AssertionError, ValueError):
        tell(f'The first stage is not fitted: it has, or takes, no patch of {side}x{side}.')
        return None

    tell(f"Fitting the first stage to a teacher's, in {steps} short steps.")
    pupil = copy.deepcopy(model)
    imitate(pupil, front, lessons, steps, rate)
    tests = [(*one[:2], crop) for one, own in zip(lessons, crops, strict=True) for crop in own]
    with torch.no_grad():
        before, after = (
            np.mean([float(mismatch(one, front, *test)) for test in tests])
            for one in (model, pupil)
        )
    tell(f'Its mismatch went from {before:.1%} to {after:.1%}.')
    if not after < before:
        return None
    model.load_state_dict(pupil.state_dict())
    return front


def mismatch(
    model: DenseModel, front: Front, teacher: DenseModel, curve: Curve, images: Tensor
) -> Tensor:
    """The share of the variance of the teacher's features that the model's miss."""
    with torch.no_grad():
        target = front(teacher, curve(images))
    return _missed(front(model, images), target)


def _missed(features: Tensor, target: Tensor) -> Tensor:
    return F.mse_loss(features, target) / target.var().clamp_min(1e-12)


def _examples(
    front: Front, teacher: DenseModel, curve: Curve, patches: Sequence[Tensor]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Endless batches of patches, each with the teacher's features of them."""
    steps = max(teacher.limits.count(AHEAD * BATCH, patches[0].shape[1:]) // BATCH, 1)
    with torch.no_grad():
        if len(front(teacher, patches[0][None].float())) != 1:  # the batch isn't their first axis
            steps = 1
    endless = itertools.cycle(patches)
    while True:
        images = torch.stack(list(itertools.islice(endless, steps * BATCH))).float()
        with torch.no_grad():
            targets = front(teacher, curve(images))
        yield from zip(images.chunk(steps), targets.chunk(steps), strict=True)


def cut_patches(windows: Iterable[Window], each: int, side: int, seed: int) -> list[Tensor]:
    """Up to ``each`` wholly valid (C, side, side) patches of each window, shuffled."""
    rng, patches = np.random.default_rng(seed), []
    for window in windows:
        room, valid = np.array(window.valid.shape) - side + 1, window.valid.cpu()
        for top, left in rng.integers(0, room, (each, 2)) if room.min() > 0 else ():
            area = ..., slice(top, top + side), slice(left, left + side)
            if valid[area].all():
                patches.append(window.image[area].clone())
    return [patches[index] for index in rng.permutation(len(patches))]


def imitate(
    model: DenseModel, front: Front, lessons: Sequence[Lesson], steps: int, rate: float
) -> None:
    """Make the model's front give, on raw patches, each teacher's features of restored ones."""
    if len(lessons) == 1:  # between several, the source is the fairest start
        teacher, curve, patches = lessons[0]
        model.load_state_dict(teacher.state_dict())
        count = model.limits.count(128, patches[0].shape[1:])
        _undo_gain(model, front, curve, torch.stack(list(patches[:count])).float())
    parameters = front.parameters(model)
    peaks = [rate * float(p.detach().square().mean().sqrt()) for p in parameters]
    groups = [dict(params=[p], lr=peak) for p, peak in zip(parameters, peaks, strict=True)]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 10, 1) * (1 - step / steps)
    )
    compat.fuse_adam(optimizer)
    examples = zip(*(_examples(front, *lesson) for lesson in lessons), strict=True)
    for each in track(itertools.islice(examples, steps), 'Fitting the first stage', steps):
        optimizer.zero_grad()
        for images, target in each:
            _missed(front(model, images), target).backward()
        optimizer.step()
        schedule.step()


@torch.no_grad()
def _undo_gain(model: DenseModel, front: Front, curve: Curve, images: Tensor) -> None:
    """The first BatchNorm layer can do the curve's linear part outright."""
    valid = torch.ones_like(images[:, 0], dtype=torch.bool)
    layers = set(map(model.get_submodule, front.layers))

    def first_inputs(images: Tensor) -> list[tuple]:
        seen: list[tuple] = []

        def measure(layer: Any, inputs: Tensor) -> None:
            if not seen and layer in layers:
                seen.append((layer, *moments(inputs, valid)[1:]))

        with watching_norms(model, measure):
            front(model, images)
        return seen

    pairs = zip(first_inputs(images), first_inputs(curve(images)), strict=True)
    for (layer, mean, variance), (_, restored_mean, restored_variance) in pairs:
        ratio = (variance + layer.eps) / (restored_variance + layer.eps)
        layer.running_mean.copy_(mean + (layer.running_mean - restored_mean) * ratio.sqrt())
        layer.running_var.mul_(ratio)
