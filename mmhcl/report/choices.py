"""Which windows to show, and which images to label."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .changes import Change, changed_share


def choose_examples(changes: Sequence[Change], count: int = 4) -> dict[str, list[Change]]:
    """The windows nearest to the median change, and those of the rest that changed most."""
    changes = _with_content(changes)
    shares = np.array([changed_share(change.areas) for change in changes])
    by_distance = np.argsort(abs(shares - np.median(shares)), kind='stable').tolist()
    if not shares.any():
        return dict(typical=list(changes[:count]), most_changed=[])
    most = np.argsort(-shares, kind='stable')[: min(count, len(changes) // 2)].tolist()
    typical = [index for index in by_distance if index not in most][:count]
    return dict(
        typical=[changes[index] for index in typical],
        most_changed=[changes[index] for index in most if shares[index]],
    )


def suggest_images(changes: Sequence[Change], count: int = 10) -> list[str]:
    """The names of the images whose labels would best compare the two models."""
    areas: dict[str, np.ndarray] = {}
    for change in _with_content(changes):
        areas[change.name] = areas.get(change.name, 0) + change.areas
    names = list(areas)
    return [names[index] for index in representatives(np.stack(list(areas.values())), count)]


def representatives(areas: np.ndarray, count: int) -> list[int]:
    """Images that together keep, lose and gain each class as all the images do.

    Each is chosen to bring the mean of those chosen nearest to the mean of all (herding).

    Args:
        areas: N x 3 x K pixels of each class: in both predictions, before, and after.
    """
    both, before, after = np.moveaxis(areas.astype(float), 1, 0)
    parts = np.stack([both, before - both, after - both], 1)
    union = parts.sum(1).mean(0)
    # Classes count alike, as in mIoU, but a few stray pixels must not steer the choice.
    features = (parts / (union + 0.002 * union.sum() + 1e-9)).reshape(len(areas), -1)
    features -= features.mean(0)
    chosen: list[int] = []
    for _ in range(min(count, len(areas))):
        errors = np.square(features + features[chosen].sum(0)).sum(1)
        errors[chosen] = np.inf
        chosen.append(int(errors.argmin()))
    return chosen


def _with_content(changes: Sequence[Change]) -> Sequence[Change]:
    return [change for change in changes if not change.is_blank] or changes
