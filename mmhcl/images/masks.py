"""Which pixels of an image take no part: those under an ignore mask, and empty ones."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

import cv2
import numpy as np

from mmhcl.errors import InputError
from mmhcl.io.paths import user_path

from .finding import ImageFile, find_images
from .headers import check_size, quieten_opencv, read_header

NoData = float | str | Sequence[float | str]


class IgnoreMasks:
    """One mask for all images, or a folder of masks that mirrors them. Non-zero is ignored."""

    def __init__(self, source: str | os.PathLike) -> None:
        self.source = Path(os.path.abspath(user_path(source)))
        if not os.path.exists(self.source):
            raise InputError(f'The ignore mask {self.source} does not exist.')
        self._shared = None if self.source.is_dir() else _read_mask(self.source)
        self._names: dict[str, list[str]] = {}
        if self._shared is None:
            for mask in find_images(self.source, repeats=True):
                self._names.setdefault(os.path.splitext(mask.name)[0], []).append(mask.name)

    def path_for(self, file: ImageFile) -> Path:
        """The mask of an image: its name, with any suffix or with one more."""
        if self._shared is not None:
            return self.source
        # A list file's names may lack folders that the masks have.
        for depth in range(len(PurePosixPath(file.name).parts), len(file.path.parts)):
            name = '/'.join(file.path.parts[-depth:])
            found = self._names.get(name) or self._names.get(os.path.splitext(name)[0], [])
            if name in found or len(found) == 1:
                return self.source / (name if name in found else found[0])
            if found:
                raise InputError(f'{file.name} has several ignore masks: {", ".join(found)}.')
        raise InputError(
            f'{file.name} has no ignore mask of the same name in {self.source}. '
            'An image with nothing to ignore needs an all-black mask.'
        )

    def leave_out(self, files: Sequence[ImageFile], source: object) -> list[ImageFile]:
        """The images of ``source`` without the masks among them."""
        files = [file for file in files if not file.path.is_relative_to(self.source)]
        if not files:
            raise InputError(
                f'There are no images in {source} besides the ignore mask {self.source}.'
            )
        return files

    def check(self, files: Iterable[ImageFile]) -> list[Path]:
        """The mask of each image. It stops if one has none."""
        return [self.path_for(file) for file in files]

    def ignored(self, file: ImageFile, shape: tuple[int, int]) -> np.ndarray:
        """True where the image is ignored. A mask of the same proportions is scaled to it."""
        path = self.path_for(file)
        mask = _read_mask(path) if self._shared is None else self._shared
        if not has_proportions(mask, shape):
            raise InputError(
                f'The ignore mask {path} is {mask.shape[1]}x{mask.shape[0]}, but {file.name} is '
                f'{shape[1]}x{shape[0]}. For images of several shapes, give a folder of masks.'
            )
        return resize_mask(mask, shape)


def has_proportions(mask: np.ndarray, shape: Sequence[int]) -> bool:
    return abs(mask.shape[0] * shape[1] / (mask.shape[1] * shape[0]) - 1) <= 0.01


def resize_mask(mask: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Scale a boolean mask to ``shape``, (h, w)."""
    if mask.shape == tuple(shape):
        return mask
    size = shape[1], shape[0]
    return cv2.resize(mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT).view(bool)


def parse_nodata(nodata: NoData) -> np.ndarray:
    """One value, or one for each band, from numbers or from text such as ``'0,0,255'``."""
    try:
        values = nodata.split(',') if isinstance(nodata, str) else nodata
        return np.array(values, np.float64).ravel()
    except (TypeError, ValueError) as error:
        raise InputError(f'nodata must be a number, or one per band, not {nodata!r}.') from error


def find_empty(file: ImageFile, pixels: np.ndarray, nodata: np.ndarray | None) -> np.ndarray | None:
    """True where every band holds ``nodata``, or any is not finite. None if nowhere."""
    bands = list(np.moveaxis(pixels, 2, 0))  # one at a time, which spares memory on a tile
    empty = np.full(pixels.shape[:2], nodata is not None)
    if nodata is not None:
        for band, value in zip(bands, _per_band(file, pixels, nodata), strict=True):
            empty &= band == value
    if pixels.dtype.kind == 'f':
        for band in bands:
            empty |= ~np.isfinite(band)
    return empty if empty.any() else None


def fill_empty(pixels: np.ndarray, empty: np.ndarray) -> None:
    """Overwrite with each band's mean: -9999 would spread, and a white border skews BatchNorm."""
    filled = ~empty
    for band in np.moveaxis(pixels, 2, 0):
        mean = band.mean(where=filled, dtype=np.float64) if filled.any() else 0
        np.copyto(band, mean, where=empty, casting='unsafe')


def _per_band(file: ImageFile, pixels: np.ndarray, nodata: np.ndarray) -> np.ndarray:
    bands = pixels.shape[2]
    if len(nodata) not in (1, bands):
        raise InputError(f'nodata has {len(nodata)} values, but {file.name} has {bands} bands.')
    with np.errstate(all='ignore'):
        values = nodata.astype(pixels.dtype)
    if pixels.dtype.kind != 'f' and (values != nodata).any():
        raise InputError(
            f'nodata {", ".join(f"{value:g}" for value in nodata)} cannot occur in {file.name}, '
            f"which the config's loader reads as {pixels.dtype}. Give the value as it is loaded."
        )
    return np.broadcast_to(values, bands)


def _read_mask(path: Path) -> np.ndarray:
    try:
        header = read_header(path)
        check_size(path, header.size)
        if header.is_map:
            quieten_opencv()
        data = np.fromfile(path, np.uint8)
        is_jpeg = data[:2].tobytes() == b'\xff\xd8'
        mask = cv2.imdecode(data, cv2.IMREAD_GRAYSCALE if is_jpeg else cv2.IMREAD_UNCHANGED)
    except (OSError, cv2.error):
        mask = None
    if mask is None:
        raise InputError(f'The ignore mask {path} is damaged or is not an image.')
    if is_jpeg:  # compression leaves small values around every edge
        return mask > mask.max() // 2
    if mask.ndim == 2:
        return mask != 0
    marked = np.logical_or(mask[..., 0], mask[..., 1]) | (mask[..., 2] != 0)
    if mask.shape[2] == 4 and not mask[..., 3].all():  # painted on a transparent layer
        painted = mask[..., 3] != 0
        marked &= painted
        return marked if marked.any() else painted
    return marked
