"""Pasting classes from one crop into another."""

import operator
from dataclasses import replace

import torch
from mmengine.registry import MODELS
from torch import Tensor

from .batch import Batch


@MODELS.register_module()
class ClassMixView:
    """Paste some classes of each crop over the next (Olsson et al., 2021), rare ones most often.

    Nothing is pasted between groups, since the student must tell them apart by their look.

    Args:
        probability: The part of the crops that get a paste.
        rare_share: A class with at most this share is always pasted. For commoner ones the
            chance falls with the square root of their share.
    """

    def __init__(self, probability: float = 1.0, rare_share: float = 0.03) -> None:
        self.probability = probability
        self.rare_share = rare_share

    def __call__(self, batch: Batch, labels: Tensor, shares: Tensor) -> tuple[Batch, Tensor]:
        draws = batch.uniform(len(shares) + 1)
        chosen = (draws[:, 1:] < (self.rare_share / shares).sqrt()) & (
            draws[:, :1] < self.probability
        )
        if groups := list(batch.groups):
            joins = torch.tensor(list(map(operator.eq, groups, groups[1:] + groups[:1])))
            chosen &= joins.to(chosen.device, non_blocking=True)[:, None]
        pasted = (chosen.gather(1, labels.flatten(1)).view_as(labels) & batch.valid).roll(1, 0)
        images = torch.where(pasted[:, None], batch.images.roll(1, 0), batch.images)
        mixed = replace(batch, images=images, valid=batch.valid | pasted)
        return mixed, torch.where(pasted, labels.roll(1, 0), labels)
