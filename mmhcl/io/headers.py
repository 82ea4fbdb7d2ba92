"""What an image file says about itself, read without decoding it."""

import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from PIL import ExifTags, Image, JpegImagePlugin, TiffImagePlugin

_TAG = ExifTags.Base
_TIFF_TAGS = (
    _TAG.ImageLength,
    _TAG.ImageWidth,
    _TAG.BitsPerSample,
    _TAG.SampleFormat,
    _TAG.NewSubfileType,
)


@dataclass(frozen=True)
class Header:
    """Facts from a header. A format that only the user's loader knows has the defaults."""

    size: tuple[int, int] = (0, 0)  # height and width, before any EXIF rotation
    sample_type: str = 'uint8'  # as NumPy names it
    is_stack: bool = False
    is_truncated: bool = False
    is_from_camera: bool = False


def read_header(path: Path) -> Header:
    """Read the header. Raises ``OSError`` only if the file cannot be opened."""
    with open(path, 'rb') as file:
        start = file.read(32)
        file.seek(0)
        try:
            if start.startswith(b'\x89PNG'):
                width, height, bits = struct.unpack('>IIB', start[16:25])
                return Header((height, width), f'uint{max(bits, 8)}')
            if start.startswith(b'\xff\xd8\xff'):
                return _jpeg_header(file)
            if start.startswith(tuple(TiffImagePlugin.PREFIXES)):
                return _tiff_header(file)
            return _other_header(file, start)
        except Exception:  # Pillow's parsers raise many kinds; the loader has the last word
            return Header()


def _jpeg_header(file: IO[bytes]) -> Header:
    image = JpegImagePlugin.JpegImageFile(file)
    # Parsing stopped where the picture's data starts, past any thumbnail with an end of its own.
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        has_end = data.rfind(b'\xff\xd9', file.tell()) >= 0
    return Header(
        (image.height, image.width),
        is_truncated=not has_end,
        is_from_camera=_TAG.Make in image.getexif(),
    )


def _tiff_header(file: IO[bytes]) -> Header:
    # Pillow opens no multi-band TIFF, but it reads the tags of any.
    start = file.read(16)
    tags = TiffImagePlugin.ImageFileDirectory_v2(start if start[2] == 43 else start[:8])

    def next_page() -> dict:
        file.seek(tags.next or 0)
        tags.load(file)
        return {tag.name: tags[tag] for tag in _TIFF_TAGS if tag in tags}

    first_offset = tags.next
    first = next_page()
    second = next_page() if tags.next not in (0, first_offset) else {}
    size = first['ImageLength'], first['ImageWidth']
    kind = {2: 'int', 3: 'float'}.get(first.get('SampleFormat', (1,))[0], 'uint')
    bits = first.get('BitsPerSample', (1,))[0]
    # Further pages that are overviews or masks make no stack.
    is_slice = not second.get('NewSubfileType', 0) & 0b101
    return Header(
        size,
        f'{kind}{next(width for width in (8, 16, 32, 64) if bits <= width)}',
        is_stack=is_slice and (second.get('ImageLength'), second.get('ImageWidth')) == size,
    )


def _other_header(file: IO[bytes], start: bytes) -> Header:
    # Image.open would refuse a large image without giving its size.
    Image.init()
    for name in ('BMP', 'WEBP', 'GIF', 'PPM', 'JPEG2000'):
        parse, accepts = Image.OPEN[name]
        if accepts and accepts(start) is True:
            image = parse(file, '')
            sample_type = 'uint16' if image.mode.startswith('I') else 'uint8'
            return Header((image.height, image.width), sample_type)
    return Header()
