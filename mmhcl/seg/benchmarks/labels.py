"""How Cityscapes, GTA5 and SYNTHIA store the 19 classes of Cityscapes."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from mmseg.datasets import CityscapesDataset
from PIL import Image

from mmhcl.errors import InputError

CLASSES = CityscapesDataset.METAINFO['classes']
PALETTE = CityscapesDataset.METAINFO['palette']
SYNTHIA_16 = tuple(name for name in CLASSES if name not in ('terrain', 'truck', 'train'))
SYNTHIA_13 = tuple(name for name in SYNTHIA_16 if name not in ('wall', 'fence', 'pole'))

# Each dataset's own id for each of CLASSES, in that order.
_CITYSCAPES_IDS = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)
_SYNTHIA_IDS = (3, 4, 2, 21, 5, 7, 15, 9, 6, 16, 1, 10, 17, 8, 18, 19, 20, 12, 11)


def read_cityscapes_ids(path: Path) -> np.ndarray:
    """Class indices from a ``labelIds`` file, or from a GTA5 label, whose palette hides ids."""
    try:
        with Image.open(path) as image:
            ids = np.asarray(image)
    except OSError as error:
        raise InputError(f"{path} can't be read: {error}") from error
    if ids.ndim != 2:
        raise InputError(f'{path} holds colours, not label ids. Use the labels as downloaded.')
    # GTA5 stores the licence plate, which is -1 in Cityscapes, as 34.
    return _to_class_indices(ids, _CITYSCAPES_IDS, largest_id=34, path=path)


def read_synthia_ids(path: Path) -> np.ndarray:
    """Class indices from a file of ``GT/LABELS``: 16-bit, the class in red, instances in green."""
    # Pillow would keep only the high byte of each value, which is 0 for every class.
    data = np.fromfile(path, np.uint8)
    bgr = cv2.imdecode(data, cv2.IMREAD_UNCHANGED) if data.size else None
    if bgr is None or bgr.dtype != np.uint16 or bgr.ndim != 3:
        raise InputError(f"{path} is not a 16-bit RGB image, as those of SYNTHIA's GT/LABELS are.")
    return _to_class_indices(bgr[..., 2], _SYNTHIA_IDS, largest_id=22, path=path)


def _to_class_indices(
    ids: np.ndarray, class_ids: Sequence[int], largest_id: int, path: Path
) -> np.ndarray:
    if ids.max() > largest_id:
        raise InputError(
            f"{path} holds the value {ids.max()}, but this dataset's ids end at {largest_id}. "
            'Use the labels as downloaded.'
        )
    table = np.full(largest_id + 1, 255, np.uint8)
    table[list(class_ids)] = np.arange(len(class_ids))
    return table[ids]
