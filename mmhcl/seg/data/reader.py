"""Reading an image as the user's own test pipeline does, and refusing what that would misread."""

import importlib.util
import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from typing import Any, cast

import numpy as np
from mmcv.transforms import LoadImageFromFile

from mmhcl.errors import InputError
from mmhcl.images.bit_depth import check_16_bit_range, refuse_narrowing
from mmhcl.images.finding import ImageFile, UnreadableImage, is_medical
from mmhcl.images.headers import Header, check_size, quieten_opencv, read_header
from mmhcl.images.label_lookalikes import some_rows
from mmhcl.images.marks import find_nodata, find_transparent, is_transparent
from mmhcl.images.masks import (
    IgnoreMasks,
    NoData,
    fill_empty,
    find_empty,
    has_proportions,
    parse_nodata,
    resize_mask,
)
from mmhcl.images.rasters import INSTALL_ADVICE, Raster, has_rasterio
from mmhcl.images.sidecars import raw_header
from mmhcl.io.wording import cause, warn
from mmhcl.seg.configs.steps import build_step, is_stock, type_name
from mmhcl.seg.data.bands import BandCheck
from mmhcl.seg.data.listing import LookUpInDataset
from mmhcl.seg.data.maps import (
    LoadRasterBandsFromFile,
    MapPixels,
    WindowedPixels,
    as_results,
    can_stand_in_for,
    find_marked,
)
from mmhcl.seg.data.moves import MoveFinder
from mmhcl.seg.data.placement import Placement, Shape
from mmhcl.seg.data.samples import Sample
from mmhcl.seg.data.tiles import TileRule

# An image with both sides above TILE_SIDE, or more than TILE_PIXELS, is large.
TILE_SIDE = 4_000
TILE_PIXELS = 32_000_000
_META_KEYS = ('img_path', 'img_shape', 'pad_shape', 'scale_factor')


@dataclass
class LoadedImage:
    """An image as the test pipeline would hand it to ``PackSegInputs``."""

    pixels: np.ndarray  # H x W x C
    valid: np.ndarray | None  # H x W, bool; None when every pixel counts
    original_shape: tuple[int, int]
    is_tile: bool  # still so large that it must be handled in windows
    placement: Placement  # where the pipeline has put the file's pixels
    meta: dict  # what else the model would be told
    rows: np.ndarray  # some of the loader's, before any step has blurred them
    empty: np.ndarray | None = None  # at the original size: true where nodata, or ignored
    georeference: dict = field(default_factory=dict)  # as in Raster
    is_marked: bool = False  # whether the file itself marks pixels as empty

    def padded(self, shape: Shape) -> 'LoadedImage':
        """With black below it and to its right, up to ``shape``."""
        move = Placement.of(self.placement.after, shape, np.eye(3))
        pixels = np.zeros((*shape, self.pixels.shape[2]), self.pixels.dtype)
        pixels[move.window] = self.pixels[:]
        placement = self.placement.then(move)
        return replace(self, pixels=pixels, valid=move.carry(self.valid), placement=placement)


class ImageReader:
    """Runs a pipeline of image transforms, from the loader on.

    Args:
        pipeline: Transform configs, as from ``image_pipeline``. Defaults to the stock loader.
        ignore_mask: A mask image for all images, or a folder of masks. Non-zero is ignored.
        nodata: The value of empty pixels, or one for each band in the file's order.
        tiles: Whether the images keep their own scale, without the pipeline's resize. By default
            the large ones with coordinates do, and one that may be a tile is an error.
        use_rasterio: If false, images are read as they are where rasterio is missing.
        legacy: Read as release 0.1 did, so that a run that it began keeps its windows.
    """

    def __init__(
        self,
        pipeline: Sequence[dict] | None = None,
        ignore_mask: str | os.PathLike | None = None,
        nodata: NoData | None = None,
        tiles: bool | None = None,
        use_rasterio: bool = True,
        legacy: bool = False,
    ) -> None:
        steps = list(pipeline or [dict(type='LoadImageFromFile')])
        has_look_up = type_name(steps[0]) == LookUpInDataset.__name__
        self._look_up = build_step(steps.pop(0)) if has_look_up else dict
        self.transforms = list(map(build_step, [_without_gdal(steps[0]), *steps[1:]]))
        self.masks = None if ignore_mask is None else IgnoreMasks(ignore_mask)
        self.nodata = None if nodata is None else parse_nodata(nodata)

        loader = self.transforms[0]
        self.has_stock_loader = type(loader) is LoadImageFromFile
        self._is_tifffile = getattr(loader, 'imdecode_backend', None) == 'tifffile'
        self._gives_bgr = self.has_stock_loader and not self._is_tifffile
        self._gives_8_bits = self._gives_bgr and str(loader.color_type).startswith(
            ('color', 'gray')
        )
        self._keeps_values = self.has_stock_loader and not self._gives_8_bits
        self._has_own_steps = not all(map(is_stock, self.transforms[1:]))
        self._use_rasterio, self._legacy = use_rasterio, legacy
        self._tiles, self._moves = TileRule(tiles, legacy), MoveFinder()
        self._bands = BandCheck(self._keeps_values and not self._has_own_steps)

    def read(self, file: ImageFile, by_windows: bool = False) -> LoadedImage:
        """Read one image. ``UnreadableImage`` concerns it alone; ``InputError`` ends a run.

        With ``by_windows``, a map that is a tile stays on disk until its pixels are sliced, unless
        a step of the pipeline needs it whole.
        """
        header = self._check_header(file)
        raster = self._as_raster(file, header)
        loader, *steps = self.transforms
        # Steps of the user's own expect the bands where tifffile puts them.
        expects_planes = self._is_tifffile and header.is_planar and self._has_own_steps
        marked: np.ndarray | None
        if raster is not None and can_stand_in_for(loader) and not expects_planes:
            source = MapPixels(raster, loader)
            is_large = _is_large(raster.shape)
            if by_windows and is_large and not self._tiles.steps_for(file, header, True, steps):
                return self._read_by_windows(file, source)
            pixels, marked = source.load()
            loaded = as_results(str(file.path), pixels)
            sample = Sample(file, self._look_up(dict(loaded, seg_fields=[])))
        else:
            results, steps = self._load(file)
            size = raster.shape if raster else header.upright_size
            sample = Sample.loaded(file, results, size, steps)
            check_size(file.path, sample.size)
            if header.sample_type == 'uint16':
                check_16_bit_range(file.path, sample.pixels, check_clipping=self._gives_8_bits)
            marked = self._find_marked(sample, header, raster)
        if header.has_alpha and not self._legacy:
            marked = _union(marked, self._find_dropped_alpha(sample, header, steps))

        stored_type = header.sample_type if any(header.size) else sample.pixels.dtype.name
        image = self._transform(sample, header, steps, marked)
        if not (self._legacy or self._gives_8_bits):
            self._bands.add(file, stored_type, some_rows(image.pixels))
        if raster is not None and raster.shape == image.original_shape:
            image.georeference = raster.georeference
        elif raster is not None:
            _tell_of_maps("the config's loader changes their size.")
        return image

    def _transform(
        self, sample: Sample, header: Header, steps: list[Callable], marked: np.ndarray | None
    ) -> LoadedImage:
        """Fill what is empty, and take the loader's image through the steps."""
        file, shape = sample.file, sample.size
        empty = _union(marked, self._find_empty(file, sample.pixels), self._ignored(file, shape))
        valid = None if empty is None else ~empty
        if empty is not None:
            sample.results['img'] = np.require(sample.results['img'], requirements='W')
            fill_empty(sample.pixels, empty)

        rows, is_large = some_rows(sample.pixels), _is_large(shape)
        placement = Placement.whole(shape)
        for step in self._tiles.steps_for(file, header, is_large, steps):
            before, sample = sample, sample.after(step)
            move = self._moves.find(step, before, sample)
            self._tiles.check_step(step, header, before, is_large, move.shrinkage)
            placement, valid = placement.then(move), move.carry(valid)
            if before.bands_first and move.swaps_axes and not header.is_map:
                # The file was bands x width x height, and its labels lie as this step leaves it.
                placement, empty = placement.transposed(), None if empty is None else empty.T
        meta = {key: sample.results[key] for key in _META_KEYS if key in sample.results}
        meta['img_shape'] = tuple(meta.get('img_shape', placement.after)[:2])  # less any bands
        return LoadedImage(
            sample.pixels,
            valid=None if valid is None or valid.all() else valid,
            original_shape=placement.before,
            is_tile=is_large and _is_large(placement.after),
            placement=placement,
            meta=meta,
            rows=rows,
            empty=empty,
            is_marked=_union(marked) is not None,
        )

    def _find_marked(
        self, sample: Sample, header: Header, raster: Raster | None
    ) -> np.ndarray | None:
        """What the file marks as empty, where the config's loader has read it."""
        path, bands = sample.file.path, sample.pixels.shape[2]
        if raster is not None:
            found = [find_marked(raster, bands)]
        elif self._legacy:
            return None
        else:
            found = [find_nodata(path, header, sample.pixels if self._keeps_values else None)]
            if header.has_alpha and bands in (1, 3):
                flag = getattr(self.transforms[0], 'color_type', 'color')
                found.append(find_transparent(path, header, upright=flag in ('color', 'grayscale')))
        if (marked := _union(*found)) is None:
            return None
        if not has_proportions(marked, sample.size):
            raise InputError(
                f"{path} marks some pixels as empty, but the config's loader changes its "
                "proportions, so they can't be found. Resize or crop in a step of its own."
            )
        return resize_mask(marked, sample.size)

    def _find_dropped_alpha(
        self, sample: Sample, header: Header, steps: list[Callable]
    ) -> np.ndarray | None:
        """The transparent pixels, if the loader keeps the alpha band and a step drops it."""
        if not self._has_own_steps or sample.pixels.shape[2] not in (2, 4):
            return None
        if not (transparent := is_transparent(sample.pixels[..., -1], header)).any():
            return None
        as_it_is, opaque = sample.copy(), sample.copy()
        opaque.pixels[transparent, -1] = 255
        one, other = (reduce(Sample.after, steps, start).pixels for start in (as_it_is, opaque))
        return transparent if np.array_equal(one, other) else None

    def _as_raster(self, file: ImageFile, header: Header) -> Raster | None:
        """The file as rasterio opens it, if it is a map, or a TIFF that the loader can't read."""
        if header.is_map:
            quieten_opencv()  # a user's own loader may call it
        if not self._use_rasterio:
            return None
        is_beyond_opencv = self._gives_bgr and header.tiff_bands > 4
        if is_beyond_opencv or type(self.transforms[0]) is LoadRasterBandsFromFile:
            return Raster(file.path)
        if not header.is_map or header.is_stack:
            return None
        if not has_rasterio():
            _tell_of_maps(f'that takes rasterio. {INSTALL_ADVICE}')
            return None
        return Raster(file.path)

    def _read_by_windows(self, file: ImageFile, source: MapPixels) -> LoadedImage:
        """One pass over the file finds its empty pixels, and the means that fill them."""
        shape = source.raster.shape
        empty, sums = np.zeros(shape, bool), np.zeros(source.shape[2])
        if self.masks is not None:
            empty |= self.masks.ignored(file, shape)
        is_marked = False
        for rows, pixels, marked in source.scan():
            is_marked |= bool(marked.any())
            if (found := _union(marked, self._find_empty(file, pixels))) is not None:
                empty[rows] |= found
            kept = ~empty[rows]
            sums += [band.sum(where=kept, dtype=np.float64) for band in np.moveaxis(pixels, 2, 0)]
        missing = int(np.count_nonzero(empty))
        whole = cast(np.ndarray, WindowedPixels(source, empty, sums / max(empty.size - missing, 1)))
        sampled = some_rows(whole)
        if not self._gives_8_bits:
            self._bands.add(file, source.raster.dtype.name, sampled)
        return LoadedImage(
            whole,
            valid=~empty if missing else None,
            original_shape=shape,
            is_tile=True,
            placement=Placement.whole(shape),
            meta=dict(img_path=str(file.path), img_shape=shape),
            rows=sampled,
            empty=empty if missing else None,
            georeference=source.raster.georeference,
            is_marked=is_marked,
        )

    def _find_empty(self, file: ImageFile, pixels: np.ndarray) -> np.ndarray | None:
        return find_empty(file, pixels, self._nodata_in_loaded_order())

    def _ignored(self, file: ImageFile, shape: tuple[int, int]) -> np.ndarray | None:
        return None if self.masks is None else self.masks.ignored(file, shape)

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
        try:
            return self._load_from(file, str(file.path))
        except UnreadableImage:
            # GDAL opens an ENVI raster by its values, and Spectral Python by its header.
            if (header := raw_header(file.path)) is not None:
                with suppress(UnreadableImage):
                    return self._load_from(file, str(header))
            raise

    def _load_from(self, file: ImageFile, path: str) -> tuple[dict, list[Callable]]:
        # For a loader that insists on reading a label as well, the image stands in.
        results: Any = dict(
            img_path=path, seg_map_path=path, seg_fields=[], reduce_zero_label=False, label_map=None
        )
        results, remaining = self._look_up(results), list(self.transforms)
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
        if self.nodata is not None and self._gives_bgr and len(self.nodata) in (3, 4):
            return np.concatenate([self.nodata[2::-1], self.nodata[3:]])
        return self.nodata


def _without_gdal(loader: dict) -> dict:
    """mmseg's loader for many bands needs GDAL's own bindings, which pip can seldom install."""
    if type_name(loader) != 'LoadSingleRSImageFromFile' or importlib.util.find_spec('osgeo'):
        return loader
    return dict(type='LoadRasterBandsFromFile', to_float32=loader.get('to_float32', True))


@cache  # said once, not for each image
def _tell_of_maps(reason: str) -> None:
    warn(f"The maps' coordinates are not passed on to their masks: {reason}")


def _is_large(shape: tuple[int, int]) -> bool:
    return min(shape) > TILE_SIDE or math.prod(shape) > TILE_PIXELS


def _union(*masks: np.ndarray | None) -> np.ndarray | None:
    """True where any of them is. None if nowhere."""
    found = [mask for mask in masks if mask is not None and mask.any()]
    return reduce(np.logical_or, found) if found else None
