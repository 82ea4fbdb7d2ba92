"""Telling a photograph, which the test pipeline resizes, from a tile, which keeps its scale.

An aerial config's ``Resize`` is meant for patches that were cut beforehand, and would ruin a map.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import cv2
import numpy as np

from mmhcl.errors import InputError
from mmhcl.images.finding import ImageFile
from mmhcl.images.headers import Header
from mmhcl.images.sidecars import gives_place
from mmhcl.io.wording import tell
from mmhcl.seg.data.samples import Sample

_PHOTO_SUFFIXES = ('.jpg', '.jpeg', '.jpe', '.jfif', '.png', '.bmp', '.webp', '.avif', '.heic')
_MILD_SHRINKAGE = 2.05  # patches are often halved on purpose
_STRONG_SHRINKAGE = 4
_PATCH_SIDE = 1_500  # an image with a shorter side is no map or slide, unless it has coordinates


@dataclass
class TileRule:
    """``tiles`` and ``legacy`` are those of ``ImageReader``."""

    tiles: bool | None = None
    legacy: bool = False
    _has_told: bool = False
    _photos: set[ImageFile] = field(default_factory=set)  # so that each is judged once

    def steps_for(
        self, file: ImageFile, header: Header, is_large: bool, steps: list[Callable]
    ) -> list[Callable]:
        """The steps that this image goes through."""
        is_tile = self.tiles
        if is_tile is None:
            is_tile = is_large and (
                not header.is_from_camera if self.legacy else _is_georeferenced(file, header)
            )
        if not is_tile:
            return steps
        kept = [step for step in steps if self._suits_a_tile(step, is_large)]
        if len(kept) < len(steps) and not self._has_told:
            self._has_told = True
            tell(f"Tiles such as {file.name} keep their scale, without the test pipeline's resize.")
        return kept

    def check_step(
        self, step: Callable, header: Header, given: Sample, is_large: bool, shrinkage: float
    ) -> None:
        """Stop and ask, if a step has shrunk an image that may be a tile."""
        is_decided = self.tiles is not None or self.legacy or self._suits_a_tile(step, is_large)
        if is_decided or shrinkage <= _MILD_SHRINKAGE:
            return
        file, pixels = given.file, given.pixels
        if file not in self._photos and (sign := _sign(file, header, is_large, pixels, shrinkage)):
            raise InputError(
                f"{file.path} is {pixels.shape[1]}x{pixels.shape[0]}, and the config's test "
                f'pipeline shrinks it {shrinkage:.1f} times, but {sign}. Pass --tiles if the model '
                'was trained on patches of such images, at their own scale, or --no-tiles if it '
                'was trained on whole images, resized.'
            )
        self._photos.add(file)

    def _suits_a_tile(self, step: Callable, is_large: bool) -> bool:
        if not any('Resize' in cls.__name__ for cls in type(step).__mro__):
            return True
        if self.legacy:
            return False
        if type(step).__name__ == 'ResizeToMultiple':
            return not is_large  # which is seen in windows
        # A factor means the same for an image of any size.
        factor = getattr(step, 'scale_factor', None)
        return bool(factor and not getattr(step, 'scale', None) and np.any(np.not_equal(factor, 1)))


def _is_georeferenced(file: ImageFile, header: Header) -> bool:
    return header.has_coordinates or gives_place(file.path)


def _sign(
    file: ImageFile, header: Header, is_large: bool, pixels: np.ndarray, shrinkage: float
) -> str | None:
    """What suggests that an image is a tile, if anything does."""
    if _is_georeferenced(file, header):
        return 'it has coordinates'
    is_sizeable = min(pixels.shape[:2]) >= _PATCH_SIDE and shrinkage >= _STRONG_SHRINKAGE
    if header.is_from_camera or not (is_large or is_sizeable):
        return None
    if is_large and not file.name.lower().endswith(_PHOTO_SUFFIXES):
        return 'it is in a format of maps and scans'
    return 'that erases most of what it shows' if _is_erased(pixels, shrinkage) else None


def _is_erased(pixels: np.ndarray, shrinkage: float) -> bool:
    """A photograph varies mostly over long distances, and a map or a slide over short ones."""
    band = pixels[..., pixels.shape[2] // 2].astype(np.float32)
    size = [max(round(side / shrinkage), 1) for side in band.shape[::-1]]
    return bool(cv2.resize(band, size, interpolation=cv2.INTER_AREA).var() < band.var() / 2)
