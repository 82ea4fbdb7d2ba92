"""Whether a label is a draft that nobody has edited, though a tool may have traced it.

CVAT turns an uploaded mask into polygons, and paints those when it exports. That cuts corners,
loses specks and thin lines, and fills holes. Mere likeness can't tell this from an edit, since a
good model's edges also lie within a pixel or two of a person's.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

import cv2
import numpy as np

REACH = 2  # pixels by which tracing may move an edge
#: The pixels in one patch, beyond that reach, that make an edit. For erased ones it is a range,
#: since tracing loses more of a mask with many edges.
MIN_PAINTED, MIN_ERASED, EDGES_PER_ERASED = 4, (7, 16), 400
MAX_SPECK = 24  # pixels
#: For each pixel of the draft's edges, how many a tracing may have outside the draft's convex
#: hulls, and how many it may lose from under the draft's outermost pixels.
MAX_OUTSIDE, MAX_ERODED = 0.005, 0.2
_SQUARE = np.ones((3, 3), np.uint8)

Shapes = Mapping[int, Sequence[np.ndarray]]  # the outlines of each class


def is_tracing(label: np.ndarray, draft: np.ndarray, unpainted: Collection[int]) -> bool:
    """Both are HxW classes. ``unpainted`` are those that a gap between polygons may be read as."""
    painted = [index for index in np.unique(draft).tolist() if index not in unpainted]
    shapes = {index: _outlines(draft == index) for index in painted}
    edges = sum(int(np.count_nonzero(np.diff(draft, axis=axis))) for axis in (0, 1))
    if _outside_hulls(label, shapes, unpainted) > 1 + MAX_OUTSIDE * edges:
        return False
    for index, outlines in shapes.items():
        filled = cv2.fillPoly(np.zeros(draft.shape, np.uint8), outlines, 1).view(bool)
        if _patches((label == index) & ~_near(filled)).max(initial=0) >= MIN_PAINTED:
            return False
    closest = min(_stackings(draft, shapes), key=lambda one: np.count_nonzero(one != label))
    return not (_is_erased(label, closest, painted, edges) or _is_local(label != closest, edges))


def _outside_hulls(label: np.ndarray, shapes: Shapes, unpainted: Collection[int]) -> int:
    """A polygon's corners lie on its shape, so it stays within that shape's convex hull."""
    outside = ~np.isin(label, list(unpainted))
    for index, outlines in shapes.items():
        hulls = np.zeros(label.shape, np.uint8)
        for outline in outlines:
            cv2.fillConvexPoly(hulls, cv2.convexHull(outline), 1)
        hulls[:-1, :-1] |= hulls[1:, :-1] & hulls[:-1, 1:]  # CVAT paints half a pixel up and left
        outside &= (label != index) | (hulls == 0)
    return int(outside.sum())


def _stackings(draft: np.ndarray, shapes: Shapes) -> Iterator[np.ndarray]:
    """The draft, and what is left where polygons without holes are painted by class or by size."""
    yield draft
    polygons = [(index, outline) for index, outlines in shapes.items() for outline in outlines]
    for order in (polygons, sorted(polygons, key=lambda one: -cv2.contourArea(one[1]))):
        stacked = draft.copy()
        for index, outline in order:
            cv2.fillPoly(stacked, [outline], index)
        yield stacked


def _is_erased(label: np.ndarray, draft: np.ndarray, painted: Collection[int], edges: int) -> bool:
    """Whether the label lacks something that is thick enough to outlast tracing."""
    least, eroded = min(MIN_ERASED[0] + edges / EDGES_PER_ERASED, MIN_ERASED[1]), 0
    for index in np.unique(draft).tolist():
        before, now = draft == index, label == index
        core = _core(before, 1)
        lost = (core & ~_near(now)) | (_core(before, REACH + 1) & ~now)
        if _patches(lost).max(initial=0) >= least:
            return True
        eroded += int((core & ~now).sum()) if index in painted else 0
    return eroded >= least + MAX_ERODED * edges


def _is_local(changed: np.ndarray, edges: int) -> bool:
    """Whether a few places have changed and the rest is exact. Tracing moves edges everywhere."""
    sizes = _patches(changed)
    return 0.9 * sizes.sum() < sizes[sizes > MAX_SPECK].sum() < edges / 4


def _outlines(region: np.ndarray) -> Sequence[np.ndarray]:
    return cv2.findContours(region.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]


def _core(region: np.ndarray, depth: int) -> np.ndarray:
    return cv2.erode(region.view(np.uint8), _SQUARE, iterations=depth, borderValue=0).view(bool)


def _near(region: np.ndarray) -> np.ndarray:
    return cv2.dilate(region.view(np.uint8), _SQUARE, iterations=REACH).view(bool)


def _patches(region: np.ndarray) -> np.ndarray:
    """The area of each connected part."""
    return cv2.connectedComponentsWithStats(region.view(np.uint8))[2][1:, cv2.CC_STAT_AREA]
