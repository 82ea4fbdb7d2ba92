"""Labels that teachers make once, and that training reuses."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch.nn.functional as F
from mmengine.dist import all_gather_object, get_dist_info
from torch import Tensor

from mmhcl.io.progress import track
from mmhcl.io.wording import tell
from mmhcl.views import TargetSample, Window

from .screening import is_blank
from .supervision import compress
from .teacher import SourceTeacher

MAX_SCORES = 2**25  # with many classes, labels are decided on a coarser grid to bound memory
View = tuple[SourceTeacher, float, bool]  # who looks, at what scale, and whether mirrored
Refiner = Callable[[Window, Tensor], Tensor]
Shape = tuple[int, int]


def share_views(
    teachers: Sequence[SourceTeacher], scales: Sequence[float], flip: bool
) -> list[View]:
    """Deal the scales and flips out to the teachers, so that more teachers cost no more."""
    flips = (False, True) if flip else (False,)
    looks = list(itertools.product(scales, flips))
    count = max(len(looks), len(teachers))
    # Two teachers swap in the second round, or one would get only the mirrored views.
    order = [(i + i // 2 * (len(teachers) == 2)) % len(teachers) for i in range(count)]
    return [(teachers[t], *looks[i % len(looks)]) for i, t in enumerate(order)]


def label_window(
    views: Sequence[View], refiner: Refiner | None, bias: Tensor, window: Window, shape: Shape
) -> Tensor:
    """The classes, at ``shape``, of the views' mean log-probability, refined and with a bias."""
    model, image = views[0][0].model, window.image[None].float()
    maps = [teacher(image, scale, flip) for teacher, scale, flip in views]
    finest = max(logits.shape[2:] for logits in maps)
    mean: Any = sum(model.resize(logits, finest).softmax(1) / len(maps) for logits in maps)
    scores = mean.clamp_min(1e-12).log() + bias[:, None, None]
    if refiner:
        scores += refiner(window, mean)
    shrink = min(math.sqrt(MAX_SCORES / len(bias) / math.prod(shape)), 1)
    size = [math.ceil(side * shrink) for side in shape]
    labels = model.decide(model.resize(scores, size))
    return F.interpolate(labels[None].float(), shape, mode='nearest-exact')[0, 0]


def affordable_windows(sample: TargetSample, pixels: float) -> list[int]:
    """The first windows of a shuffle that hold so many pixels, and at least 16."""
    order = sample.order()
    areas = np.cumsum([math.prod(sample.dataset.window_shape(index)) for index in order])
    return order[: max(int((areas <= pixels).sum()), 16)]


def label_windows(
    sample: TargetSample, pool: Sequence[int], label: Callable[[Window, Shape], Tensor]
) -> dict[int, Tensor]:
    """Compressed labels of the windows that aren't blank. The ranks share the work."""
    rank, world_size = get_dist_info()
    tell(f'Labelling {len(pool)} of {len(sample.dataset)} windows.')
    maps = {}
    for index in track(pool[rank::world_size], 'Labelling'):
        if not is_blank(window := sample.rescaled(1).read(index)):
            shape = sample.dataset.window_shape(index)
            maps[index] = compress(label(window.rescaled(sample.scale), shape))
    return {index: data for part in all_gather_object(maps) for index, data in part.items()}
