"""The scale at which the teachers see the images."""

import math
from collections.abc import Sequence

from mmhcl.teaching.evidence.measuring import Framing

MIN_SCALE_GAIN = 8.0  # points of steadiness


def choose_scale(framings: Sequence[Framing], min_gain: float = MIN_SCALE_GAIN) -> float:
    """The factor at which the source is clearly steadier than at 1, if there is one.

    Shrinking also earns 1.5 points for each halving of the mismatch with the source's statistics.
    Enlarging can't, since it doesn't bring back the fine detail that they remember. It must be a
    peak instead: some models are the steadier the larger the objects, and no more right for it.
    """
    own = next(one for one in framings if one.scale == 1)
    largest = max(framings, key=lambda one: one.scale)

    def gain(framing: Framing) -> float:
        points = framing.steadiness - own.steadiness
        if framing.scale > 1:
            return min(points, 2 * (framing.steadiness - largest.steadiness))
        if own.mismatch and framing.mismatch:
            return points + 1.5 * math.log2(own.mismatch / framing.mismatch)
        return points

    ways = {one.scale > 1 for one in framings if one.steadiness >= own.steadiness + min_gain}
    if len(ways) == 2:  # objects can't be both too large and too small
        return 1.0
    best = max(framings, key=gain)
    return best.scale if gain(best) >= min_gain else 1.0
