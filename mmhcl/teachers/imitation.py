"""Teaching a model's first layers to do what a teacher's tone curve does.

A stock checkpoint has no place for the curve. The first layers see so little of an image that a
few images show them all they need, and the later layers keep what they knew of the source.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmhcl.norms import batch_norms, moments, watching_norms
from mmhcl.views import Window

from .teacher import SourceTeacher

if TYPE_CHECKING:
    from mmhcl.seg.models.dense import DenseModel

DEPTHS = range(4, 15)  # convolutions and linear layers: enough to bend levels, too few for objects
BATCH = 4


class _Reached(Exception):
    """Ends a forward pass early, and carries the features at that point."""


class Front:
    """A model's layers up to the end of its first stage.

    Args:
        last: The name of the module that ends it.
        layers: The names of the modules that feed it.
    """

    def __init__(self, last: str, layers: Sequence[str]) -> None:
        self.last, self.layers = last, list(layers)

    @classmethod
    @torch.no_grad()
    def find(cls, model: DenseModel, images: Tensor) -> Front | None:
        """The outermost part of the backbone that ends at one of ``DEPTHS``, if there is one."""
        names = {module: name for name, module in model.named_modules()}
        running: list[nn.Module] = []
        finished: list[nn.Module] = []
        ends: list[tuple[int, int]] = []  # how deeply a module was nested, and when it finished

        def leave(module: nn.Module, _: Any, output: Any) -> None:
            running.pop()
            finished.append(module)
            depth = sum(isinstance(layer, nn.Conv2d | nn.Linear) for layer in finished)
            if depth in DEPTHS and finished.count(module) == 1 and _features(output) is not None:
                ends.append((len(running), len(finished)))

        with ExitStack() as hooks:
            for module in list(model.segmentor.backbone.modules())[1:]:
                hooks.enter_context(
                    module.register_forward_pre_hook(lambda m, _: running.append(m))
                )
                hooks.enter_context(module.register_forward_hook(leave))
            model(images)
        if not ends:
            return None
        layers = [names[module] for module in finished[: min(ends)[1]]]
        return cls(layers[-1], list(dict.fromkeys(layers)))._without_side_branches(model, images)

    @torch.enable_grad()
    def _without_side_branches(self, model: DenseModel, images: Tensor) -> Front | None:
        """A branch that merely runs earlier can't be fitted, so it must not be frozen."""
        model, feeding = copy.deepcopy(model).requires_grad_(False), set()

        def watch(name: str, _: nn.Module, __: Any, output: Any) -> None:
            if (features := _features(output)) is not None and features.requires_grad:
                features.register_hook(lambda _: feeding.add(name))

        for name in self.layers:
            model.get_submodule(name).register_forward_hook(partial(watch, name))
        end = self(model, images.clone().requires_grad_())
        if not end.requires_grad:
            return None
        end.sum().backward()
        return Front(self.last, [name for name in self.layers if name in feeding])

    def __call__(self, model: DenseModel, images: Tensor) -> Tensor:
        """The features at the front's end. No later layer runs."""

        def stop(_: nn.Module, __: Any, output: Any) -> None:
            raise _Reached(_features(output))

        with model.get_submodule(self.last).register_forward_hook(stop):
            try:
                model(images)
            except _Reached as reached:
                return reached.args[0]
        raise RuntimeError(f'{self.last} did not run')

    def parameters(self, model: DenseModel) -> list[nn.Parameter]:
        """Those that the user's config leaves free to train."""
        layers = map(model.get_submodule, self.layers)
        return [p for layer in layers for p in layer.parameters(recurse=False) if p.requires_grad]

    def freeze(self, model: DenseModel) -> None:
        """Keep the weights and the norm statistics, which were fitted around each other."""
        for parameter in self.parameters(model):
            parameter.requires_grad_(False)
        for layer in set(batch_norms(model)) & set(map(model.get_submodule, self.layers)):
            layer.was_frozen = True

    def mismatch(self, model: DenseModel, teacher: SourceTeacher, images: Tensor) -> Tensor:
        """The share of the variance of the teacher's features that the model's miss."""
        with torch.no_grad():
            target = self(teacher.model, teacher.curve(images))
        return F.mse_loss(self(model, images), target) / target.var().clamp_min(1e-12)


def _features(output: Any) -> Tensor | None:
    first = output[0] if isinstance(output, tuple | list) and output else output
    return first if torch.is_tensor(first) else None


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
    model: DenseModel,
    front: Front,
    teacher: SourceTeacher,
    patches: Sequence[Tensor],
    steps: int,
    rate: float,
) -> None:
    """Make the front of ``model`` give, on raw patches, the teacher's features of restored ones."""
    model.load_state_dict(teacher.model.state_dict())
    _undo_gain(model, front, teacher, torch.stack(list(patches[:128])).float())
    parameters = front.parameters(model)
    peaks = [rate * float(p.detach().square().mean().sqrt()) for p in parameters]
    groups = [dict(params=[p], lr=peak) for p, peak in zip(parameters, peaks, strict=True)]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 10, 1) * (1 - step / steps)
    )
    for step in range(steps):
        batch = [patches[(step * BATCH + i) % len(patches)] for i in range(BATCH)]
        optimizer.zero_grad()
        front.mismatch(model, teacher, torch.stack(batch).float()).backward()
        optimizer.step()
        schedule.step()


@torch.no_grad()
def _undo_gain(model: DenseModel, front: Front, teacher: SourceTeacher, images: Tensor) -> None:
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

    pairs = zip(first_inputs(images), first_inputs(teacher.curve(images)), strict=True)
    for (layer, mean, variance), (_, restored_mean, restored_variance) in pairs:
        ratio = (variance + layer.eps) / (restored_variance + layer.eps)
        layer.running_mean.copy_(mean + (layer.running_mean - restored_mean) * ratio.sqrt())
        layer.running_var.mul_(ratio)
