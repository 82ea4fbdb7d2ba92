"""Whether the source would see the images better at another scale, or the other way up."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mmhcl.io.progress import track
from mmhcl.ranks import agreed
from mmhcl.seg.models.dense import DenseModel
from mmhcl.teaching.candidates.teacher import SourceTeacher
from mmhcl.views import Batch, RandomCropView, TargetSample, Window

from .measuring import Framing, Observation
from .signals import CertaintySignal, SteadinessSignal

# A model's own augmentation covers factors nearer to 1. The last only shows where a peak is.
SMALLER, LARGER = (0.5, 0.4, 0.33, 0.25), (2.0, 3.0, 5.0)
WRONG_WAY = 2.0  # the points of steadiness that a first step may lose by chance
CROPS = 24
WHOLE_SCALES = (1.0, 1.2)


def try_scales(
    source: DenseModel, sample: TargetSample, view: RandomCropView, size: int, effort: float = 1.0
) -> list[Framing]:
    """The source on the images as they are, and then ever smaller and ever larger."""
    side, count = min(sample.typical_shape()), sample.worth(round(effort * CROPS), view)

    def cut(scale: float) -> list[Batch]:
        # Only shrinking needs a filter. Enlarging a crop is cheaper than enlarging its window.
        zooms = [max(scale, 1) * zoom for zoom in view.scale_range]
        zoomed = view.like(widened(view, scale, source).crop_size, zooms)
        return list(sample.rescaled(min(scale, 1)).cut(zoomed, count, size))

    def walk(scales: Sequence[float], way: str) -> dict[float, float]:
        """The steadiness at each, or at the first alone if that shows this to be the wrong way."""
        found = {}
        for scale in track(scales, f'Trying {way} scales'):
            found[scale] = agreed(_levels(source, cut(scale))['steadiness'])
            if found[scales[0]] < own - WRONG_WAY:
                break
        return found

    own = agreed(_levels(source, cut(1.0))['steadiness'])
    shrunk = walk([one for one in SMALLER if side * one >= min(view.crop_size) / 3], 'smaller')
    steadiness = {**shrunk, 1.0: own, **walk(LARGER, 'larger')}
    mismatches = {}
    if any(level >= own - WRONG_WAY for level in shrunk.values()):  # it counts only for shrinking
        for scale in track([*shrunk, 1.0], 'Comparing statistics'):
            crops = cut(scale)
            observation = Observation(SourceTeacher().fit(source, crops, {}), (), crops)
            mismatches[scale] = observation.mismatch
    return [Framing(one, steadiness[one], mismatches.get(one)) for one in sorted(steadiness)]


def widened(view: RandomCropView, scale: float, source: DenseModel) -> RandomCropView:
    """A crop that was cut down to small images grows with them, up to the source's own."""
    own = getattr(source.segmentor.data_preprocessor, 'size', None)
    if scale <= 1 or not own or not source.input_multiple:
        return view
    sides = zip(view.crop_size, own, strict=True)
    crop = [max(side, min(side * round(scale), limit)) for side, limit in sides]
    return view.like(crop, view.scale_range)


def training_view(
    view: RandomCropView, scale: float, windows: Sequence[Window], multiple: int
) -> tuple[RandomCropView, int]:
    """How a student crops images that ``scale`` brings to the source's, and how many of them."""
    if scale < 1:  # larger objects need wider crops to be recognised; fewer of those cost the same
        wide = view.widened(min(1 / scale, math.sqrt(len(windows))), windows, multiple)
        count = len(windows) * math.prod(view.crop_size) / math.prod(wide.crop_size)
        return wide, max(round(count), 1)
    shapes = {tuple(window.valid.shape) for window in windows}
    if (
        scale > 1
        and len(shapes) == 1
        and np.less_equal(shape := shapes.pop(), view.crop_size).all()
    ):
        # Padding shifts a model's coarse grids against its fine ones, by much of a small object.
        return view.like(shape, WHOLE_SCALES), len(windows)
    return view, len(windows)


def gain_upside_down(source: DenseModel, crops: Sequence[Batch]) -> float:
    """The points of steadiness and certainty that the source gains when crops are turned over."""
    crops = crops[: max(CROPS // len(crops[0].images), 1)]
    # Flipping one axis makes a mirror image, and flipping both doesn't.
    axes = (-2,) if crops[0].mirror else (-2, -1)
    turned = [replace(x, images=x.images.flip(axes), valid=x.valid.flip(axes)) for x in crops]
    before, after = (sum(_levels(source, batches).values()) for batches in (crops, turned))
    return after - before


def _levels(source: DenseModel, crops: Sequence[Batch]) -> dict[str, float]:
    """With the crops' own norm statistics, so that a change of look counts for little."""
    teacher = SourceTeacher(norm_amount=1.0).fit(source, crops, {})
    return Observation(teacher, (SteadinessSignal(), CertaintySignal()), crops).levels
