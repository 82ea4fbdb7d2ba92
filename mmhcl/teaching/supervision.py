"""All that training takes from the teachers."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmhcl.views import Batch, Window

from .candidates.teacher import Look

HELD = 0  # the number of those groups, together, that the source teaches as it is
MOST_DRAWS = 4  # of a small group's window, for one of the largest's


class Group(NamedTuple):
    """The windows of one look, in a folder of several."""

    number: int  # as the report has it, or HELD
    windows: Sequence[int]
    look: Look | None  # of its teacher


@dataclass(frozen=True)
class Supervision:
    """Labels of some windows. Compressed, a thousand of them fit in a checkpoint."""

    shares: Tensor  # each class's share of the target, as the teachers see it
    maps: Mapping[int, Tensor]  # by window, as :func:`compress` gives them
    moves_statistics: bool = True  # whether the student takes the target's norm statistics
    scale: float = 1.0  # at which the teachers saw the images
    look: Look | None = None  # for the student to start from
    repeats: Mapping[int, int] = field(default_factory=dict)  # the draws of a window, if not 1
    proof: float = 0.0  # how clearly held-out labels of the user's back these, from 0 to 1
    groups: Sequence[Group] = ()  # none for one site

    @classmethod
    def joining(cls, parts: Mapping[int, Supervision]) -> Supervision:
        """One for several groups, by their numbers. Each is drawn about as often as the others."""
        largest, scales = (
            max(len(x.maps) for x in parts.values()),
            {x.scale for x in parts.values()},
        )
        draws = [min(round(largest / len(one.maps)), MOST_DRAWS) for one in parts.values()]
        pairs = list(zip(draws, parts.values(), strict=True))
        masses = torch.stack([count * len(one.maps) * one.shares for count, one in pairs]).sum(0)
        return cls(
            masses / masses.sum().clamp_min(1e-6),
            {index: data for one in parts.values() for index, data in one.maps.items()},
            all(one.moves_statistics for one in parts.values()),
            scales.pop() if len(scales) == 1 else 1.0,
            look=pairs[0][1].look if len(parts) == 1 else None,
            repeats={index: count for count, one in pairs for index in one.maps},
            groups=[Group(number, list(one.maps), one.look) for number, one in parts.items()],
        )

    @property
    def can_be_saved(self) -> bool:
        """Not with a user's own kind of curve."""
        looks = self.look, *(one.look for one in self.groups)
        return all(look is None or look.state_dict() for look in looks)

    def state_dict(self) -> dict:
        course = dict(moves_statistics=self.moves_statistics, scale=self.scale, proof=self.proof)
        return dict(
            shares=self.shares.cpu(),
            maps=dict(self.maps),
            repeats=dict(self.repeats),
            look=self.look and self.look.state_dict(),
            groups=[(*one[:2], one.look and one.look.state_dict()) for one in self.groups],
            **course,
        )

    @classmethod
    def from_state_dict(cls, state: Mapping, device: torch.device) -> Supervision:
        maps = {index: data.cpu() for index, data in state['maps'].items()}

        def look(saved: Mapping | None) -> Look | None:
            return Look.from_state_dict(saved, device) if saved else None

        groups = [Group(number, own, look(saved)) for number, own, saved in state.get('groups', ())]
        restored = dict(shares=state['shares'].to(device), maps=maps, look=look(state.get('look')))
        return cls(**{**state, **restored, 'groups': groups})

    def of(self, window: Window) -> Tensor:
        """A window's (H, W) labels."""
        labels = decompress(self.maps[window.index], window.valid.shape)
        return labels.to(window.valid.device, non_blocking=True)

    def cut(self, batch: Batch) -> Tensor:
        """The (N, H, W) labels of a batch's crops."""
        maps = [self.of(window)[None] for window in batch.windows]
        return batch.swap_classes(batch.cut(maps, batch.valid.shape[1:], 'nearest')[:, 0].long())

    def label(self, batch: Batch) -> Batch:
        """The batch, with all that a method learns from."""
        groups = [x.number for one in batch.windows for x in self.groups if one.index in x.windows]
        return replace(batch, labels=self.cut(batch), shares=self.shares, groups=groups)


def compress(labels: Tensor) -> Tensor:
    data = zlib.compress(labels.cpu().numpy().astype('<i2').tobytes(), 3)
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy())


def decompress(data: Tensor, shape: Sequence[int]) -> Tensor:
    labels = np.frombuffer(zlib.decompress(data.numpy().tobytes()), '<i2')
    return torch.from_numpy(labels.astype(np.int16)).view(*shape)
