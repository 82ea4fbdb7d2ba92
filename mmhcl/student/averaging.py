"""Averaging the weights before and after training."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from mmhcl.teaching import Supervision


@dataclass
class WeightAverage:
    """The settings are those of ``WeightAverageHook``, which documents them."""

    keep: float
    few: int
    beginning: list[Tensor] = field(default_factory=list)

    def begin(self, model: nn.Module) -> None:
        self.beginning = [one.detach().to('cpu', copy=True) for one in model.parameters()]

    @torch.no_grad()
    def __call__(self, model: nn.Module, windows: int, supervision: Supervision | None) -> None:
        if supervision and supervision.groups:  # other looks don't rehearse a small group's
            windows = min(len(group.windows) for group in supervision.groups)
        keep = self.keep * min(self.few / windows, 1) ** 2
        keep *= 1 - (supervision.proof if supervision else 0)
        for parameter, first in zip(model.parameters(), self.beginning, strict=True):
            parameter.lerp_(first.to(parameter.device), keep)
