"""The order of the data, as a function of the seed and the position."""

import itertools
from collections.abc import Iterator, Sequence, Sized

import numpy as np
from mmengine.dist import get_dist_info
from mmengine.registry import DATA_SAMPLERS
from torch.utils.data import Sampler


@DATA_SAMPLERS.register_module()
class ResumableSampler(Sampler):
    """Endless shuffled passes over a dataset, dealt out to the ranks in turn.

    Set ``start`` to enter the stream at any position without replaying it, and
    ``indices`` to draw from part of the dataset only.
    """

    def __init__(self, dataset: Sized, seed: int = 0) -> None:
        self.indices: Sequence[int] = range(len(dataset))
        self.seed = seed
        self.start = 0
        self.rank, self.world_size = get_dist_info()

    def __iter__(self) -> Iterator[int]:
        current_epoch, order = -1, np.arange(0)
        for position in itertools.count(self.start + self.rank, self.world_size):
            epoch, offset = divmod(position, len(self))
            if epoch != current_epoch:
                current_epoch = epoch
                order = np.random.default_rng([self.seed, epoch]).permutation(len(self))
            yield self.indices[order[offset]]

    def __len__(self) -> int:
        return len(self.indices)
