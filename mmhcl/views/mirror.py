"""Mirroring, for a model that was trained with it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Mirror:
    """A left-to-right flip, under which each pair of classes in ``swaps`` changes places."""

    swaps: Sequence[Sequence[int]] = ()

    def swap_labels(self, labels: Tensor) -> Tensor:
        swapped = labels
        for first, second in self.swaps:
            swapped = swapped.masked_fill(labels == first, second)
            swapped = swapped.masked_fill(labels == second, first)
        return swapped

    def swap_scores(self, scores: Tensor) -> Tensor:
        """Of (N, C, ...) scores."""
        if not self.swaps:
            return scores
        return scores[:, self.swap_labels(torch.arange(scores.shape[1], device=scores.device))]
