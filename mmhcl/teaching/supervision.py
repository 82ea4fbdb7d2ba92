"""All that training takes from the teachers."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from mmhcl.views import Batch, Window

from .candidates.teacher import Look


@dataclass(frozen=True)
class Supervision:
    """Labels of some windows. Compressed, a thousand of them fit in a checkpoint."""

    shares: Tensor  # each class's share of the target, as the teachers see it
    maps: Mapping[int, Tensor]  # by window, as :func:`compress` gives them
    moves_statistics: bool = True  # whether the student takes the target's norm statistics
    scale: float = 1.0  # at which the teachers saw the images
    look: Look | None = None  # for the student to start from
    repeats: Mapping[int, int] = field(default_factory=dict)  # of the user's labelled windows
    proof: float = 0.0  # how clearly held-out labels of the user's back these, from 0 to 1

    def state_dict(self) -> dict:
        course = dict(moves_statistics=self.moves_statistics, scale=self.scale, proof=self.proof)
        return dict(
            shares=self.shares.cpu(),
            maps=dict(self.maps),
            repeats=dict(self.repeats),
            look=self.look and self.look.state_dict(),
            **course,
        )

    @classmethod
    def from_state_dict(cls, state: Mapping, device: torch.device) -> Supervision:
        maps = {index: data.cpu() for index, data in state['maps'].items()}
        look = Look.from_state_dict(state['look'], device) if state.get('look') else None
        return cls(**{**state, 'shares': state['shares'].to(device), 'maps': maps, 'look': look})

    def of(self, window: Window) -> Tensor:
        """A window's (H, W) labels."""
        labels = decompress(self.maps[window.index], window.valid.shape)
        return labels.to(window.valid.device, non_blocking=True)

    def cut(self, batch: Batch) -> Tensor:
        """The (N, H, W) labels of a batch's crops."""
        maps = [self.of(window)[None] for window in batch.windows]
        return batch.swap_classes(batch.cut(maps, batch.valid.shape[1:], 'nearest')[:, 0].long())


def compress(labels: Tensor) -> Tensor:
    data = zlib.compress(labels.cpu().numpy().astype('<i2').tobytes(), 3)
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy())


def decompress(data: Tensor, shape: Sequence[int]) -> Tensor:
    labels = np.frombuffer(zlib.decompress(data.numpy().tobytes()), '<i2')
    return torch.from_numpy(labels.astype(np.int16)).view(*shape)
