"""Finding out how a transform moves pixels, by giving it images that tell their positions."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from mmcv.transforms import Pad

from mmhcl.errors import InputError
from mmhcl.seg.configs.steps import is_stock, with_blank_label
from mmhcl.seg.data.placement import Placement, Shape
from mmhcl.seg.data.samples import Sample

_DARK, _BRIGHT = 64.5, 192.5  # halves show whether a step keeps fractions
_SMALL = 128  # the longer side of a probe that need only show mirroring and turning


class MoveFinder:
    """Probes each transform once for each size of image."""

    def __init__(self) -> None:
        self._known: dict[tuple, Placement] = {}

    def find(self, step: Callable, given: Sample, result: Sample) -> Placement:
        """What ``step`` did to one sample, to make the other."""
        if is_stock(step) and 'Resize' in type(step).__name__:
            return Placement.whole(given.size, result.size)
        if type(step) is Pad:
            return Placement.of(given.size, result.size, np.eye(3))
        bands = given.pixels.shape[2 : np.ndim(given.results['img'])]
        probe = _Probe(step, given.size, result.size, bands, given.bands_first, result.bands_first)
        key = id(step), given.size, bands, result.size
        if key not in self._known:
            self._known[key] = _find(probe)
        return self._known[key]


@dataclass(frozen=True)
class _Probe:
    """A step, with the form of the images that it takes and gives."""

    step: Callable
    before: Shape
    after: Shape
    bands: tuple[int, ...]  # none for a plain grey image
    takes_bands_first: bool
    gives_bands_first: bool

    def run(self, values: np.ndarray | float, dtype: type, axis: int = 0) -> np.ndarray:
        """One band of the result, for an image that has ``values`` along an axis."""
        image: np.ndarray = np.empty((*self.before, *self.bands), dtype)
        image.swapaxes(0, axis).T[...] = values
        image = np.ascontiguousarray(np.moveaxis(image, 2, 0)) if self.takes_bands_first else image
        sample = dict(img=image, img_shape=self.before, ori_shape=self.before, img_path='')
        with suppress(Exception), np.errstate(all='ignore'):  # it may take no such image
            result = np.atleast_3d(self.step(with_blank_label(sample))['img'])
            band = result[0] if self.gives_bands_first else result[..., 0]
            if band.shape == self.after:
                return np.nan_to_num(band.astype(np.float32), posinf=0, neginf=0)
        return np.zeros(self.after, np.float32)


def _find(probe: _Probe) -> Placement:
    """Where the probes tell nothing, the answer is mmseg's own assumption: a plain resize."""
    before, after = probe.before, probe.after
    if before != after:
        matrix = _measure(probe)
        if matrix is None:
            return Placement.whole(before, after)
        return Placement.of(before, after, matrix)
    height, width = (max(side * _SMALL // max(before), 8) for side in before)
    matrix = _measure(replace(probe, before=(height, width), after=(height, width)))
    if matrix is None:
        return Placement.whole(before)
    linear = np.sign(matrix[:2, :2])
    if linear[0, 0] == 0 and before[0] != before[1]:
        raise _cannot_undo(probe.step)
    shift = (linear.sum(1) < 0) * np.array(before)
    return Placement.of(before, after, np.block([[linear, shift[:, None]], [0, 0, 1]]))


def _measure(probe: _Probe) -> np.ndarray | None:
    """The matrix of a ``Placement``."""
    matrix = None
    for dtype in (np.float32, np.uint8):  # floats are exact, but not every step takes them
        dark, bright = probe.run(_DARK, dtype), probe.run(_BRIGHT, dtype)
        content = np.abs(bright - dark) > 1e-3  # padding is the same in both
        levels = np.array([_DARK, _BRIGHT], dtype)
        if content.any() and np.allclose([x[_centre(content)] for x in (dark, bright)], levels):
            ramps = [(np.arange(side) + 0.5) * 255 / side for side in probe.before]
            ramps = [ramp.round() if dtype is np.uint8 else ramp for ramp in ramps]
            outputs = [probe.run(ramp, dtype, axis) for axis, ramp in enumerate(ramps)]
            fitted = _fit(probe, outputs, content)
        else:
            fitted = _fit_by_stripes(probe, dtype)
            if matrix is None and content.any():  # at the least, constant padding shows
                matrix = np.eye(3)
                for axis, inside in enumerate(_bounds(content)):
                    scale = (inside.stop - inside.start) / probe.before[axis]
                    matrix[axis, [axis, 2]] = scale, inside.start
        if fitted is not None:
            return fitted
    return matrix


def _fit_by_stripes(probe: _Probe, dtype: type) -> np.ndarray | None:
    """For a step that changes values: stripes spell positions in Gray code, with two values."""
    counts = [min(side, 256) for side in probe.before]
    halves = np.arange(probe.before[0]) < probe.before[0] / 2
    one, other = (probe.run(np.where(on, _BRIGHT, _DARK), dtype) for on in (halves, ~halves))
    contrast = np.abs(one - other)
    if not contrast.any():
        return None
    content = np.zeros(probe.after, bool)
    content[_bounds(contrast > contrast.max() / 2)] = True

    gray = np.arange(256) ^ (np.arange(256) >> 1)
    middle, ramps = (one + other) / 2, []
    for axis, (side, count) in enumerate(zip(probe.before, counts, strict=True)):
        # The middle of the code, so that each probe has about as much of one value as of the other.
        depth = (count - 1).bit_length()
        first = (2**depth - count) // 2
        codes = gray[first + ((np.arange(side) + 0.5) * count / side).astype(int)]
        seen = np.zeros(probe.after, np.uint8)
        for bit in range(depth):
            stripes = np.where(codes >> bit & 1, _BRIGHT, _DARK)
            seen |= (probe.run(stripes, dtype, axis) > middle).astype(np.uint8) << bit
        # A step may invert the values, and then it is the other reading that is smooth.
        positions = (np.argsort(gray) - first + 0.5).astype(np.float32) * 255 / count
        ramps.append(min(positions[seen], positions[seen ^ (2**depth - 1)], key=_roughness))
    if any(_roughness(ramp[_bounds(content)]) > 4 * 255 for ramp in ramps):
        return None  # it has made something else of the stripes
    return _fit(probe, ramps, content)


def _roughness(ramp: np.ndarray) -> float:
    """How far the values climb and fall along the middle row and column."""
    lines = ramp[len(ramp) // 2], ramp[:, ramp.shape[1] // 2]
    return float(sum(np.abs(np.diff(line)).sum() for line in lines))


def _fit(probe: _Probe, ramps: list[np.ndarray], content: np.ndarray) -> np.ndarray | None:
    """From what has become of a ramp down the source and of one across it."""
    matrix, centre = np.diag([0.0, 0.0, 1.0]), _centre(content)
    lines = (slice(None), centre[1]), (centre[0], slice(None))  # down the result, and across it
    for source_axis, ramp in enumerate(ramps):
        spans = [np.ptp(ramp[line][content[line]]) if content[line].any() else 0 for line in lines]
        if min(spans) > 4:
            raise _cannot_undo(probe.step)
        axis, side = int(np.argmax(spans)), probe.before[source_axis]
        values = ramp[lines[axis]]
        inside = _longest_slope(values, content[lines[axis]])
        if len(inside) < 2 or np.ptp(values[inside]) == 0:
            return None
        slope, start = np.polyfit(inside + 0.5, values[inside], 1)
        tolerance = 1 + max(255 / side, abs(slope))
        if np.abs(slope * (inside + 0.5) + start - values[inside]).max() > tolerance:
            return None
        # The source's two edges lie between pixels of the result.
        first, last = np.round((np.array([0, 255]) - start) / slope)
        matrix[axis, [source_axis, 2]] = (last - first) / side, first
    return matrix if np.linalg.det(matrix) else None


def _bounds(content: np.ndarray) -> tuple[slice, ...]:
    spans = (np.flatnonzero(content.any(axis)) for axis in (1, 0))
    return tuple(slice(span[0], span[-1] + 1) for span in spans)


def _centre(content: np.ndarray) -> tuple[int, ...]:
    return tuple((span.start + span.stop - 1) // 2 for span in _bounds(content))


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
