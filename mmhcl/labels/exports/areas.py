"""Polygons and pictures, as shapes."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pycocotools import mask as coco_masks

from mmhcl.errors import InputError
from mmhcl.images.headers import MAX_PIXELS, open_picture
from mmhcl.io.wording import cause

from .drawings import NO_AREA, Note, Shape, Size

MAX_OUTLINE = 10**7  # pixels; pycocotools takes 40 bytes for each, and crashes without them


def window(points: np.ndarray, size: Size, margin: float = 1) -> tuple[np.ndarray, Size]:
    """The corner (x, y) and the size of the part of an image that holds the Nx2 points."""
    check_inside(points, size, slack=10)
    limits = np.array(size[::-1])
    start = np.floor(points.min(0) - margin).clip(0, limits - 1).astype(int)
    width, height = np.ceil(points.max(0) + margin + 1).clip(start + 1, limits).astype(int) - start
    return start, (int(height), int(width))


def check_inside(points: np.ndarray, size: Size, slack: float) -> None:
    """Tools let a shape stick out of the image, here by up to ``slack`` times its sides."""
    limits = np.array(size[::-1])
    if (outside := (abs(points - limits / 2) > (0.5 + slack) * limits + 1).any(1)).any():
        x, y = points[outside.argmax()]
        raise InputError(
            f'the point ({x:g}, {y:g}) lies far outside the image of {size[1]}x{size[0]}. Was it '
            'drawn on another image, or at another scale?'
        )


def polygon(
    name: str, outline: np.ndarray, size: Size, holes: Sequence[np.ndarray] = ()
) -> Shape | Note:
    """The pixels whose centres are inside, as COCO has it. (0, 0) is the image's very corner."""
    if len(outline) < 3:
        return NO_AREA
    corner, part = window(outline, size)
    mask = _filled([outline - corner], part)
    if holes := [hole - corner for hole in holes if len(hole) > 2]:
        mask &= ~_filled(holes, part)
    return Shape(name, corner[1], corner[0], mask)


def _filled(rings: Sequence[np.ndarray], size: Size) -> np.ndarray:
    if max(abs(np.diff(ring, axis=0, prepend=0)).sum() for ring in rings) > MAX_OUTLINE:
        raise InputError(f'an outline is longer than the limit of {MAX_OUTLINE:,} pixels.')
    encoded = coco_masks.frPyObjects([ring.ravel().tolist() for ring in rings], *size)
    return np.ascontiguousarray(coco_masks.decode(coco_masks.merge(encoded))).view(bool)


def region(name: str, mask: np.ndarray, size: Size) -> Shape:
    """The true pixels of a mask of the whole image."""
    check_mask_size(mask.shape, size)
    rows, columns = (np.flatnonzero(mask.any(axis)).tolist() or [0] for axis in (1, 0))
    part = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return Shape(name, rows[0], columns[0], part.copy())


def check_mask_size(found: Sequence[int], size: Size) -> None:
    if tuple(found) != size:
        raise InputError(f'its mask is {found[1]}x{found[0]}, but the image {size[1]}x{size[0]}.')


def read_strokes(picture: Path | str) -> np.ndarray:
    """The HxW opacity, or else the brightness, of a file or of a picture in base64."""
    try:
        file = picture if isinstance(picture, Path) else io.BytesIO(base64.b64decode(picture))
        with open_picture(file) as image:
            if image.height * image.width > MAX_PIXELS:
                raise ValueError(f'it has more than the limit of {MAX_PIXELS:,} pixels')
            has_alpha = 'A' in image.getbands()
            return np.asarray(image.getchannel('A') if has_alpha else image.convert('L'))
    except Exception as error:  # Pillow's decoders raise many kinds
        raise InputError(f'cannot read its mask: {cause(error)}') from None
