"""Which windows of a folder are taught alike."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from mmhcl.errors import InputError
from mmhcl.io.progress import track
from mmhcl.ranks import agreed
from mmhcl.teaching.evidence.screening import is_blank
from mmhcl.views import TargetSample

from .clustering import HINTED, SMALLEST, by_hints, by_search, likelihoods
from .description import LookMeter, describe_difference

MODES = ('search', 'subfolders', 'none')


@dataclass(frozen=True)
class Grouping:
    """Two or more groups of a sample's windows, the largest first."""

    sample: TargetSample
    mode: str
    meter: LookMeter
    members: Sequence[Sequence[int]]
    looks: Sequence[np.ndarray]  # of each one's members

    def difference(self, number: int) -> str:
        """How a group differs from the others, in words."""
        others = np.concatenate([*self.looks[:number], *self.looks[number + 1 :]])
        return describe_difference(self.looks[number].mean(0), others.mean(0))

    def assign(self, indices: Sequence[int]) -> list[list[int]]:
        """The members, and after them those of these other windows that are most like them."""
        groups = [list(members) for members in self.members]
        hinted = self._decisive_hints()
        # In the dataset's order, the windows of an image share one decode.
        others, found = sorted(set(indices) - set(self.sample.indices)), {}
        for window in track(self.sample.windows(others), 'Sorting into groups', len(others)):
            if not is_blank(window):
                nearest = int(likelihoods(self.meter(window)[None], self.looks).argmax())
                hint = _hint(self.sample, window.index, self.mode)
                found[window.index] = hinted.get(hint, nearest)
        for index in filter(found.__contains__, indices):
            groups[found[index]].append(index)
        return agreed(groups)

    def _decisive_hints(self) -> dict[Hashable, int]:
        """The group of each hint that is common, and that no other group has."""
        seen = defaultdict(list)
        for number, members in enumerate(self.members):
            for index in members:
                seen[_hint(self.sample, index, self.mode)].append(number)
        return {k: own[0] for k, own in seen.items() if len(own) >= SMALLEST and len(set(own)) == 1}


def find_groups(sample: TargetSample, mode: str) -> Grouping | None:
    """None for a folder that is one site, or that mostly shows nothing."""
    if mode == 'none' or len(sample.indices) < 2 * SMALLEST:
        return None
    usable = [window.index for window in sample.windows() if not is_blank(window)]
    if len(usable) < max(2 * SMALLEST, len(sample.indices) / 2):
        return None
    meter = LookMeter.over(sample.windows(usable))
    looks = np.stack([meter(window) for window in sample.windows(usable)])
    hints = [_hint(sample, index, mode) for index in usable]
    if mode == 'subfolders':
        groups = by_hints(looks, hints, least=0)
    else:
        groups = by_search(looks, by_hints(looks, hints, HINTED))
    if len(groups := agreed(sorted(groups, key=len, reverse=True))) < 2:
        return None
    members = [[usable[at] for at in group] for group in groups]
    return Grouping(sample, mode, meter, members, [looks[group] for group in groups])


def _hint(sample: TargetSample, index: int, mode: str) -> Hashable:
    """Cameras differ in their images' size too."""
    folder = sample.dataset.name(index).rpartition('/')[0]
    return folder if mode == 'subfolders' else (folder, sample.dataset.window_shape(index))


def check_mode(mode: object) -> None:
    if mode not in MODES:
        raise InputError(f'The groups must be one of {", ".join(MODES)}, not {mode!r}.')
