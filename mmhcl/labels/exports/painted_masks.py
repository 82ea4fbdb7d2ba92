"""The masks of an export, in temporary files, so that memory holds one at a time."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import cv2
import numpy as np

from mmhcl.errors import InputError
from mmhcl.images.finding import ImageFile
from mmhcl.images.headers import check_size, read_header
from mmhcl.io.progress import track
from mmhcl.labels.draft_files import MASKS

from .areas import polygon
from .drawings import Drawing, Note, Shape, Size
from .matching import describe
from .painting import paint
from .records import within

_UNSEEN = Note('shapes that cover no pixel')
#: The size of an image as the user's loader gives it, which takes a while.
Measure = Callable[[ImageFile], tuple[int, ...]]


class PaintedMasks:
    """Paints every drawing into ``folder``, and so checks it.

    Attributes:
        pairs: Each image's mask, which holds ``ids``, and 0 where it is unpainted.
        ids: Of each name that a shape has.
        held: The ids in the masks of each of the export's files.
        pixels: How many there are in ``'all'``, ``'unpainted'`` and ``'contested'``.
    """

    def __init__(
        self, drawings: Mapping[ImageFile, Drawing], folder: Path, measure: Measure
    ) -> None:
        self.pairs: dict[ImageFile, Path] = {}
        self.shapes: dict[Path, tuple[int, ...]] = {}
        self.ids: dict[str, int] = {}
        self.held: dict[Path, set[int]] = defaultdict(set)
        self.pixels, self.notes = Counter[str](), Counter[Note]()
        self.is_layered = all(drawing.is_layered for drawing in drawings.values())
        (folder / MASKS).mkdir()  # there, a label may be a draft that a tool has traced
        for number, (image, drawing) in enumerate(track(drawings.items(), 'Painting labels')):
            path = self.pairs[image] = folder / MASKS / f'{number}.png'
            size = self.shapes[path] = _size(image, drawing, measure)
            with within(drawing.source):
                self._paint(drawing, size, path)

    def read(self, path: Path) -> np.ndarray:
        """The HxW ids of one of the masks."""
        return np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED))

    def read_strictly(self, path: Path) -> np.ndarray | None:
        """Without the outlines that its tool adds to polygons, if it does."""
        return self.read(strict) if (strict := _strict(path)).exists() else None

    def _paint(self, drawing: Drawing, size: Size, path: Path) -> None:
        names, has_outlines = set(), False

        def shapes() -> Iterator[Shape]:
            nonlocal has_outlines
            for one in drawing.draw(size):
                if isinstance(one, Note):
                    self.notes[one] += 1
                elif not one.mask.any():
                    self.notes[_UNSEEN] += 1
                else:
                    names.add(one.name)
                    has_outlines |= one.outline is not None
                    yield one

        mask, contested = paint(shapes(), size, self.ids, drawing.is_layered)
        path.write_bytes(cv2.imencode('.png', mask)[1].tobytes())
        unpainted = mask.size - int(np.count_nonzero(mask))
        self.pixels.update(all=mask.size, unpainted=unpainted, contested=contested)
        self.held[drawing.source] |= {self.ids[n] for n in names} | ({0} if unpainted else set())
        if has_outlines:
            mask, _ = paint(_strict_shapes(drawing, size), size, self.ids, drawing.is_layered)
            _strict(path).write_bytes(cv2.imencode('.png', mask)[1].tobytes())


def _strict(path: Path) -> Path:
    return path.with_suffix('.strict.png')


def _strict_shapes(drawing: Drawing, size: Size) -> Iterator[Shape]:
    for one in drawing.draw(size):
        if isinstance(one, Shape) and one.outline is not None:
            one = polygon(one.name, one.outline, size)
        if isinstance(one, Shape):
            yield one


def _size(image: ImageFile, drawing: Drawing, measure: Measure) -> Size:
    size = read_header(image.path).upright_size if os.access(image.path, os.R_OK) else (0, 0)
    if not all(size) or drawing.size not in (None, size):  # the loader has the last word
        height, width = measure(image)
        size = height, width
    if drawing.size and drawing.size != size:
        advice = "Give the images that the tool showed, or export them at the images' own size."
        if drawing.size == size[::-1]:
            advice = 'If the image has an EXIF rotation, the tool must show it turned that way.'
        raise InputError(
            f'Size mismatch: {describe(drawing)} was drawn on {drawing.size[1]}x{drawing.size[0]} '
            f'pixels, but the image {image.path} is {size[1]}x{size[0]}. {advice}'
        )
    check_size(image.path, size)
    return size
