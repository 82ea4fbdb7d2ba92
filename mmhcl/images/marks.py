"""The pixels that a file itself marks as empty, where rasterio doesn't read it."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import ImageOps

from mmhcl.errors import InputError
from mmhcl.io.wording import cause

from .finding import UnreadableImage
from .headers import Header, open_picture
from .rasters import INSTALL_ADVICE, holds_nodata


def is_transparent(alpha: np.ndarray, header: Header) -> np.ndarray:
    """True where alpha is 0. Most TIFF writers call any fourth band alpha, even infrared."""
    is_alpha = not header.tiff_bands or 2 * (alpha == alpha.max()).sum() >= np.count_nonzero(alpha)
    return (alpha == 0) & is_alpha


def find_transparent(path: Path, header: Header, upright: bool) -> np.ndarray:
    """True where a picture is wholly transparent. ``upright`` applies its EXIF rotation."""
    try:
        with open_picture(path) as picture:
            turned = ImageOps.exif_transpose(picture) if upright else picture
            return is_transparent(np.asarray(turned.convert('RGBA').getchannel('A')), header)
    except (OSError, SyntaxError, ValueError) as error:
        raise UnreadableImage(f'its transparency is unreadable: {cause(error)}', path) from error


def find_nodata(path: Path, header: Header, stored: np.ndarray | None) -> np.ndarray | None:
    """True where a map holds its nodata value. Without ``stored``, H x W x C, OpenCV reads it."""
    if header.nodata is None and not header.has_mask:
        return None
    drops_alpha = header.has_alpha and stored is None
    if stored is None:
        stored = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    bands: Sequence = [] if stored is None else list(np.moveaxis(np.atleast_3d(stored), 2, 0))
    if header.nodata is None or header.has_mask or len(bands) != header.tiff_bands:
        raise InputError(
            f'{path} marks some pixels as empty, and only rasterio can tell which. {INSTALL_ADVICE}'
        )
    return holds_nodata(bands[:-1] if drops_alpha else bands, header.nodata)
