"""Layers that fold an update into their weights in ``eval()``, as loralib's do.

A run keeps its model in evaluation mode. Merged, the update would take no gradient, and whoever
loaded the run's weights would add it a second time.
"""

import copy
from types import MethodType
from typing import Any

import torch
from torch import nn

_NEVER_MERGING = ('torch.', 'mmcv.', 'mmengine.', 'mmseg.', 'mmdet.')


def keep_unmerged(model: nn.Module) -> None:
    """Have such layers of a model in training mode go on as they are, whatever its later mode.

    Those of frozen stages are in evaluation mode already, and were saved merged.
    """
    for layer in reversed(list(model.modules())):  # inner ones first, or their owners seem to merge
        is_own = not type(layer).train.__module__.startswith(_NEVER_MERGING)
        if is_own and layer.training and _merges(layer):
            layer.train = MethodType(_train_unmerged, layer)  # type: ignore[method-assign]
            layer.register_forward_pre_hook(_take_unmerged_path)


@torch.no_grad()
def _merges(layer: nn.Module) -> bool:
    trial = copy.deepcopy(layer)
    for weight in trial.parameters():
        weight.fill_(1)  # an untrained update is zero, and would not show
    trial.eval()
    return any((weight != 1).any() for weight in trial.parameters())


def _train_unmerged(layer: nn.Module, mode: bool = True) -> nn.Module:
    return type(layer).train(layer) if mode else nn.Module.train(layer, False)


def _take_unmerged_path(layer: nn.Module, _: Any) -> None:
    layer.training = True  # some go by this flag; dropout has its own
