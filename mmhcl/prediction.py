"""What a model says about a batch."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor


class Prediction(NamedTuple):
    """Both maps are at the head's own resolution."""

    logits: Tensor  # (N, C, h, w) in fp32; a one-channel head's z is given as [0, z]
    features: Tensor  # (N, D, h', w'), as the classifier is fed

    def first(self, count: int) -> Prediction:
        """That of the first crops alone."""
        if count == len(self.logits):
            return self
        return Prediction(self.logits[:count], self.features[:count])


def places(maps: Tensor) -> Tensor:
    """Flatten (N, C, h, w) maps to one row for each place."""
    return maps.movedim(1, -1).flatten(0, -2)
