"""How predictions differ between the source and the adapted model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from mmhcl.evaluation.scores import class_areas, confusion_matrix
from mmhcl.labels.label_space import NO_CLASS
from mmhcl.norms import evaluating
from mmhcl.seg.models.widening import AddedClasses
from mmhcl.teaching.evidence.screening import is_blank
from mmhcl.views import Window
from mmhcl.views.pictures import Thumbnail

COMPARED_WINDOWS = 48
MAX_PIXELS = 1 << 19  # classes are decided on at most this many, which bounds the logits' memory


@dataclass
class Change:
    """One window, as the source and the adapted model see it."""

    name: str  # of its image
    areas: np.ndarray  # 3 x K pixels of each class: in both predictions, before, and after
    thumbnail: Thumbnail
    before: np.ndarray  # classes, at the thumbnail's size
    after: np.ndarray
    is_blank: bool

    @classmethod
    def of(cls, window: Window, name: str, source: Any, adapted: Any, num_classes: int) -> Change:
        before = predict_classes(source, window)
        after = before if adapted is source else predict_classes(adapted, window)
        areas = class_areas(confusion_matrix(before, after, num_classes))
        areas = areas * (window.valid.numel() / before.size)
        thumbnail = Thumbnail(window)
        masks = thumbnail.fit(before), thumbnail.fit(after)
        return cls(name, areas, thumbnail, *masks, is_blank(window))


def class_shares(changes: Sequence[Change]) -> np.ndarray:
    """Each class's percentage of the pixels, before and after."""
    areas = np.sum([change.areas for change in changes], 0)
    return 100 * areas[1:] / max(areas[1].sum(), 1)


def comparable_shares(changes: Sequence[Change], added: AddedClasses | None) -> np.ndarray:
    """The same, apart from what ``added`` classes took: there the source could not be right."""
    if added is None:
        return class_shares(changes)
    pairs = np.concatenate([[one.before.ravel(), one.after.ravel()] for one in changes], 1)
    pairs = pairs[:, (pairs[1] != NO_CLASS) & (pairs[1] < added.known)]
    areas = np.stack([np.bincount(row, minlength=len(added.classes)) for row in pairs])
    return 100 * areas / max(pairs.shape[1], 1)


def changed_share(areas: np.ndarray) -> float:
    """The percentage of pixels whose class changed."""
    both, before, _ = areas.sum(-1)
    return float(100 * (before - both) / max(before, 1))


def have_same_weights(model: torch.nn.Module, other: torch.nn.Module) -> bool:
    """Whether all parameters and buffers are equal."""
    others = other.state_dict()
    return all(torch.equal(value, others[key]) for key, value in model.state_dict().items())


@torch.no_grad()
def predict_classes(model: Any, window: Window) -> np.ndarray:
    """A dense model's classes for a window, with ``NO_CLASS`` where pixels are masked out."""
    shrink = min(math.sqrt(MAX_PIXELS / window.valid.numel()), 1)
    size = [max(round(side * shrink), 1) for side in window.valid.shape]
    with evaluating(model):
        logits = model.infer(window.image[None].float())
    classes = model.decide(model.resize(logits, size))[0]
    valid = torch.nn.functional.interpolate(window.valid[None, None].float(), size)[0, 0] > 0
    return classes.masked_fill(~valid, NO_CLASS).cpu().numpy().astype(np.int16)
