"""Where a transform, or a whole pipeline, puts the pixels of an image."""

from dataclasses import dataclass, field

import cv2
import numpy as np

Shape = tuple[int, int]
Box = tuple[slice, slice]


@dataclass(frozen=True)
class Placement:
    """Resizing, padding, cropping, mirroring and quarter turns, in any order.

    Attributes:
        before, after: The (h, w) of the source and of the result.
        matrix: Takes a point (y, x, 1) of the source to the result. Pixels lie between integers.
        kept: Two corners of what is left of the source, in its own coordinates.
    """

    before: Shape
    after: Shape
    matrix: np.ndarray = field(compare=False)
    kept: np.ndarray = field(compare=False)

    @classmethod
    def of(cls, before: Shape, after: Shape, matrix: np.ndarray) -> 'Placement':
        """One step, which keeps whatever lands inside its result."""
        seen = _corners(np.linalg.inv(matrix), np.array([(0, 0), after]))
        return cls(before, after, matrix, seen.clip(0, before))

    @classmethod
    def whole(cls, before: Shape, after: Shape | None = None) -> 'Placement':
        """The source, stretched over the result."""
        after = after or before
        return cls.of(before, after, np.diag([*np.divide(after, before), 1]))

    def transposed(self) -> 'Placement':
        """The same result, from a source whose rows are this one's columns."""
        before = self.before[1], self.before[0]
        return Placement(before, self.after, self.matrix[:, [1, 0, 2]], self.kept[:, ::-1])

    def then(self, step: 'Placement') -> 'Placement':
        """This, followed by ``step``."""
        kept = _corners(np.linalg.inv(self.matrix), step.kept).clip(*self.kept)
        return Placement(self.before, step.after, step.matrix @ self.matrix, kept)

    @property
    def region(self) -> Box:
        """The part of the source that the result shows."""
        return _box(self.kept)

    @property
    def window(self) -> Box:
        """The part of the result that shows the source. The rest is padding."""
        return _box(_corners(self.matrix, self.kept))

    @property
    def is_padded(self) -> bool:
        return size(self.window) != self.after

    @property
    def is_cropped(self) -> bool:
        return size(self.region) != self.before

    @property
    def shrinkage(self) -> float:
        """How many times smaller things are in the result."""
        return float(abs(np.linalg.det(self.matrix)) ** -0.5)

    @property
    def turned_size(self) -> Shape:
        """The size of ``region``, the way up that it lies in the result."""
        height, width = size(self.region)
        return (width, height) if self.swaps_axes else (height, width)

    def carry(self, valid: np.ndarray | None) -> np.ndarray | None:
        """Take a mask of the source (None if all true) to the result, where padding is false."""
        if valid is None and not self.is_padded:
            return None
        carried = np.zeros(self.after, bool)
        if valid is None:
            carried[self.window] = True
            return carried
        part = valid[self.region].view(np.uint8)
        part = np.flip(part.T if self.swaps_axes else part, self._mirrored_axes)
        # As mmseg resizes a label.
        carried[self.window] = cv2.resize(
            np.ascontiguousarray(part), size(self.window)[::-1], interpolation=cv2.INTER_NEAREST
        )
        return carried

    def turn_back(self, part: np.ndarray) -> np.ndarray:
        """Undo any mirroring and turning of a picture of ``window``, at whatever scale."""
        part = np.flip(part, self._mirrored_axes)
        return part.swapaxes(0, 1) if self.swaps_axes else part

    @property
    def swaps_axes(self) -> bool:
        return bool(self.matrix[0, 0] == 0)

    @property
    def _mirrored_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in (0, 1) if self.matrix[axis, :2].sum() < 0)


def size(box: Box) -> Shape:
    return box[0].stop - box[0].start, box[1].stop - box[1].start


def _corners(matrix: np.ndarray, corners: np.ndarray) -> np.ndarray:
    return np.sort(corners @ matrix[:2, :2].T + matrix[:2, 2], axis=0)


def _box(corners: np.ndarray) -> Box:
    (top, left), (bottom, right) = np.floor(corners + 0.5).astype(int).tolist()
    return slice(top, max(bottom, top + 1)), slice(left, max(right, left + 1))
