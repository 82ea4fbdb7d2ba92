"""Decoding a label file, without yet deciding what its values mean."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageFile, ImageOps

from mmhcl.errors import InputError
from mmhcl.images.headers import check_size, open_picture, read_header
from mmhcl.io.wording import cause

from .label_space import NO_CLASS

Colour = tuple[int, int, int]
#: The colour of a fully transparent pixel.
TRANSPARENT: Colour = (-1, 0, 0)
BLACK, VOC_BORDER = (0, 0, 0), (224, 224, 192)
_BEYOND_PILLOW = ('int64', 'uint64', 'float16', 'float64')
_BAND_ROWS = 256  # rows handled at once, which bounds the temporaries of a large tile


class Value(NamedTuple):
    """What a pixel stores. Grey files have a number, RGB files a colour, palette files both."""

    number: int | None
    colour: Colour | None

    @property
    def shown(self) -> Colour:
        """The colour that a viewer shows."""
        level = self.number or 0
        return self.colour or (level, level, level)


@dataclass(frozen=True)
class LabelFile:
    """A label's pixels, as HxW codes, and the value that each code in use stands for."""

    codes: np.ndarray
    values: Mapping[int, Value]
    unpainted: np.ndarray | None = None  # HxW, where a partial mask is transparent

    @property
    def kind(self) -> tuple[bool, bool]:
        """Whether its pixels have numbers, and whether they have colours."""
        number, colour = next(iter(self.values.values()))
        return number is not None, colour is not None

    def classes(self, class_of: Mapping[Value, int]) -> np.ndarray:
        """The HxW class indices, given each value's class."""
        codes = np.array(sorted(self.values), self.codes.dtype)
        table = np.array([class_of[self.values[code]] for code in codes.tolist()], np.int16)
        classes = np.empty(self.codes.shape, np.int16)
        for rows in _bands(len(classes)):
            classes[rows] = table[np.searchsorted(codes, self.codes[rows])]
        if self.unpainted is not None:
            classes[self.unpainted] = NO_CLASS
        return classes


def read_label_file(path: Path, partial: bool = False) -> LabelFile:
    """Decode a label, turned upright if it has an EXIF orientation.

    In a ``partial`` one, whatever is not opaque is unpainted, such as the soft edge of a brush.
    """
    decode = _decode_painted if partial else _decode
    try:
        header = read_header(path)
        if header.is_stack:
            raise InputError(f'The label {path} has several pages. Save one page of class ids.')
        if header.tiff_bands and header.sample_type in _BEYOND_PILLOW:
            check_size(path, header.size)
            return _decode_numbers(tifffile.imread(path, key=0), path)
        with open_picture(path) as image:
            check_size(path, (image.height, image.width))
            _refuse_lossy_forms(image, path, header.sample_type)
            image.load()
            if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
                return decode(ImageOps.exif_transpose(image), path)
            return decode(image, path)
    except InputError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds
        raise InputError(f'Cannot read the label {path}: {cause(error)}') from error


def _refuse_lossy_forms(image: ImageFile.ImageFile, path: Path, sample_type: str) -> None:
    if image.format in ('JPEG', 'MPO'):
        raise InputError(f'The label {path} is a JPEG, which blurs class ids. Export it as PNG.')
    # Pillow keeps only the high byte of these, which would turn every id into 0.
    if len(image.getbands()) > 1 and sample_type != 'uint8':
        raise InputError(f'The label {path} has several 16-bit channels. Save it with one.')


def find_unpainted(image: Image.Image) -> np.ndarray | None:
    """The HxW pixels that aren't opaque, if the picture has transparency."""
    if 'A' not in image.getbands() and 'transparency' not in image.info:
        return None
    return np.asarray(image.convert('RGBA').getchannel('A')) < 255


def _decode_painted(image: Image.Image, path: Path) -> LabelFile:
    if (unpainted := find_unpainted(image)) is None:
        return _decode(image, path)
    if unpainted.all():
        raise InputError(f'The label {path} has no opaque pixel. Paint at full opacity.')
    opaque = dict(RGBA='RGB', LA='L').get(image.mode)
    file = _decode(image.convert(opaque) if opaque else image, path)
    codes = np.where(unpainted, file.codes.flat[unpainted.argmin()], file.codes)
    values = {code: file.values[code] for code in _unique(codes)}
    return LabelFile(codes, values, unpainted if unpainted.any() else None)


def _decode(image: Image.Image, path: Path) -> LabelFile:
    alpha = image.getchannel('A').histogram() if 'A' in image.getbands() else []
    if any(alpha[1:255] if image.mode == 'RGBA' else alpha[:255]):
        raise InputError(
            f'The label {path} has transparent pixels, which could be background or ignored. '
            'Save it without an alpha channel.'
        )
    if image.mode in ('RGB', 'RGBA'):
        codes = np.empty((image.height, image.width), np.int32)
        for rows in _bands(image.height):
            band = np.asarray(image.crop((0, rows.start, image.width, rows.stop)), np.int32)
            codes[rows] = band[..., 0] << 16 | band[..., 1] << 8 | band[..., 2]
            if alpha:
                codes[rows][band[..., 3] == 0] = TRANSPARENT[0] << 16
        values = {c: Value(None, (c >> 16, c >> 8 & 255, c & 255)) for c in _unique(codes)}
        return LabelFile(codes, values)

    codes = np.asarray(image.getchannel('L') if image.mode == 'LA' else image)
    if image.mode == '1':
        codes = codes.astype(np.uint8)
    if image.mode != 'P':
        return _decode_numbers(codes, path)
    rgb = (image.getpalette() or []) + [0] * 768
    values = {c: Value(c, (rgb[3 * c], rgb[3 * c + 1], rgb[3 * c + 2])) for c in _unique(codes)}
    return LabelFile(codes, values)


def _decode_numbers(codes: np.ndarray, path: Path) -> LabelFile:
    if codes.ndim != 2 or (codes.dtype.kind == 'f' and not (codes % 1 == 0).all()):
        raise InputError(f'The label {path} holds neither whole numbers nor RGB colours.')
    return LabelFile(codes, {code: Value(code, None) for code in _unique(codes)})


def _unique(codes: np.ndarray) -> set[int]:
    found: set[int] = set()
    for rows in _bands(len(codes)):
        flat = codes[rows].ravel()
        run_starts = np.append(flat[0], flat[1:][flat[1:] != flat[:-1]])  # far fewer to sort
        found.update(map(int, np.unique(run_starts)))
    return found


def _bands(height: int) -> Iterator[slice]:
    return (slice(top, min(top + _BAND_ROWS, height)) for top in range(0, height, _BAND_ROWS))
