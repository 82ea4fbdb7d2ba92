"""A GeoTIFF's pixels in the form that the config's loader gives, but read through rasterio.

OpenCV can't read by windows, refuses more than four bands, multiplies the colours by a fourth, and
takes most files of several 16-bit bands for grey.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform, LoadImageFromFile
from mmseg.datasets.transforms import LoadSingleRSImageFromFile
from mmseg.registry import TRANSFORMS

from mmhcl.errors import InputError
from mmhcl.images.bit_depth import check_16_bit_range, refuse_narrowing
from mmhcl.images.rasters import Raster

#: The most bytes of a map that is decoded in one piece.
MAX_BYTES = 16 << 30
_BGR = ('blue', 'green', 'red')


@TRANSFORMS.register_module()
class LoadRasterBandsFromFile(BaseTransform):
    """Loads any number of bands from a TIFF or an ENVI raster, with their stored values.

    Args:
        bands: The bands to load, in the model's order, counted from 1. By default, all.
        to_float32: Whether to convert the values.
    """

    def __init__(self, bands: Sequence[int] | None = None, to_float32: bool = False) -> None:
        if bands is not None and not (bands and all(type(b) is int and b > 0 for b in bands)):
            raise ValueError(f'bands must be a list of numbers from 1 up, not {bands!r}')
        self.bands = bands
        self.to_float32 = to_float32

    def transform(self, results: dict) -> dict:
        pixels, _ = MapPixels(Raster(Path(results['img_path'])), self).load()
        return results | as_results(results['img_path'], pixels)


def can_stand_in_for(loader: Callable) -> bool:
    """Whether :class:`MapPixels` knows what this loader gives. A subclass may give anything."""
    return type(loader) in (LoadImageFromFile, LoadSingleRSImageFromFile, LoadRasterBandsFromFile)


def as_results(path: str, pixels: np.ndarray) -> dict:
    """What a loader hands to the next step."""
    shape = pixels.shape[:2]
    image = pixels[..., 0] if pixels.shape[2] == 1 else pixels
    return dict(img_path=path, img=image, img_shape=shape, ori_shape=shape)


class MapPixels:
    """Turns the stored bands of a raster into what ``loader`` stands for."""

    def __init__(self, raster: Raster, loader: Any) -> None:
        self.raster = raster
        is_opencv = getattr(loader, 'imdecode_backend', 'tifffile') != 'tifffile'
        flag = loader.color_type if is_opencv else ''
        self._to_8_bits = flag.startswith(('color', 'gray'))
        self._to_grey = flag.startswith('gray')
        self._to_float32 = loader.to_float32
        self._palette = raster.palette if is_opencv else None

        count = len(raster.roles)
        self._bands = [band - 1 for band in getattr(loader, 'bands', None) or range(1, count + 1)]
        if max(self._bands) >= count:
            raise InputError(
                f"The config's loader takes band {max(self._bands) + 1}, but {raster.path} has "
                f'{count}.'
            )
        if self._to_8_bits:
            refuse_narrowing(raster.path, raster.dtype.name)
            self._bands = _colour_bands(raster)
        elif is_opencv and count in (3, 4):
            self._bands[:3] = 2, 1, 0
        self._alpha_is_data = any(raster.roles[band] == 'alpha' for band in self._bands)
        probe = self._convert(np.zeros((count, 1, 1), raster.dtype))
        self.shape, self.dtype = (*raster.shape, probe.shape[2]), probe.dtype

    def read(self, rows: slice) -> np.ndarray:
        """These rows, H x W x C."""
        return self._convert(self.raster.read(rows))

    def scan(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Each strip's rows, its pixels, and which of them the file marks as empty."""
        step, samples = max(1, min(self.raster.shape) // 256), []
        for rows in self.raster.strips():
            stored = self.raster.read(rows)
            empty = self.raster.find_empty(rows, stored, self._alpha_is_data)
            samples.append(stored[:, ::step, ::step][:, ~empty[::step, ::step]])
            yield rows, self._convert(stored), empty
        sample = np.concatenate(samples, axis=1)[..., None]
        if self._to_8_bits and self._palette is None and sample.dtype == np.uint16 and sample.size:
            stored = np.moveaxis(sample[self._bands], 0, 2)
            check_16_bit_range(self.raster.path, self._convert(sample), False, stored)

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        """All the pixels, and which of them the file marks as empty."""
        if (size := math.prod(self.shape) * self.dtype.itemsize) > MAX_BYTES:
            raise InputError(
                f'{self.raster.path} would take {size / 1e9:,.0f} GB of memory. Cut it into '
                'smaller tiles, for example with gdal_retile.'
            )
        pixels, empty = np.empty(self.shape, self.dtype), np.empty(self.raster.shape, bool)
        for rows, part, marked in self.scan():
            pixels[rows], empty[rows] = part, marked
        return pixels, empty

    def _convert(self, stored: np.ndarray) -> np.ndarray:
        pixels: np.ndarray
        if self._palette is not None:
            pixels = self._palette[stored[0], ::-1]
        else:
            pixels = np.moveaxis(stored[self._bands], 0, 2)
        if self._to_8_bits and pixels.dtype == np.uint16:  # rounded as OpenCV's TIFF reader does
            is_grey = len(set(self._bands)) == 1
            pixels = (pixels >> 8 if is_grey else (pixels / 257).round()).astype(np.uint8)
        if self._to_grey:
            pixels = cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_BGR2GRAY)[..., None]
        return pixels.astype(np.float32) if self._to_float32 else pixels


class WindowedPixels:
    """Stands for a map's H x W x C array, and reads only what is sliced out of it.

    The pixels under ``empty`` hold ``fill``, which has a value for each band.
    """

    def __init__(self, source: MapPixels, empty: np.ndarray, fill: np.ndarray) -> None:
        self.shape, self.dtype = source.shape, source.dtype
        self._source, self._empty, self._fill = source, empty, fill
        self._held: tuple[slice, np.ndarray] | None = None

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: slice | tuple[slice, ...]) -> np.ndarray:
        rows, *rest = key if isinstance(key, tuple) else (key,)
        start, stop, step = rows.indices(len(self))
        if step > 1:
            parts = [slice(row, row + 1) for row in range(start, stop, step)]
        elif stop - start == len(self):
            parts = list(self._source.raster.strips())
        else:
            return self._rows(slice(start, stop))[(slice(None), *rest)]
        result, top = None, 0
        for part in parts:
            pixels = self._rows(part)[(slice(None), *rest)]
            if result is None:
                result = np.empty((len(range(start, stop, step)), *pixels.shape[1:]), self.dtype)
            result[top : top + len(pixels)] = pixels
            top += len(pixels)
        return np.asarray(result)

    def _rows(self, rows: slice) -> np.ndarray:
        """The last rows are kept, since the next window is usually beside this one."""
        if self._held is None or self._held[0] != rows:
            self._held = None
            pixels = self._source.read(rows)
            for band, value in zip(np.moveaxis(pixels, 2, 0), self._fill, strict=True):
                np.copyto(band, value, where=self._empty[rows], casting='unsafe')
            self._held = rows, pixels
        return self._held[1]


def find_marked(raster: Raster, bands: int) -> np.ndarray | None:
    """The pixels that a file marks as empty, where a user's own loader gave ``bands`` of it."""
    if not raster.marks_empty_pixels:
        return None
    alpha_is_data = bands >= len(raster.roles)
    strips = [raster.find_empty(rows, raster.read(rows), alpha_is_data) for rows in raster.strips()]
    return np.concatenate(strips)


def _colour_bands(raster: Raster) -> list[int]:
    """Where blue, green and red are."""
    if set(_BGR) <= set(raster.roles):
        return [raster.roles.index(colour) for colour in _BGR]
    count = len(raster.roles) - raster.roles.count('alpha')
    if count not in (1, 3, 4):
        raise InputError(
            f"{raster.path} has {count} bands, and doesn't say which are red, green and blue, "
            "which the config's loader gives. Start the test pipeline with dict(type="
            "'LoadRasterBandsFromFile', bands=[...]), which names the bands that the model takes."
        )
    return [0, 0, 0] if count == 1 else [2, 1, 0]
