"""What an image file says about itself, as Pillow, tifffile and OpenCV read it."""

import logging
import math
import mmap
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from mmhcl.errors import InputError

from . import sidecars

MAX_PIXELS = 16_384**2
MAX_SIDE = 1 << 17  # decoders spend time on each row and each block, however thin
# Pillow's other plugins guess at files that have no signature, or start other programs.
_FORMATS = ('PNG', 'JPEG', 'TIFF', 'BMP', 'GIF', 'WEBP', 'PPM', 'JPEG2000')
_LIMIT_LOCK = threading.RLock()
# GeoTIFF's scale, tie points, transformation and keys; a satellite's camera model.
_PLACE_TAGS = (33550, 33922, 34264, 34735, 50844)
_NODATA_TAG = 42113

# It logs each tag that it doesn't know, as those of GeoTIFFs often are.
logging.getLogger('tifffile').addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Header:
    """Facts from a header. A format that only the user's loader knows has the defaults."""

    size: tuple[int, int] = (0, 0)  # height and width, before any EXIF rotation
    sample_type: str = 'uint8'  # as NumPy names it
    is_stack: bool = False
    is_truncated: bool = False
    is_from_camera: bool = False
    is_sideways: bool = False  # a JPEG that its EXIF turns by a quarter
    is_map: bool = False  # a TIFF with coordinates or empty pixels, or an ENVI raster
    has_coordinates: bool = False  # in the file itself
    nodata: float | None = None  # a TIFF's own
    has_mask: bool = False  # whether a map marks its empty pixels in another way than that
    has_alpha: bool = False  # or any other transparency
    tiff_bands: int = 0
    is_planar: bool = False  # a TIFF that stores one band after the other

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.size[1], self.size[0]) if self.is_sideways else self.size


def read_header(path: Path) -> Header:
    """Read the header. Raises ``OSError`` only if the file cannot be opened."""
    with open(path, 'rb') as file:
        is_tiff = file.read(4) in TiffImagePlugin.PREFIXES
        file.seek(0)
        try:
            return _tiff_header(file, path) if is_tiff else _other_header(file)
        except Exception:  # parsers raise many kinds; the loader has the last word
            is_envi = sidecars.is_envi(path)
            return Header(is_map=is_envi, has_mask=is_envi and sidecars.marks_pixels(path))


def check_size(path: Path, shape: tuple[int, int]) -> None:
    """Refuse a picture of more than ``MAX_PIXELS``, or with a side above ``MAX_SIDE``."""
    if math.prod(shape) > MAX_PIXELS:
        side = math.isqrt(MAX_PIXELS)
        raise InputError(
            f'{path} is {shape[1]}x{shape[0]}, past the limit of {MAX_PIXELS:,} pixels '
            f'({side}x{side}). Cut it into smaller tiles, for example with gdal_retile.'
        )
    if max(shape) > MAX_SIDE:
        raise InputError(
            f'{path} is {shape[1]}x{shape[0]}, past the limit of {MAX_SIDE:,} pixels for a side. '
            'Cut it into shorter pieces.'
        )


def quieten_opencv() -> None:
    """OpenCV warns of each tag of each GeoTIFF, on the C level. Errors are still shown."""
    errors = 2
    getattr(cv2.utils, 'logging', cv2).setLogLevel(errors)  # OpenCV 5 moved it


@contextmanager
def open_picture(file: Path | IO[bytes]) -> Iterator[ImageFile.ImageFile]:
    """Open a picture without Pillow's own size limit, which aerial tiles exceed."""
    with _LIMIT_LOCK:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            with Image.open(file, formats=_FORMATS) as image:
                yield image
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _tiff_header(file: IO[bytes], path: Path) -> Header:
    # Pillow opens neither multi-band TIFFs nor big-endian BigTIFFs.
    with tifffile.TiffFile(file, is_lsm=False, is_ndpi=False, is_scanimage=False) as tiff:
        pages: list[Any] = [page for _, page in zip(range(2), tiff.pages, strict=False)]
        nodata = pages[0].tags.valueof(_NODATA_TAG)
    first, last = pages[0], pages[-1]
    size = int(first.imagelength), int(first.imagewidth)
    # Further pages that are overviews or masks make no stack.
    is_slice = last is not first and not (last.is_reduced or last.is_mask)
    is_placed = any(tag in first.tags for tag in _PLACE_TAGS)
    has_mask = bool(last.is_mask) or sidecars.marks_pixels(path)
    has_sidecar = sidecars.gives_place(path) or os.path.isfile(f'{path}.aux.xml')
    is_unnamed_fourth = first.photometric == 2 and first.samplesperpixel == 4  # as OpenCV writes it
    says_alpha = first.extrasamples[-1] in (1, 2) if first.extrasamples else is_unnamed_fourth
    return Header(
        size,
        'uint8' if first.dtype == bool else first.dtype.name,
        is_stack=is_slice and (last.imagelength, last.imagewidth) == size,
        is_map=is_placed or has_mask or nodata is not None or has_sidecar,
        has_coordinates=is_placed,
        nodata=None if nodata is None else float(nodata),
        has_mask=has_mask,
        has_alpha=says_alpha and first.dtype.kind == 'u' and first.samplesperpixel in (2, 4),
        tiff_bands=int(first.samplesperpixel),
        is_planar=first.planarconfig == 2,
    )


def _other_header(file: IO[bytes]) -> Header:
    with open_picture(file) as image:
        size, kind = (image.height, image.width), image.format
        if kind in ('JPEG', 'MPO'):
            return _jpeg_header(file, image)
        has_alpha = image.mode in ('RGBA', 'LA', 'PA') or 'transparency' in image.info
        if kind == 'PNG' and ';16' in str(image.tile[0][3]):
            return Header(size, 'uint16', has_alpha=has_alpha)
    if kind in ('PPM', 'JPEG2000') and math.prod(size) <= MAX_PIXELS and max(size) <= MAX_SIDE:
        # Pillow calls these RGB at any depth.
        file.seek(0)
        stored = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
        if stored is not None:
            return Header(size, stored.dtype.name, has_alpha=has_alpha)
    return Header(size, has_alpha=has_alpha)


def _jpeg_header(file: IO[bytes], image: Image.Image) -> Header:
    # Parsing stopped where the picture's data starts, past any thumbnail with an end of its own.
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        has_end = data.rfind(b'\xff\xd9', file.tell()) >= 0
    exif = image.getexif()
    return Header(
        (image.height, image.width),
        is_truncated=not has_end,
        is_from_camera=ExifTags.Base.Make in exif,
        is_sideways=exif.get(ExifTags.Base.Orientation) in (5, 6, 7, 8),
    )
