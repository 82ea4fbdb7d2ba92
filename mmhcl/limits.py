"""How much a run takes on at once, and how it takes on less."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import torch

# What comes before the first step counts as these iterations: up to the labels, and after them.
PREPARATION, LABELLED = -2, -1
SMALLEST_SIDE = 128  # a smaller crop shows too little to adapt on


class PassTooLarge(torch.cuda.OutOfMemoryError):
    """Memory ran out in a forward pass, without a graph, over this many pixels."""

    def __init__(self, pixels: int) -> None:
        super().__init__(f'out of memory in a pass over {pixels} pixels')
        self.pixels = pixels


@dataclass(frozen=True)
class Limits:
    """Bounds on a run's memory. The defaults bound nothing.

    Args:
        recompute: Whether activations are computed again in the backward pass, and not kept.
        crops: The most crops in one graph. The gradients of a larger batch are accumulated.
        side: The longest side of a crop.
        pixels: The most pixels in a pass without a graph. A larger image is seen in windows.
    """

    recompute: bool = False
    crops: int | None = None
    side: int | None = None
    pixels: int | None = None

    def __post_init__(self) -> None:
        for name in ('crops', 'side', 'pixels'):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or value < 1):
                raise ValueError(f'{name} must be a whole number from 1 up, not {value!r}')

    @classmethod
    def at(cls, schedule: Sequence[Mapping], iteration: float) -> Limits:
        """The last of ``train_cfg.memory`` whose ``begin``, if it has one, has been reached."""
        reached = [one for one in schedule if one.get('begin', PREPARATION) <= iteration] or [{}]
        return cls(**{key: value for key, value in reached[-1].items() if key != 'begin'})

    def added_to(self, schedule: Sequence[Mapping], begin: int) -> list[dict]:
        """The schedule in which these limits hold from iteration ``begin`` on."""
        earlier = [dict(one) for one in schedule if one.get('begin', PREPARATION) < begin]
        entry = {key: value for key, value in asdict(self).items() if value}
        return [*earlier, entry if begin == PREPARATION else dict(begin=begin, **entry)]

    def crop(self, size: Sequence[int]) -> tuple[int, ...]:
        return tuple(min(side, self.side or side) for side in size)

    def count(self, wanted: int, size: Sequence[int]) -> int:
        """How many of ``wanted`` images of this size go through one pass without a graph."""
        area = max(math.prod(size), 1)
        return min(wanted, max(self.pixels // area, 1)) if self.pixels else wanted

    def smaller_graph(self, batch: int, crop: Sequence[int]) -> Limits | None:
        """The next limits to try, if any are left. What changes the result least comes first."""
        if not self.recompute:
            return replace(self, recompute=True)
        if (crops := min(self.crops or batch, batch)) > 1:
            return replace(self, crops=math.ceil(crops / 2))
        return self._smaller_crop(crop)

    def smaller_pass(self, pixels: int, crop: Sequence[int]) -> Limits | None:
        """The next limits to try after a pass over ``pixels`` was too large."""
        pixels, least = min(pixels, self.pixels or pixels), math.prod(self.crop(crop))
        if pixels > least:
            return replace(self, pixels=max(pixels * 2 // 3, least))
        return self._smaller_crop(crop)

    def _smaller_crop(self, crop: Sequence[int]) -> Limits | None:
        side = max(self.crop(crop)) * 7 // 8 // 64 * 64  # a size that any backbone can halve
        return replace(self, side=side) if side >= SMALLEST_SIDE else None

    def __str__(self) -> str:
        parts = [
            self.recompute and 'recomputes activations',
            self.crops and f'takes a batch {self.crops} crop{"s" * (self.crops > 1)} at a time',
            self.side and f'cuts crops of at most {self.side} pixels a side',
            self.pixels and f'predicts at most {self.pixels:,} pixels at a time',
        ]
        return ' and '.join(part for part in parts if part) or 'needs no limits'
