"""The pictures of a folder's groups."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from mmhcl.views import TargetSample
from mmhcl.views.pictures import Thumbnail

SIDE = 160


def strips(groups: Sequence[Mapping], sample: TargetSample) -> dict[int, list[np.ndarray]]:
    """A few small pictures of each group, by its number."""
    return {
        group['number']: [_small(Thumbnail(one).picture) for one in sample.windows(group['shown'])]
        for group in groups
    }


def _small(picture: np.ndarray) -> np.ndarray:
    shrink = min(SIDE / max(picture.shape[:2]), 1)
    size = [max(round(side * shrink), 1) for side in picture.shape[1::-1]]
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
