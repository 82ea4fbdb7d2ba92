"""Masks as COCO's polygons, which more tools import than its run lengths."""

import cv2
import numpy as np


def coco_annotations(region: np.ndarray) -> list[dict]:
    """One for each connected part of an HxW mask, with no ids yet.

    The corners lie between pixels, so that the polygon holds just the part's, however thin it is.
    """
    doubled = region.astype(np.uint8).repeat(2, 0).repeat(2, 1)
    contours, tree = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings, annotations = [_corners(contour) for contour in contours], []
    holes: list[list[np.ndarray]] = [[] for _ in rings]
    parents = tree[0, :, 3].tolist() if rings else []
    for ring, parent in zip(rings, parents, strict=True):
        if parent >= 0:
            holes[parent].append(ring)
    for ring, parent, inner in zip(rings, parents, holes, strict=True):
        if parent < 0:
            area = cv2.contourArea(ring) - sum(map(cv2.contourArea, inner))
            box = [*ring.min(0).tolist(), *np.ptp(ring, axis=0).tolist()]
            polygon = _with_holes(ring, inner).ravel().tolist()
            annotations.append(dict(segmentation=[polygon], area=area, bbox=box, iscrowd=0))
    return annotations


def _corners(contour: np.ndarray) -> np.ndarray:
    """From a doubled mask's outermost pixels to the (x, y) corners of the mask's own."""
    points = (contour[:, 0] + 1) // 2
    return points[(points != np.roll(points, 1, 0)).any(1)]


def _with_holes(outline: np.ndarray, holes: list[np.ndarray]) -> np.ndarray:
    """COCO has no holes, so the outline visits each along a cut of no width."""
    starts = [int(np.abs(outline - hole[0]).sum(1).argmin()) for hole in holes]
    parts, done = [], 0
    for at in np.argsort(starts, kind='stable').tolist():
        parts += [outline[done : starts[at] + 1], holes[at], holes[at][:1]]
        done = starts[at]
    return np.concatenate([*parts, outline[done:]])
