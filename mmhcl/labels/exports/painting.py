"""From the shapes of an image to its mask."""

from collections.abc import Iterable

import numpy as np

from .drawings import Shape, Size

INSIDE = 0.9  # of a shape: if a larger one covers this much, it was meant to lie on that


def paint(
    shapes: Iterable[Shape], size: Size, ids: dict[str, int], is_layered: bool = False
) -> tuple[np.ndarray, int]:
    """The HxW id of each pixel's name, or 0; and how many pixels had several names.

    A later shape covers an earlier one. But few formats keep the order of drawing, so unless
    ``is_layered``, one that lies inside a later one stays. New names are added to ``ids``.
    """
    owners, contested = np.zeros(size, np.int32), np.zeros(size, bool)
    names, areas, shown = [0], [0], [0]  # of each owner, of which the first is nobody
    for name, top, left, mask, _ in shapes:
        id_, area = ids.setdefault(name, len(ids) + 1), int(np.count_nonzero(mask))
        box = np.s_[top : top + mask.shape[0], left : left + mask.shape[1]]
        taken = mask & (owners[box] > 0)
        below, which, counts = np.unique(
            owners[box][taken], return_inverse=True, return_counts=True
        )
        contested[box][taken] |= np.array([names[one] != id_ for one in below], bool)[which]
        stays = np.zeros(len(below), bool)
        for at, (one, count) in enumerate(zip(below, counts, strict=True)):
            is_inside = shown[one] - count <= (1 - INSIDE) * areas[one] and areas[one] < area
            stays[at] = is_inside and not is_layered and names[one] != id_
            shown[one] -= 0 if stays[at] else count
        mask = mask.copy()
        mask[taken] = ~stays[which]
        owners[box][mask] = len(names)
        names.append(id_)
        areas.append(area)
        shown.append(int(np.count_nonzero(mask)))
    table = np.array(names, np.uint8 if len(ids) < 256 else np.uint16)
    return table.take(owners), int(np.count_nonzero(contested))
