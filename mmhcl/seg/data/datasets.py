"""The unlabelled images that a model adapts to."""

import hashlib
import itertools
import math
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from mmseg.registry import DATASETS
from torch.utils.data import Dataset

from mmhcl.errors import InputError
from mmhcl.images.array_cache import ArrayCache, read_window
from mmhcl.images.bit_depth import torch_type
from mmhcl.images.finding import ImageFile, UnreadableImage, find_images
from mmhcl.images.headers import Header, read_header
from mmhcl.images.label_lookalikes import (
    Texture,
    find_texture,
    flat_among_photos,
    refuse_labels,
    warn_of_labels,
)
from mmhcl.images.masks import NoData
from mmhcl.io.changes import ChangedInput, WatchedFile
from mmhcl.io.paths import user_path
from mmhcl.io.progress import track
from mmhcl.io.wording import abridge, warn
from mmhcl.seg.data.reader import TILE_SIDE, ImageReader, LoadedImage

# Tiles are always cached. Other images of several windows are, until they fill this much disk.
CACHE_BUDGET = 2 << 30
# The rest decode quickly, and are cached only so that a run outlives the loss of their files.
SPARE_BUDGET = 1 << 29
_LARGE_IMAGE_LOCK = threading.Lock()


@dataclass(slots=True)
class _Survey:
    """The little that is kept of an image after the check at start-up."""

    shape: tuple[int, int]
    bands: int
    pixel_bytes: int  # of all bands, as a tensor
    windows: list[tuple[int, int, int, int]]  # top, bottom, left, right
    sources: list[WatchedFile]  # the image, then any ignore mask
    texture: Texture
    is_marked: bool
    cached: tuple[Path, ...]


@DATASETS.register_module()
class TargetImages(Dataset):
    """Windows of images, with no labels and no randomness. Every image is checked at the start.

    An item holds ``inputs`` (C x H x W, in the loader's type and channel order), ``valid``
    (H x W, bool) and its ``index``. Windows without a valid pixel are left out.

    Args:
        images: A folder, a list file or one image.
        pipeline: The image transforms, as from ``image_pipeline``.
        window_size: A larger image is split into an even grid of windows within this (h, w).
        metainfo: The classes and palette, which mmengine saves with each checkpoint.
        ignore_mask: A mask image for all images, or a folder of masks. Non-zero is ignored.
        nodata: The value of empty pixels, or one for each band.
        cache_dir: Where decoded tiles are kept. Defaults to a temporary folder.
        copies: Whether other images are kept there too, for a long run that reads them often.
        tiles, use_rasterio, legacy: As for ``ImageReader``.
        only: The names of the images to take. The others are not opened.
    """

    def __init__(
        self,
        images: str | os.PathLike,
        pipeline: Sequence[dict] | None = None,
        window_size: Sequence[int] = (1024, 1024),
        metainfo: dict | None = None,
        ignore_mask: str | os.PathLike | None = None,
        nodata: NoData | None = None,
        cache_dir: str | os.PathLike | None = None,
        use_rasterio: bool = True,
        tiles: bool | None = None,
        copies: bool = True,
        legacy: bool = False,
        only: Sequence[str] | None = None,
    ) -> None:
        if np.shape(window_size) != (2,) or min(window_size) < 1:
            raise InputError(f'window_size must be (height, width), not {window_size!r}.')
        self.window_size = int(window_size[0]), int(window_size[1])
        self.metainfo = dict(metainfo or {})
        self.reader = ImageReader(pipeline, ignore_mask, nodata, tiles, use_rasterio, legacy)
        self._cache = ArrayCache(cache_dir)
        self._cache_room, self._spare_room = (CACHE_BUDGET, SPARE_BUDGET) if copies else (0, 0)
        self._reported: set[int] = set()  # images whose change has been told
        self._last_read: dict[int, LoadedImage] = {}

        files, wanted = self._find(images), set(only or ())
        files = [file for file in files if only is None or file.name in wanted]
        outcomes = dict(track(self._survey_all(files), 'Checking images', len(files)))
        if not legacy:
            outcomes |= _label_maps(outcomes, are_listed=not user_path(images).is_dir())
        usable = {file: one for file, one in outcomes.items() if isinstance(one, _Survey)}
        self.files, surveys = list(usable), list(usable.values())
        self.skipped = [
            dict(name=file.name, reason=one) for file, one in outcomes.items() if file not in usable
        ]
        self._report(images, usable)

        self.channels = surveys[0].bands
        self.pixel_bytes = surveys[0].pixel_bytes
        self.is_marked = any(survey.is_marked for survey in surveys)  # by the files themselves
        self.fingerprint = self._fingerprint(surveys)
        # Arrays, not objects: forked workers share them without copying.
        self._shapes = np.array([survey.shape for survey in surveys])
        self._windows = np.array(
            [(number, *box) for number, survey in enumerate(surveys) for box in survey.windows]
        )
        self._first_windows = np.cumsum([0, *(len(survey.windows) for survey in surveys)])
        self._sources = [survey.sources for survey in surveys]
        self._cached = {number: one.cached for number, one in enumerate(surveys) if one.cached}

    def __len__(self) -> int:
        return len(self._windows)

    def __getitem__(self, index: int) -> dict:
        inputs, valid = self._arrays(index, self._last_read)
        if valid is None:
            valid = np.ones(inputs.shape[1:], bool)
        return dict(inputs=torch.from_numpy(inputs), valid=torch.from_numpy(valid), index=index)

    def arrays(self, indices: Iterable[int]) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """Each window's pixels, and the valid ones if not all are. Threads may call this at once.

        Windows of one image that follow each other share one decode.
        """
        last_read: dict[int, LoadedImage] = {}
        return (self._arrays(index, last_read) for index in indices)

    def window_box(self, index: int) -> tuple[int, tuple[slice, slice]]:
        """The position in ``files`` of a window's image, and the window's place in it."""
        number, top, bottom, left, right = self._windows[index].tolist()
        return number, (slice(top, bottom), slice(left, right))

    def has_copy(self, number: int) -> bool:
        """Whether an image lies decoded on disk."""
        return number in self._cached

    def windows_of(self, number: int) -> range:
        """The indices of an image's windows."""
        return range(*self._first_windows[number : number + 2])

    @property
    def paths(self) -> list[Path]:
        """Every image and ignore mask that is read."""
        return [source.path for sources in self._sources for source in sources]

    @property
    def digests(self) -> list[str]:
        """The SHA-256 of each of ``files``."""
        return [sources[0].digest for sources in self._sources]

    def name(self, index: int) -> str:
        """The name of the image that a window is from."""
        return self.files[self._windows[index, 0]].name

    def window_shape(self, index: int) -> tuple[int, int]:
        """A window's (h, w), without decoding anything."""
        _, top, bottom, left, right = self._windows[index].tolist()
        return bottom - top, right - left

    def _arrays(self, index: int, last_read: dict) -> tuple[np.ndarray, np.ndarray | None]:
        pixels, valid = self._read_window(*self.window_box(index), last_read)
        inputs = np.array(pixels.transpose(2, 0, 1), torch_type(pixels.dtype), order='C')
        return inputs, None if valid is None else valid.copy()

    def _read_window(
        self, number: int, window: tuple[slice, slice], last_read: dict[int, LoadedImage]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        if number in self._cached:
            with suppress(FileNotFoundError):  # someone cleared the cache: slower, but right
                pixels, *valid = (read_window(path, window) for path in self._cached[number])
                if number not in self._reported and (change := self._change(number)):
                    self._reported.add(number)
                    warn(f'{change}. The run goes on with the copy that it made then.')
                return pixels, valid[0] if valid else None
        if number not in last_read:
            last_read.clear()
            last_read[number] = self._read_again(number)
        image = last_read[number]
        return image.pixels[window], None if image.valid is None else image.valid[window]

    def _read_again(self, number: int) -> LoadedImage:
        try:
            image = self.reader.read(self.files[number])
        finally:  # afterwards, to cover the reading itself
            if change := self._change(number):
                raise ChangedInput(f'{change}. Put it back, and go on with --resume.')
        if image.pixels.shape[:2] != tuple(self._shapes[number]):
            raise InputError(
                f"The config's test pipeline is random: it gives {self.files[number].path} "
                'another size each time.'
            )
        return image

    def _change(self, number: int) -> str | None:
        return next(filter(None, (source.change() for source in self._sources[number])), None)

    def _find(self, images: str | os.PathLike) -> list[ImageFile]:
        files = find_images(images)
        return self.reader.masks.leave_out(files, images) if self.reader.masks else files

    def _survey_all(self, files: list[ImageFile]) -> Iterator[tuple[ImageFile, _Survey | str]]:
        # OpenCV decodes outside the GIL. A user's own loader may not be safe in threads.
        threads = min(8, os.cpu_count() or 1) if self.reader.has_stock_loader else 1
        with ThreadPoolExecutor(threads) as pool:
            survey_each = pool.map if threads > 1 else map
            for start in range(0, len(files), 256):  # in batches, as pending futures are large
                batch = files[start : start + 256]
                yield from zip(batch, survey_each(self._survey, batch), strict=True)

    def _survey(self, file: ImageFile) -> _Survey | str:
        """Decode an image once. Returns what to keep of it, or the reason to skip it."""
        header = Header()
        with suppress(OSError):  # the reader names the fault
            header = read_header(file.path) if os.path.isfile(file.path) else header
        with _LARGE_IMAGE_LOCK if math.prod(header.size) > TILE_SIDE**2 else nullcontext():
            try:
                return self._describe(file, self.reader.read(file))
            except UnreadableImage as error:
                return error.reason
            except FileNotFoundError:
                return 'it vanished while it was checked'

    def _describe(self, file: ImageFile, image: LoadedImage) -> _Survey | str:
        height, width, bands = image.pixels.shape
        windows = [
            (top, bottom, left, right)
            for top, bottom in split_evenly(height, self.window_size[0])
            for left, right in split_evenly(width, self.window_size[1])
            if image.valid is None or image.valid[top:bottom, left:right].any()
        ]
        if not windows:
            return 'every pixel is transparent, nodata or under the ignore mask'
        masks = [self.reader.masks.path_for(file)] if self.reader.masks else []
        return _Survey(
            shape=(height, width),
            bands=bands,
            pixel_bytes=bands * torch_type(image.pixels.dtype).itemsize,
            windows=windows,
            sources=[WatchedFile(path) for path in (file.path, *masks)],
            texture=find_texture(image.rows),
            is_marked=image.is_marked,
            cached=self._keep(image, len(windows)),
        )

    def _keep(self, image: LoadedImage, windows: int) -> tuple[Path, ...]:
        arrays = [image.pixels] if image.valid is None else [image.pixels, image.valid]
        size = sum(array.nbytes for array in arrays)
        if image.is_tile or (windows > 2 and size <= self._cache_room):
            self._cache_room -= size
            return tuple(map(self._cache.store, arrays))
        if size <= self._spare_room:
            self._spare_room -= size
            with suppress(InputError):  # a spare copy is not worth a run
                return tuple(map(self._cache.store, arrays))
        return ()

    def _report(self, images: str | os.PathLike, surveys: dict[ImageFile, _Survey]) -> None:
        """Say what was skipped, and stop if nothing is left."""
        faults = [f'{entry["name"]} ({entry["reason"]})' for entry in self.skipped]
        if not surveys:
            raise InputError(f'None of the images in {images} can be used: {abridge(faults, 3)}.')
        for fault in faults:
            warn(f'Skipped {fault}.')
        warn_of_labels({file: survey.texture for file, survey in surveys.items()})

    def _fingerprint(self, surveys: list[_Survey]) -> str:
        digest = hashlib.sha256()
        for file, survey in zip(self.files, surveys, strict=True):
            digest.update(f'{file.name!a} {survey.sources[0].digest}\n'.encode())
        masks = {mask.path: mask.digest for survey in surveys for mask in survey.sources[1:]}
        digest.update(''.join(masks.values()).encode())
        if self.reader.nodata is not None:
            digest.update(repr(self.reader.nodata.tolist()).encode())
        if self.is_marked:  # where marks were not read, the windows differ
            digest.update(b'marked')
        return digest.hexdigest()


def _label_maps(outcomes: dict[ImageFile, _Survey | str], are_listed: bool) -> dict:
    """The reason to skip each file that may be one. Stops at those that evidently are."""
    textures = {file: one.texture for file, one in outcomes.items() if isinstance(one, _Survey)}
    refuse_labels(textures, are_listed)
    reason = 'it looks like a label map; to use it, give the images in a list file'
    return {} if are_listed else dict.fromkeys(flat_among_photos(textures), reason)


def window_size_for(crop_size: Sequence[int]) -> list[int]:
    """An even split of a larger image must still leave room for a crop."""
    return [max(2 * side, 640) for side in crop_size]


def split_evenly(length: int, limit: int) -> Iterator[tuple[int, int]]:
    """The fewest near-equal spans, none longer than ``limit``, that cover ``length``."""
    count = math.ceil(length / limit)
    return itertools.pairwise(length * step // count for step in range(count + 1))
