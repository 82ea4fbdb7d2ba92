"""Labels that teachers make once, and that training reuses."""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.dist import all_gather_object, get_dist_info
from torch import Tensor

from mmhcl.io.progress import track
from mmhcl.io.wording import tell
from mmhcl.limits import Limits
from mmhcl.seg.models.dense import DenseModel
from mmhcl.teaching.candidates.teacher import SourceTeacher
from mmhcl.teaching.evidence.features import Features
from mmhcl.teaching.evidence.screening import is_blank
from mmhcl.teaching.supervision import compress
from mmhcl.views import Mirror, TargetSample, Window
from mmhcl.views.sample import MAX_WINDOWS

from .edges import follow_edges

MAX_SCORES = 2**25  # with many classes, labels are decided on a coarser grid to bound memory
CPU_PIXELS, GPU_PIXELS = 2**18, 2**21  # in a batch; more would outgrow a CPU's caches
View = tuple[SourceTeacher, float, Mirror | None]  # who looks, at what scale, in what mirror
Refiner = Callable[[Window, Tensor], Tensor]
Shape = tuple[int, int]


def share_views(
    teachers: Sequence[SourceTeacher], scales: Sequence[float], mirror: Mirror | None
) -> list[View]:
    """Deal the scales and flips out to the teachers, so that more teachers cost no more."""
    looks = list(itertools.product(scales, (None, mirror) if mirror else (None,)))
    count = max(len(looks), len(teachers))
    # Two teachers swap in the second round, or one would get only the mirrored views.
    order = [(i + i // 2 * (len(teachers) == 2)) % len(teachers) for i in range(count)]
    return [(teachers[t], *looks[i % len(looks)]) for i, t in enumerate(order)]


@dataclass
class Labeller:
    """Labels windows by their scores. The teachers and the prior see a batch of them at once."""

    views: Sequence[View]
    refiner: Refiner | None
    bias: Tensor
    features: Features | None = None  # those that the refiner and a profile read
    edges: float = 0.0  # how far the borders follow the image's edges
    correct: Callable[[Window, Tensor], Tensor] | None = None  # has the last word on the scores

    def label(self, windows: Sequence[Window], shape: Shape) -> list[Tensor]:
        """The classes, at ``shape``, of windows of one size."""
        model, correct = self.views[0][0].model, self.correct or (lambda _, scores: scores)
        pairs = zip(windows, self.scores(windows), strict=True)
        return [_decide(model, correct(*pair), shape) for pair in pairs]

    def scores(self, windows: Sequence[Window]) -> list[Tensor]:
        """Each one's (1, C, h, w) mean log-probability over the views, refined and with a bias."""
        model, images = self.views[0][0].model, torch.stack([one.image for one in windows]).float()
        maps = [teacher(images, scale, mirror) for teacher, scale, mirror in self.views]
        finest = max(logits.shape[2:] for logits in maps)
        means: Any = sum(model.resize(logits, finest).softmax(1) / len(maps) for logits in maps)
        features = self.features
        is_read = features and (self.refiner or features.profile)
        with features.holding(windows) if features and is_read else nullcontext():
            return [self._repaired(*pair) for pair in zip(windows, means.split(1), strict=True)]

    def _repaired(self, window: Window, probabilities: Tensor) -> Tensor:
        if self.features:
            probabilities = self.features.advise(window, probabilities)
        scores = probabilities.clamp_min(1e-12).log() + self.bias[:, None, None]
        if self.refiner:
            scores = scores + self.refiner(window, probabilities)
        return follow_edges(window.image, scores, self.edges) if self.edges else scores


def _decide(model: DenseModel, scores: Tensor, shape: Shape) -> Tensor:
    """The classes, at ``shape``, of (1, C, h, w) scores."""
    shrink = min(math.sqrt(MAX_SCORES / scores.shape[1] / math.prod(shape)), 1)
    size = [math.ceil(side * shrink) for side in shape]
    labels = model.decide(model.resize(scores, size))
    return F.interpolate(labels[None].float(), shape, mode='nearest-exact')[0, 0]


def affordable_windows(sample: TargetSample, order: Sequence[int], pixels: float) -> Sequence[int]:
    """The first of these windows that hold so many pixels, and at least 16."""
    areas = np.cumsum([math.prod(sample.dataset.window_shape(index)) for index in order])
    return order[: max(int((areas <= pixels).sum()), 16)]


def label_windows(
    sample: TargetSample, pool: Sequence[int], labeller: Labeller, keep: Collection[int] = ()
) -> dict[int, Tensor]:
    """Compressed labels. Blank windows get none, unless in ``keep``. The ranks share the work."""
    rank, world_size = get_dist_info()
    tell(f'Labelling {len(pool)} of {len(sample.dataset)} windows.')
    maps = {}
    # In the dataset's order, the windows of an image share one decode.
    own = sorted(pool)[len(pool) * rank // world_size : len(pool) * (rank + 1) // world_size]
    # Windows that will take the place of the sample's blank ones are kept as they go by.
    keeping = sample.among([*sample.indices, *pool[MAX_WINDOWS:]]).rescaled(1)
    windows = track(keeping.windows(own), 'Labelling', len(own))
    zoom = sample.scale * max(scale for _, scale, _ in labeller.views)
    usable = (window for window in windows if window.index in keep or not is_blank(window))
    for shape, alike in itertools.groupby(usable, _shape):
        scaled = (window.rescaled(sample.scale) for window in alike)
        size = batch_size([round(side * zoom) for side in shape], sample.limits, sample.device)
        while batch := list(itertools.islice(scaled, size)):
            for window, labels in zip(batch, labeller.label(batch, shape), strict=True):
                maps[window.index] = compress(labels)
    return {index: data for part in all_gather_object(maps) for index, data in part.items()}


def batch_size(shape: Sequence[int], limits: Limits, device: torch.device) -> int:
    """How many windows, as large as the teachers see them, are labelled together."""
    pixels = CPU_PIXELS if device.type == 'cpu' else GPU_PIXELS
    return limits.count(min(max(pixels // max(math.prod(shape), 1), 1), 8), shape)


def _shape(window: Window) -> Shape:
    return window.valid.shape[0], window.valid.shape[1]
