"""Pictures of predictions. Palettes are RGB, as in mmseg; pictures are BGR, as in OpenCV."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np

_GREYISH = 24  # levels between a colour's channels
_BAND_ROWS = 256  # rows handled at once, which bounds the temporaries of a large tile


def colourise(mask: np.ndarray, palette: Sequence[Sequence[int]]) -> np.ndarray:
    """Paint HxW class indices in their colours, as an HxWx3 picture."""
    return np.ascontiguousarray(np.asarray(palette, np.uint8)[:, ::-1])[mask]


def visible(palette: Sequence[Sequence[int]]) -> Sequence[Sequence[int]]:
    """The palette, or colours in its place if it is all greys, which don't show on a picture."""
    if np.ptp(np.asarray(palette, int), axis=1).max() > _GREYISH:
        return palette
    hues = ((0.62 + index / len(palette)) % 1 for index in range(len(palette)))  # from blue
    return [[round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.9, 1)] for hue in hues]


def to_picture(pixels: np.ndarray) -> np.ndarray:
    """A new HxWx3 8-bit picture of any loaded image.

    It shows the first three bands, or the first as grey. Other types than 8-bit are stretched
    between their 1st and 99th percentiles.
    """
    pixels = np.atleast_3d(pixels)
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1]
    picture = np.empty((*pixels.shape[:2], 3), np.uint8)
    if pixels.dtype == np.uint8:
        picture[:] = pixels
        return picture
    step = max(1, max(pixels.shape[:2]) // 512)
    sample = pixels[::step, ::step].astype(float)
    sample = sample[np.isfinite(sample)]
    low, high = np.percentile(sample, (1, 99)) if sample.size else (0, 0)
    for top in range(0, len(picture), _BAND_ROWS):
        band = (pixels[top : top + _BAND_ROWS].astype(float) - low) * 255 / (high - low or 1)
        picture[top : top + _BAND_ROWS] = np.nan_to_num(band).clip(0, 255).round()
    return picture


def overlay(
    pixels: np.ndarray, mask: np.ndarray, palette: Sequence[Sequence[int]], opacity: float = 0.5
) -> np.ndarray:
    """The image, at the mask's size, under the mask's colours."""
    picture, palette = to_picture(pixels), visible(palette)
    if picture.shape[:2] != mask.shape:
        shrinks = picture.shape[0] > mask.shape[0]
        interpolation = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
        picture = cv2.resize(picture, mask.shape[::-1], interpolation=interpolation)
    for top in range(0, len(mask), _BAND_ROWS):
        rows = slice(top, top + _BAND_ROWS)
        colours = colourise(mask[rows], palette)
        picture[rows] = cv2.addWeighted(picture[rows], 1 - opacity, colours, opacity, 0)
    return picture
