"""Reading an image as the user's own test pipeline does, and refusing what that would misread."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mmcv.transforms import LoadImageFromFile

from mmhcl.errors import InputError
from mmhcl.io.bit_depth import check_16_bit_range, refuse_narrowing
from mmhcl.io.headers import Header, check_size, read_header
from mmhcl.io.images import ImageFile, UnreadableImage, is_medical
from mmhcl.io.masks import IgnoreMasks, NoData, fill_empty, find_empty, parse_nodata
from mmhcl.io.wording import cause, tell
from mmhcl.seg.configs.steps import build_step, is_stock, with_blank_label
from mmhcl.seg.data.moves import MoveFinder
from mmhcl.seg.data.placement import Placement

# An image with both sides above TILE_SIDE, or more than TILE_PIXELS, is a tile.
TILE_SIDE = 4_000
TILE_PIXELS = 32_000_000
_META_KEYS = ('img_path', 'img_shape', 'pad_shape', 'scale_factor')


@dataclass
class LoadedImage:
    """An image as the test pipeline would hand it to ``PackSegInputs``."""

    pixels: np.ndarray  # H x W x C
    valid: np.ndarray | None  # H x W, bool; None when every pixel counts
    original_shape: tuple[int, int]
    is_tile: bool  # so large that it keeps its own scale, and must be handled in windows
    placement: Placement  # where the pipeline has put the file's pixels
    meta: dict  # what else the model would be told


class ImageReader:
    """Runs a pipeline of image transforms, from the loader on.

    Args:
        pipeline: Transform configs, as from ``image_pipeline``. Defaults to the stock loader.
        ignore_mask: A mask image for all images, or a folder of masks. Non-zero is ignored.
        nodata: The value of empty pixels, or one for each band in the file's order.
    """

    def __init__(
        self,
        pipeline: Sequence[dict] | None = None,
        ignore_mask: str | os.PathLike | None = None,
        nodata: NoData | None = None,
    ) -> None:
        self.transforms = list(map(build_step, pipeline or [dict(type='LoadImageFromFile')]))
        self.masks = None if ignore_mask is None else IgnoreMasks(ignore_mask)
        self.nodata = None if nodata is None else parse_nodata(nodata)

        loader = self.transforms[0]
        self.has_stock_loader = type(loader) is LoadImageFromFile
        is_tifffile = getattr(loader, 'imdecode_backend', None) == 'tifffile'
        self._gives_bgr = self.has_stock_loader and not is_tifffile
        self._gives_8_bits = self._gives_bgr and str(loader.color_type).startswith(
            ('color', 'gray')
        )
        self.keeps_stored_type = self.has_stock_loader and not self._gives_8_bits
        self._resizes = any(map(_is_resize, self.transforms[1:]))
        self._has_told_of_tiles = False
        self._moves = MoveFinder()

    def read(self, file: ImageFile) -> LoadedImage:
        """Read one image. ``UnreadableImage`` concerns it alone; ``InputError`` ends a run."""
        header = self._check_header(file)
        results, remaining = self._load(file)
        pixels = _with_bands(file, results['img'])
        shape = pixels.shape[0], pixels.shape[1]
        check_size(file.path, shape)
        if header.sample_type == 'uint16':
            check_16_bit_range(file.path, pixels, check_clipping=self._gives_8_bits)

        empty = find_empty(file, pixels, self._nodata_in_loaded_order())
        valid = None if empty is None else ~empty
        if self.masks is not None:
            kept = ~self.masks.ignored(file, shape)
            valid = kept if valid is None else valid & kept
        if valid is not None:
            results['img'] = np.require(results['img'], requirements='W')
            fill_empty(_with_bands(file, results['img']), ~valid)

        is_large = min(shape) > TILE_SIDE or math.prod(shape) > TILE_PIXELS
        is_tile = is_large and not (header.is_from_camera and self._resizes)
        if is_tile:
            remaining = [transform for transform in remaining if not _is_resize(transform)]
            self._tell_of_tile(file, shape)

        placement = Placement.whole(shape)
        for transform in remaining:
            before = np.asarray(results['img']).shape
            results = _apply(transform, results, file)
            move = self._moves.find(transform, before, _with_bands(file, results['img']).shape)
            placement, valid = placement.then(move), move.carry(valid)
        valid = None if valid is None or valid.all() else valid
        meta = {key: results[key] for key in _META_KEYS if key in results}
        meta['img_shape'] = tuple(meta.get('img_shape', placement.after)[:2])  # less any bands
        return LoadedImage(
            _with_bands(file, results['img']), valid, shape, is_tile, placement, meta
        )

    def _check_header(self, file: ImageFile) -> Header:
        if not os.path.isfile(file.path):
            raise UnreadableImage('it is missing, or is a broken link', file.path)
        try:
            header = read_header(file.path)
        except OSError as error:
            raise UnreadableImage(error.strerror or cause(error), file.path) from error
        check_size(file.path, header.size)
        if header.is_truncated:  # some builds of OpenCV would fill the rest with grey
            raise UnreadableImage('the JPEG is truncated', file.path)
        if header.is_stack and self._gives_bgr:
            raise InputError(
                f"{file.path} is a volume of several pages, and the config's loader would read "
                'only the first. Save each slice as an image of its own.'
            )
        if self._gives_8_bits:
            refuse_narrowing(file.path, header.sample_type)
        return header

    def _load(self, file: ImageFile) -> tuple[dict, list[Callable]]:
        """Run the pipeline until there is an image. Returns that and the transforms left."""
        # For a loader that insists on reading a label as well, the image stands in.
        path = str(file.path)
        results: Any = dict(
            img_path=path, seg_map_path=path, seg_fields=[], reduce_zero_label=False, label_map=None
        )
        remaining = list(self.transforms)
        try:
            while remaining and results is not None and results.get('img') is None:
                results = remaining.pop(0)(results)
            if results is None or results.get('img') is None:
                raise ValueError('the loader returned no image')
        except (InputError, MemoryError):
            raise
        except Exception as error:  # a loader may raise anything
            if is_medical(file.path):
                raise InputError(
                    f"{file.path} is a DICOM file or a volume, which the config's loader cannot "
                    'read. Export 2D slices as the source images were exported, or give the '
                    'config a loader for this format.'
                ) from error
            raise UnreadableImage(self._reason(file, error), file.path) from error
        results.pop('gt_seg_map', None)
        return {**results, 'seg_fields': []}, remaining

    def _reason(self, file: ImageFile, error: Exception) -> str:
        if not os.path.isfile(file.path):
            return 'it has vanished'
        if file.path.stat().st_size == 0:
            return 'the file is empty'
        name = type(self.transforms[0]).__name__
        if self.has_stock_loader and isinstance(error, AssertionError):
            return f'it is damaged, or in a format that {name} does not read'
        return f'{name} failed: {cause(error)}'

    def _nodata_in_loaded_order(self) -> np.ndarray | None:
        if self.nodata is not None and self._gives_bgr and len(self.nodata) >= 3:
            return np.concatenate([self.nodata[2::-1], self.nodata[3:]])
        return self.nodata

    def _tell_of_tile(self, file: ImageFile, shape: tuple[int, int]) -> None:
        if self._resizes and not self._has_told_of_tiles:
            self._has_told_of_tiles = True
            tell(
                f'{file.name} is {shape[1]}x{shape[0]}. Images this large are taken as tiles: '
                "they keep their own scale, without the test pipeline's resize."
            )


def _is_resize(transform: Callable) -> bool:
    return any('Resize' in cls.__name__ for cls in type(transform).__mro__)


def _with_bands(file: ImageFile, image: Any) -> np.ndarray:
    pixels = np.asarray(image)
    if pixels.ndim not in (2, 3):
        raise InputError(
            f"The config's pipeline gives {file.path} the shape {pixels.shape}. Only 2D images, "
            'as height x width x bands, are supported; save a volume as slices.'
        )
    if pixels.size == 0:
        raise UnreadableImage('it has no pixels', file.path)
    return pixels if pixels.ndim == 3 else pixels[..., None]


def _apply(transform: Callable, results: dict, file: ImageFile) -> dict:
    try:
        results = transform(results if is_stock(transform) else with_blank_label(results))
        results.pop('gt_seg_map', None)
        return {**results, 'img': results['img'], 'seg_fields': []}
    except Exception as error:
        raise InputError(
            f"{type(transform).__name__} of the config's test pipeline failed on {file.path}, "
            f'which is read without labels: {cause(error)}'
        ) from error
