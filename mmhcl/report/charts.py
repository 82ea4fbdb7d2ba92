"""Where a curve's points lie in its SVG, which ``templates/parts.html`` draws."""

import math
from collections.abc import Sequence

import numpy as np

MAX_POINTS = 500


class Chart:
    """A curve of percentages over iterations, on axes that start at 0."""

    left, right, top, bottom = 36, 306, 10, 134  # the plot's edges

    def __init__(self, points: Sequence[Sequence[float]]) -> None:
        data = np.array(points, float).reshape(-1, 2)
        data = data[np.isfinite(data).all(1)]
        if len(data) > MAX_POINTS:
            data = data[np.linspace(0, len(data) - 1, MAX_POINTS).round().astype(int)]
        self.points = data.tolist()
        self.last_step = int(data[:, 0].max(initial=1))
        self.ceiling = 20 * math.ceil(data[:, 1].max(initial=100) / 20)

    def x(self, step: float) -> float:
        return round(self.left + (self.right - self.left) * step / self.last_step, 1)

    def y(self, value: float) -> float:
        return round(self.bottom - (self.bottom - self.top) * value / self.ceiling, 1)
