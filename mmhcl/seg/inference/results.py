"""The files that show one image's prediction."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mmhcl.evaluation.drawing import overlay, visible
from mmhcl.images.rasters import encode_mask
from mmhcl.io.outputs import write_bytes, write_image
from mmhcl.seg.data.reader import LoadedImage


class ResultWriter:
    """Writes ``classes``, which are a ``Predictor``'s, under the ``ids`` and ``palette`` given."""

    def __init__(self, ids: Sequence[int], palette: Sequence[Sequence[int]]) -> None:
        self.ids, self.palette = ids, palette

    def write_mask(self, path: Path, image: LoadedImage, classes: np.ndarray) -> None:
        has_gaps = image.empty is not None or image.placement.is_cropped
        write_image(path, self._mask(image, classes, has_gaps))

    def write_geotiff(self, path: Path, image: LoadedImage, classes: np.ndarray) -> None:
        mask = self._mask(image, classes, spare_an_id=True)
        colours = dict(zip(self.ids, visible(self.palette), strict=True))
        write_bytes(path, encode_mask(mask, image.georeference, np.iinfo(mask.dtype).max, colours))

    def write_overlay(self, path: Path, image: LoadedImage, classes: np.ndarray) -> None:
        placement = image.placement
        shown = placement.turn_back(image.pixels[(*placement.window, slice(3))])
        picture = overlay(shown, classes, self.palette)
        if image.empty is not None:
            np.copyto(picture, 0, where=image.empty[placement.region][..., None])
        write_image(path, picture)

    def _mask(self, image: LoadedImage, classes: np.ndarray, spare_an_id: bool) -> np.ndarray:
        """What is empty, or cropped away, gets the type's largest id, which is the ignored one."""
        dtype = np.min_scalar_type(max(self.ids) + spare_an_id)
        mask = np.full(image.original_shape, np.iinfo(dtype).max, dtype)
        mask[image.placement.region] = np.array(self.ids, dtype)[classes]
        if image.empty is not None:
            mask[image.empty] = np.iinfo(dtype).max
        return mask
