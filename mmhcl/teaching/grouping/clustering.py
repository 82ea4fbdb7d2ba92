"""Splitting points into as many groups as they clearly form. docs/groups.md gives the reasons."""

import itertools
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from scipy.cluster import hierarchy
from scipy.stats import norm

MAX_GROUPS = 4
SMALLEST = 5  # points; fewer can't judge a teacher
NOISE = 0.05  # a spread that no group is taken to lie under
# The separation that makes two groups. A search finds some in any cloud, and a hint doesn't.
SEARCHED, HINTED = 4.3, 2.7
Members = np.ndarray  # positions among the points


def separation(first: np.ndarray, second: np.ndarray) -> float:
    """The Mahalanobis distance of two groups' means, less what their small size explains."""
    dimensions, difference = first.shape[1], first.mean(0) - second.mean(0)
    covariance = (np.cov(first.T, bias=True) + np.cov(second.T, bias=True)) / 2
    # Few points seem to lie flat in some direction, so the correlations count less among them.
    doubt = min(dimensions / (len(first) + len(second)), 1)
    covariance = (1 - doubt) * covariance + np.diag(doubt * np.diag(covariance) + NOISE**2)
    distance = np.sqrt(difference @ np.linalg.solve(covariance, difference))
    return float(distance / np.sqrt(1 + dimensions / min(len(first), len(second))))


def likelihoods(points: np.ndarray, groups: Sequence[np.ndarray]) -> np.ndarray:
    """(N, K) logarithms, with each group of points taken for a Gaussian."""
    columns = [
        norm.logpdf(points, one.mean(0), np.hypot(one.std(0), NOISE)).sum(1) + np.log(len(one))
        for one in groups
    ]
    return np.stack(columns, 1)


def by_hints(points: np.ndarray, hints: Sequence[Hashable], least: float) -> list[Members]:
    """A group for each common hint, merged until few are left and ``least`` separates them all."""
    cells = [np.flatnonzero([one == hint for one in hints]) for hint in dict.fromkeys(hints)]
    groups = [cell for cell in cells if len(cell) >= SMALLEST]
    while len(groups) > 1:
        gap, first, second = min(
            (separation(points[groups[a]], points[groups[b]]), a, b)
            for a, b in itertools.combinations(range(len(groups)), 2)
        )
        if gap >= least and len(groups) <= MAX_GROUPS:
            break
        groups[first] = np.r_[groups[first], groups.pop(second)]
    if len(groups) < 2:
        return [np.arange(len(points))]
    nearest = likelihoods(points, [points[one] for one in groups]).argmax(1)
    for number, members in enumerate(groups):
        nearest[members] = number
    return [np.flatnonzero(nearest == number) for number in range(len(groups))]


def by_search(points: np.ndarray, groups: Sequence[Members]) -> list[Members]:
    """Split whichever of the groups falls most clearly in two, as long as one does."""
    groups = list(groups)
    while len(groups) < MAX_GROUPS:
        options = [
            (separation(points[one[part]], points[one[~part]]), number, part)
            for number, one in enumerate(groups)
            for part in _halves(points[one])
        ]
        best = max(options, key=lambda option: option[0], default=None)
        if best is None or best[0] < SEARCHED:
            break
        _, number, part = best
        groups[number : number + 1] = groups[number][part], groups[number][~part]
    return groups


def _halves(points: np.ndarray) -> Iterator[np.ndarray]:
    """Masks of each of Ward's coarsest clusters, after some rounds of swaps with the rest."""
    if len(points) < 2 * SMALLEST:
        return
    for scaled in (points, points / (points.std(0) + NOISE)):
        cuts = hierarchy.cut_tree(hierarchy.linkage(scaled, 'ward'), range(2, MAX_GROUPS + 1)).T
        for part in (cut == number for cut in cuts for number in np.unique(cut)):
            for _ in range(8):
                if not SMALLEST <= part.sum() <= len(part) - SMALLEST:
                    break
                before, part = (
                    part,
                    likelihoods(points, [points[~part], points[part]]).argmax(1) > 0,
                )
                if (part == before).all():
                    yield part
                    break
