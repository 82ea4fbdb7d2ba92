"""Noticing when a loader that gives 8 bits has ruined a deeper image."""

from pathlib import Path

import cv2
import numpy as np

from mmhcl.errors import InputError

# Data of 14 bits or fewer is left with under this many of the 256 levels.
_FEW_LEVELS = 64
_ADVICE = (
    'Rescale the images to 8 bits as the source images were, or, if the model was trained on '
    "such values, give its config a loader that keeps them, such as color_type='unchanged'."
)


def refuse_narrowing(path: Path, sample_type: str) -> None:
    """Stop for samples that have no one right conversion to 8 bits."""
    if sample_type not in ('uint8', 'uint16'):
        raise InputError(
            f"{path} holds {sample_type} values, which the config's loader would misread as "
            f'8-bit ones. {_ADVICE}'
        )


def check_16_bit_range(
    path: Path, loaded: np.ndarray, check_clipping: bool, stored: np.ndarray | None = None
) -> None:
    """Stop if the loader kept only the top byte of narrow data, or clipped wide data at 255.

    The ``stored`` values are read from the file, unless they are given.
    """
    values = _sample(loaded)
    if not (values.min() >= 0 and values.max() <= 255 and (values == values.round()).all()):
        return
    saturated = (values == 255).mean()
    # Fill values and hot pixels say nothing of the picture's range.
    inner = values[(values > 0) & (values < 255)]
    low, high = np.percentile(inner, (0.1, 99.9)) if inner.size else (0, 0)
    if high - low >= _FEW_LEVELS and not (check_clipping and saturated):
        return

    if stored is None:
        flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
        stored = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    if stored is None or stored.dtype != np.uint16:
        return
    raw = _sample(stored)
    if check_clipping and saturated > (raw >= 255 * 256).mean() + 0.05:
        raise InputError(
            f"{path} holds 16-bit values up to {raw.max()}, which the config's loader clips at "
            f'255. {_ADVICE}'
        )
    raw = raw[raw < 255 * 256]
    if not raw.any() or high > raw.max() / 256 + 1 or high - low >= _FEW_LEVELS:
        return  # blank, or the loader has a scale of its own
    if raw.max() < 4096 or len(np.unique(raw)) >= 2 * len(np.unique(values)):
        raise InputError(
            f'{path} is a 16-bit file whose values span only {raw.min()} to {raw.max()}, as with '
            f"12-bit data. The config's loader keeps the top 8 bits, which crushes this range to "
            f'{raw.min() >> 8} to {raw.max() >> 8} of 255. {_ADVICE}'
        )


def _sample(pixels: np.ndarray) -> np.ndarray:
    step = max(1, min(pixels.shape[:2]) // 256)
    return pixels[::step, ::step].ravel()


def torch_type(dtype: np.dtype) -> np.dtype:
    """torch has no arithmetic for wide unsigned integers, nor any foreign byte order."""
    if dtype.kind == 'u' and dtype.itemsize > 1:
        return np.dtype(np.int32 if dtype.itemsize == 2 else np.int64)
    return dtype.newbyteorder('=')
