"""Labels that disagree grossly with every teacher, and so are likelier faulty than news."""

import itertools
import statistics
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from mmhcl.teaching.evidence.agreement import kappa

from .readings import Readings

MIN_SHARE = 0.005  # a class with less of an image may be missed or imagined by any model
WRONG = 0.2  # of the pixels: a teacher that gets fewer right contradicts the label
UNRELATED = 0.25  # of the other labels' agreement


def find_suspects(
    images: Mapping[str, Readings], members: Tensor, classes: Sequence[str]
) -> dict[str, str]:
    """What seems to be wrong, by the image's name."""
    tables = {
        name: np.stack(
            [one.confusion(scores, members) for scores in (one.source, *one.teachers.unbind(1))]
        )[..., :-1]
        for name, one in images.items()
        if one.is_whole
    }
    agreements = {name: _agreement(each) for name, each in tables.items()}
    known = [value for value in agreements.values() if value is not None]
    # Half of the labels may be faulty, and one alone has nothing to be compared with.
    usual = statistics.median_high(known) if len(known) > 1 else 0
    blank = {name for name, each in tables.items() if _is_left_blank(each)}
    suspects = {}
    for name, each in tables.items():
        agreement, right = agreements[name], each.trace(axis1=1, axis2=2)
        if pair := _swapped(each):
            suspects[name] = f'{classes[pair[0]]!r} and {classes[pair[1]]!r} seem to be swapped'
        elif (right < WRONG * each.sum((1, 2))).all():
            suspects[name] = 'every teacher contradicts nearly all of it'
        elif name in blank and len(blank) >= len(images) / 2:  # now and then, an image is so
            suspects[name] = 'it shows one class only, where every teacher sees more'
        elif agreement is not None and usual > 30 and agreement < UNRELATED * usual:
            suspects[name] = 'it seems to belong to another image'
    return suspects


def _agreement(tables: np.ndarray) -> float | None:
    """The best teacher's kappa, among those who see two classes where the label has two."""
    telling = [one for one in tables if min(_count(one.sum(0)), _count(one.sum(1))) > 1]
    return max((kappa(torch.from_numpy(one)) for one in telling), default=None)


def _count(areas: np.ndarray) -> int:
    return int((areas > MIN_SHARE * areas.sum()).sum())


def _is_left_blank(tables: np.ndarray) -> bool:
    """As an annotation tool exports an image that nobody has worked on."""
    is_one_class = np.count_nonzero(tables[0].sum(1)) == 1
    return is_one_class and all(_count(one.sum(0)) > 1 for one in tables)


def _swapped(tables: np.ndarray) -> tuple[int, int] | None:
    """Two classes whose pixels the teachers would get right twice as often if they swapped."""
    areas = tables[0].sum(1)
    for a, b in itertools.combinations(np.flatnonzero(areas > MIN_SHARE * areas.sum()).tolist(), 2):
        before = (tables[:, a, a] + tables[:, b, b]).max()
        after = (tables[:, a, b] + tables[:, b, a]).max()
        # A teacher that merely misses one class is wrong one way only.
        is_mutual = (tables[:, a, b] > areas[a] / 2) & (tables[:, b, a] > areas[b] / 2)
        if is_mutual.any() and after > 2 * before:
            return a, b
    return None
