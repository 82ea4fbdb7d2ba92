"""The strokes of Label Studio's brush. Its own decoder comes with two dozen other packages."""

from typing import Any

import numpy as np

from mmhcl.errors import InputError

from .drawings import Size


def painted(opacity: np.ndarray) -> np.ndarray:
    """Strokes have soft edges, and not every version paints them at full opacity."""
    return opacity > opacity.max() // 2


def decode_opacity(rle: list[Any], size: Size) -> np.ndarray:
    """The HxW alpha of RGBA pixels that are packed in runs, at any number of bits."""
    try:
        return _unpack(bytes(rle), 4 * size[0] * size[1]).reshape(*size, 4)[..., 3]
    except (TypeError, ValueError):
        raise InputError(f'its `rle` is damaged, or not of {size[1]}x{size[0]} pixels.') from None


def _unpack(data: bytes, total: int) -> np.ndarray:
    bits, at = format(int.from_bytes(data, 'big'), f'0{8 * len(data)}b'), 0

    def take(count: int) -> int:
        nonlocal at
        if (at := at + count) > len(bits):
            raise ValueError('the runs end early')
        return int(bits[at - count : at], 2)

    if take(32) != total or (value_bits := take(5) + 1) > 8:
        raise ValueError('not the header of such a picture')
    length_bits = [take(4) + 1 for _ in range(4)]
    values, done = np.zeros(total, np.uint8), 0
    while done < total:
        is_repeat, length = take(1), take(length_bits[take(2)]) + 1
        if done + length > total:
            raise ValueError('the runs are too long')
        if not is_repeat:
            values[done : done + length] = [take(value_bits) for _ in range(length)]
        elif value := take(value_bits):
            values[done : done + length] = value
        done += length
    return values
