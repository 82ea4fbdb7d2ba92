"""Finding a model's first stage."""

from __future__ import annotations

import copy
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mmhcl.seg.models.dense import DenseModel

DEPTHS = range(4, 15)  # convolutions and linear layers: enough to bend levels, too few for objects


class _Reached(Exception):
    """Ends a forward pass early, and carries the features at that point."""


@dataclass
class Front:
    """A model's layers up to the end of its first stage."""

    last: str  # the name of the module that ends it
    layers: list[str]  # the names of those that feed it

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
        model.frozen_norms.update(map(model.get_submodule, self.layers))


def _features(output: Any) -> Tensor | None:
    first = output[0] if isinstance(output, tuple | list) and output else output
    return first if torch.is_tensor(first) else None
