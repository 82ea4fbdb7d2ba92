"""Maps, through rasterio: their bands, their empty pixels and their place on the earth."""

import importlib.util
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from mmhcl.errors import InputError
from mmhcl.io.wording import cause

from .finding import UnreadableImage
from .sidecars import is_envi

INSTALL_ADVICE = 'Install rasterio, which the extra [geo] of mmhcl brings.'
_STRIP_ROWS = 512  # a multiple of the usual blocks, so that none is decoded twice

# A TIFF may have many bands, or a nodata value, and no coordinates.
warnings.filterwarnings('ignore', 'Dataset has no geotransform')


@cache
def has_rasterio() -> bool:
    return importlib.util.find_spec('rasterio') is not None


class Raster:
    """A TIFF or an ENVI raster, read by rows. It holds no open file, to fill no cache of GDAL's.

    Attributes:
        shape: Its height and width.
        roles: What each band shows, in GDAL's words: 'red', 'gray', 'alpha', 'undefined'...
        palette: The RGB colour of each value, if its one band holds indices.
        georeference: Its place on the earth, as arguments of rasterio; empty if it has none.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._driver = path, 'ENVI' if is_envi(path) else 'GTiff'
        with self._open() as file:
            self.shape: tuple[int, int] = file.shape
            self.dtype = np.dtype(file.dtypes[0])
            self.roles: list[str] = [role.name for role in file.colorinterp]
            self.palette = None
            if self.roles[0] == 'palette':
                self.palette = np.array(list(file.colormap(1).values()), np.uint8)[:, :3]
            self.georeference = _georeference(file)
            self._nodata = file.nodata
            self._marks = {flag.name for flag in file.mask_flag_enums[0]}

    def strips(self) -> Iterator[slice]:
        height = self.shape[0]
        return (slice(top, min(top + _STRIP_ROWS, height)) for top in range(0, height, _STRIP_ROWS))

    def read(self, rows: slice) -> np.ndarray:
        """Every band of these rows as it is stored, C x H x W."""
        with self._open() as file:
            return file.read(window=((rows.start, rows.stop), (0, self.shape[1])))

    @property
    def marks_empty_pixels(self) -> bool:
        return 'all_valid' not in self._marks or 'alpha' in self.roles

    def find_empty(self, rows: slice, stored: np.ndarray, alpha_is_data: bool) -> np.ndarray:
        """True where the file's nodata value, mask or alpha band says that ``stored`` is empty.

        GDAL calls the fourth of four 8-bit bands alpha by default, even if it is infrared.
        """
        empty = np.zeros(stored.shape[1:], bool)
        if 'alpha' in self.roles and not alpha_is_data:
            empty |= stored[self.roles.index('alpha')] == 0
        if 'per_dataset' in self._marks and 'alpha' not in self._marks:
            with self._open() as file:
                empty |= (
                    file.read_masks(1, window=((rows.start, rows.stop), (0, self.shape[1]))) == 0
                )
        if self._nodata is not None:
            data = [at for at, role in enumerate(self.roles) if role != 'alpha' or alpha_is_data]
            empty |= holds_nodata([stored[at] for at in data], self._nodata)
        return empty

    @contextmanager
    def _open(self) -> Iterator[Any]:
        if not has_rasterio():
            raise InputError(f'{self.path} is read through rasterio. {INSTALL_ADVICE}')
        import rasterio

        try:
            # Some of GDAL's other formats name further files and URLs to read.
            with rasterio.open(self.path.absolute(), driver=self._driver) as file:
                yield file
        except UnicodeEncodeError as error:
            raise UnreadableImage('rasterio takes only paths in UTF-8', self.path) from error
        except (rasterio.errors.RasterioError, OSError, TypeError, ValueError) as error:
            reason = f'rasterio failed: {cause(error.__cause__ or error)}'
            raise UnreadableImage(reason, self.path) from error


def holds_nodata(bands: Sequence[np.ndarray], nodata: float) -> np.ndarray:
    """True where stored bands are empty, by a map's nodata value."""
    value = bands[0].dtype.type(nodata) if bands[0].dtype.kind == 'f' else nodata
    found = [np.isnan(band) if np.isnan(value) else band == value for band in bands]
    # A 0 in one band is a colour, but -9999 in one band would swamp the others.
    return np.any(found, axis=0) if value < 0 else np.all(found, axis=0)


def encode_mask(
    mask: np.ndarray,
    georeference: Mapping[str, Any],
    nodata: int,
    colours: Mapping[int, Sequence[int]],
) -> bytes:
    """A GeoTIFF of an HxW mask, which a GIS shows in ``colours``, RGB by value."""
    from rasterio.io import MemoryFile

    height, width = mask.shape
    layout = dict(height=height, width=width, count=1, dtype=mask.dtype, nodata=nodata)
    with MemoryFile() as memory:
        with memory.open('GTiff', tiled=True, compress='deflate', **layout, **georeference) as file:
            file.write_colormap(1, {value: tuple(rgb) for value, rgb in colours.items()})
            file.write(mask[None])
        return memory.read()


def _georeference(file: Any) -> dict[str, Any]:
    from rasterio.crs import CRS

    points, points_crs = file.gcps
    found = dict(gcps=points, crs=points_crs or CRS()) if points else {}
    if not points and (file.crs or not file.transform.is_identity):
        found = dict(crs=file.crs, transform=file.transform)
    return {**found, 'rpcs': file.rpcs} if file.rpcs else found
