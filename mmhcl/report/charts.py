"""Curves as inline SVG."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .markup import Markup, tag

WIDTH, HEIGHT = 320, 170
LEFT, RIGHT, TOP, BOTTOM = 36, 306, 10, 134  # the plot's edges
MAX_POINTS = 500


def line_chart(name: str, points: Sequence[Sequence[float]]) -> Markup:
    """A curve of percentages over iterations, on an axis that starts at 0."""
    data = np.array(points, float).reshape(-1, 2)
    data = data[np.isfinite(data).all(1)]
    if len(data) > MAX_POINTS:
        data = data[np.linspace(0, len(data) - 1, MAX_POINTS).round().astype(int)]
    last = data[:, 0].max(initial=1)
    ceiling = 20 * math.ceil(data[:, 1].max(initial=100) / 20)
    xs = (LEFT + (RIGHT - LEFT) * data[:, 0] / last).round(1).tolist()
    ys = (BOTTOM - (BOTTOM - TOP) * data[:, 1] / ceiling).round(1).tolist()

    parts = []
    for value in (0, ceiling // 2, ceiling):
        y = BOTTOM - (BOTTOM - TOP) * value / ceiling
        parts.append(tag('line', x1=LEFT, x2=RIGHT, y1=y, y2=y))
        parts.append(tag('text', value, x=LEFT - 8, y=y + 4, text_anchor='end'))
    for x, label in ((LEFT, 0), ((LEFT + RIGHT) / 2, 'iteration'), (RIGHT, int(last))):
        parts.append(tag('text', label, x=x, y=BOTTOM + 22, text_anchor='middle'))
    parts.append(tag('polyline', points=' '.join(f'{x},{y}' for x, y in zip(xs, ys, strict=True))))
    if len(data) <= 40:
        parts += [
            tag('circle', tag('title', f'{value:.1f} at iteration {step:.0f}'), cx=x, cy=y, r=3)
            for x, y, (step, value) in zip(xs, ys, data, strict=True)
        ]
    span = tag('span', f'{data[0, 1]:.1f} → {data[-1, 1]:.1f}') if len(data) else None
    svg = tag('svg', parts, viewBox=f'0 0 {WIDTH} {HEIGHT}', role='img', aria_label=name)
    return tag('figure', tag('figcaption', tag('b', name), span), svg, class_='chart card')
