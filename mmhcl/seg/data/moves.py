"""Finding out how a transform moves pixels, by giving it ramps that tell each pixel's position."""

from collections.abc import Callable

import numpy as np
from mmcv.transforms import Pad

from mmhcl.errors import InputError
from mmhcl.seg.configs.steps import is_stock, with_blank_label
from mmhcl.seg.data.placement import Placement, Shape

_DARK, _BRIGHT = 64.5, 192.5  # halves show whether a step keeps fractions
_SMALL = 128  # the longer side of a probe that need only show mirroring and turning


class MoveFinder:
    """Probes each transform once for each size of image."""

    def __init__(self) -> None:
        self._known: dict[tuple, Placement] = {}

    def find(self, step: Callable, shape: tuple[int, ...], result: tuple[int, ...]) -> Placement:
        """What ``step`` did to an image of ``shape`` to give it the shape ``result``."""
        before, after = (shape[0], shape[1]), (result[0], result[1])
        if is_stock(step) and 'Resize' in type(step).__name__:
            return Placement.whole(before, after)
        if type(step) is Pad:
            return Placement.of(before, after, np.eye(3))
        key = id(step), shape, after
        if key not in self._known:
            self._known[key] = _find(step, before, after, shape[2:])
        return self._known[key]


def _find(step: Callable, before: Shape, after: Shape, bands: tuple[int, ...]) -> Placement:
    """Where the probes tell nothing, the answer is mmseg's own assumption: a plain resize."""
    if before != after:
        matrix = _measure(step, (*before, *bands), after)
        return (
            Placement.whole(before, after)
            if matrix is None
            else Placement.of(before, after, matrix)
        )
    height, width = (max(side * _SMALL // max(before), 8) for side in before)
    matrix = _measure(step, (height, width, *bands), (height, width))
    if matrix is None:
        return Placement.whole(before)
    linear = np.sign(matrix[:2, :2])
    if linear[0, 0] == 0 and before[0] != before[1]:
        raise _cannot_undo(step)
    shift = (linear.sum(1) < 0) * np.array(before)
    return Placement.of(before, after, np.block([[linear, shift[:, None]], [0, 0, 1]]))


def _measure(step: Callable, shape: tuple[int, ...], after: Shape) -> np.ndarray | None:
    """The matrix of a ``Placement``."""

    def run(values: np.ndarray | float, dtype: type) -> np.ndarray:
        image: np.ndarray = np.empty(shape, dtype)
        image.T[...] = np.transpose(values)
        sample = dict(img=image, img_shape=shape[:2], ori_shape=shape[:2], img_path='')
        try:
            result = np.atleast_3d(step(with_blank_label(sample))['img'])[..., 0]
        except Exception:  # it takes no such image
            return np.zeros(after)
        return result.astype(np.float32) if result.shape == after else np.zeros(after)

    matrix = None
    for dtype in (np.float32, np.uint8):  # floats are exact, but not every step takes them
        dark, bright = run(_DARK, dtype), run(_BRIGHT, dtype)
        content = np.abs(bright - dark) > 1e-3  # padding is the same in both
        if not content.any():
            continue
        rows, columns = (np.flatnonzero(content.any(axis)) for axis in (1, 0))
        centre = int(np.median(rows)), int(np.median(columns))
        ramps = [(np.arange(side) + 0.5) * 255 / side for side in shape[:2]]
        if dtype is np.uint8:
            ramps = [ramp.round() for ramp in ramps]
        outputs = [run(ramps[0][:, None], dtype), run(ramps[1][None], dtype)]
        if np.allclose([dark[centre], bright[centre]], np.array([_DARK, _BRIGHT], dtype)):
            if (fitted := _fit(step, outputs, content, centre, shape)) is not None:
                return fitted
        elif matrix is None:  # it changes values too, so they tell no positions
            matrix = np.eye(3)
            for axis, inside in enumerate((rows, columns)):
                matrix[axis, [axis, 2]] = (inside[-1] + 1 - inside[0]) / shape[axis], inside[0]
    return matrix


def _fit(
    step: Callable, ramps: list[np.ndarray], content: np.ndarray, centre: Shape, shape: tuple
) -> np.ndarray | None:
    """From what has become of a ramp down the source and of one across it."""
    matrix = np.diag([0.0, 0.0, 1.0])
    lines = (slice(None), centre[1]), (centre[0], slice(None))  # down the result, and across it
    for source_axis, ramp in enumerate(ramps):
        spans = [np.ptp(ramp[line][content[line]]) if content[line].any() else 0 for line in lines]
        if min(spans) > 4:
            raise _cannot_undo(step)
        axis, side = int(np.argmax(spans)), shape[source_axis]
        values = ramp[lines[axis]]
        inside = _longest_slope(values, content[lines[axis]])
        if len(inside) < 2 or np.ptp(values[inside]) == 0:
            return None
        slope, start = np.polyfit(inside + 0.5, values[inside], 1)
        if np.abs(slope * (inside + 0.5) + start - values[inside]).max() > 1 + 255 / side:
            return None
        # The source's two edges lie between pixels of the result.
        first, last = np.round((np.array([0, 255]) - start) / slope)
        matrix[axis, [source_axis, 2]] = (last - first) / side, first
    return matrix if np.linalg.det(matrix) else None


def _longest_slope(values: np.ndarray, content: np.ndarray) -> np.ndarray:
    """The positions of the image itself, without padding that repeats or reflects it."""
    positions = np.flatnonzero(content)
    steps = np.diff(values[positions])
    moving = np.flatnonzero(np.abs(steps) > 1e-4)
    runs = np.split(moving, np.flatnonzero(np.diff(np.sign(steps[moving]))) + 1)
    run = max(runs, key=len)
    return positions[run[0] + 1 : run[-1] + 1] if len(run) else run


def _cannot_undo(step: Callable) -> InputError:
    return InputError(
        f"{type(step).__name__} of the config's test pipeline rotates or warps the image in a way "
        "that can't be undone, so masks would not fit it. Take that step out."
    )
