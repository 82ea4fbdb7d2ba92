"""Decoding a label file, without yet deciding what its values mean."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from mmhcl.errors import InputError

Colour = tuple[int, int, int]
_BAND_ROWS = 256  # rows handled at once, which bounds the temporaries of a large tile


class Value(NamedTuple):
    """What a pixel stores. Grey files have a number, RGB files a colour, palette files both."""

    number: int | None
    colour: Colour | None


@dataclass(frozen=True)
class LabelFile:
    """A label's pixels, as HxW codes, and the value that each code in use stands for."""

    codes: np.ndarray
    values: Mapping[int, Value]

    def classes(self, class_of: Mapping[Value, int]) -> np.ndarray:
        """The HxW class indices, given each value's class."""
        codes = np.array(sorted(self.values), self.codes.dtype)
        table = np.array([class_of[self.values[code]] for code in codes.tolist()], np.int16)
        classes = np.empty(self.codes.shape, np.int16)
        for rows in _bands(len(classes)):
            classes[rows] = table[np.searchsorted(codes, self.codes[rows])]
        return classes


def read_label_file(path: Path) -> LabelFile:
    """Decode a label, turned upright if it has an EXIF orientation."""
    try:
        with _open(path) as image:
            _refuse_lossy_forms(image, path)
            image.load()
            if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
                return _decode(ImageOps.exif_transpose(image), path)
            return _decode(image, path)
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f'Cannot read the label {path}: {error}') from error


def header_shape(path: Path) -> tuple[int, int] | None:
    """A picture's likely (height, width), without decoding it; None if Pillow can't tell."""
    try:
        with _open(path) as image:
            # Other formats are decoded in the search for their EXIF block.
            exif = image.getexif() if image.format in ('JPEG', 'MPO') else {}
            sideways = exif.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            return image.size if sideways else (image.height, image.width)
    except (OSError, SyntaxError, ValueError):
        return None


@contextmanager
def _open(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Open a picture without Pillow's size limit, which aerial tiles exceed."""
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with Image.open(path) as image:
            yield image
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def _refuse_lossy_forms(image: ImageFile.ImageFile, path: Path) -> None:
    if image.format in ('JPEG', 'MPO'):
        raise InputError(f'The label {path} is a JPEG, which blurs class ids. Export it as PNG.')
    # Pillow keeps only the high byte of these, which would turn every id into 0.
    if len(image.getbands()) > 1 and any(';16' in str(tile[3]) for tile in image.tile):
        raise InputError(f'The label {path} has several 16-bit channels. Save it with one.')


def _decode(image: Image.Image, path: Path) -> LabelFile:
    if 'A' in image.getbands() and image.getchannel('A').getextrema() != (255, 255):
        raise InputError(
            f'The label {path} has transparent pixels, which could be background or ignored. '
            'Save it without an alpha channel.'
        )
    if image.mode in ('RGB', 'RGBA'):
        codes = np.empty((image.height, image.width), np.int32)
        for rows in _bands(image.height):
            band = np.asarray(image.crop((0, rows.start, image.width, rows.stop)), np.int32)
            codes[rows] = band[..., 0] << 16 | band[..., 1] << 8 | band[..., 2]
        values = {c: Value(None, (c >> 16, c >> 8 & 255, c & 255)) for c in _unique(codes)}
        return LabelFile(codes, values)

    codes = np.asarray(image.getchannel('L') if image.mode == 'LA' else image)
    if image.mode == '1':
        codes = codes.astype(np.uint8)
    if codes.ndim != 2 or (image.mode == 'F' and not (codes % 1 == 0).all()):
        raise InputError(f'The label {path} holds neither whole numbers nor RGB colours.')
    if image.mode != 'P':
        return LabelFile(codes, {code: Value(code, None) for code in _unique(codes)})
    rgb = (image.getpalette() or []) + [0] * 768
    values = {c: Value(c, (rgb[3 * c], rgb[3 * c + 1], rgb[3 * c + 2])) for c in _unique(codes)}
    return LabelFile(codes, values)


def _unique(codes: np.ndarray) -> set[int]:
    found: set[int] = set()
    for rows in _bands(len(codes)):
        flat = codes[rows].ravel()
        run_starts = np.append(flat[0], flat[1:][flat[1:] != flat[:-1]])  # far fewer to sort
        found.update(map(int, np.unique(run_starts)))
    return found


def _bands(height: int) -> Iterator[slice]:
    return (slice(top, min(top + _BAND_ROWS, height)) for top in range(0, height, _BAND_ROWS))
