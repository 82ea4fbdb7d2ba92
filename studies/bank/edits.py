"""What cameras do to a site. Each edit draws its strength once, for the whole folder."""

import itertools
from collections.abc import Callable

import cv2
import numpy as np

from studies.build_stress_suite import resized, toned

Pair = tuple[np.ndarray, np.ndarray]  # an image and its label
Edit = Callable[[np.ndarray, np.ndarray], Pair]


def _look(change: Callable[[np.ndarray], np.ndarray]) -> Edit:
    return lambda image, label: (change(image), label)


def _zoom(factor: float) -> Edit:
    return lambda *pair: tuple(map(resized(factor), pair))


def none(rng: np.random.Generator) -> Edit:
    return lambda *pair: pair


def dark(rng: np.random.Generator) -> Edit:
    return _look(toned(rng.uniform(1.2, 2), (rng.uniform(0.5, 0.9),) * 3))


def bright(rng: np.random.Generator) -> Edit:
    return _look(toned(rng.uniform(0.5, 0.8), (rng.uniform(1, 1.2),) * 3))


def colour(rng: np.random.Generator) -> Edit:
    cast = rng.uniform(0.15, 0.35)
    return _look(toned(1, tuple(rng.permutation([1 - cast, 1, 1 + cast]))))


def blur(rng: np.random.Generator) -> Edit:
    sigma = rng.uniform(0.7, 1.8)
    return _look(lambda image: cv2.GaussianBlur(image, (0, 0), sigma))


def noise(rng: np.random.Generator) -> Edit:
    sigma = rng.uniform(6, 20)
    return _look(lambda image: (image + rng.normal(0, sigma, image.shape)).clip(0, 255))


def compressed(rng: np.random.Generator) -> Edit:
    quality = cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(8, 30))
    return _look(lambda image: cv2.imdecode(cv2.imencode('.jpg', image, quality)[1], 1))


def enlarged(rng: np.random.Generator) -> Edit:
    return _zoom(rng.uniform(1.7, 2.6))


def shrunk(rng: np.random.Generator) -> Edit:
    return _zoom(rng.uniform(0.45, 0.65))


def mix(rng: np.random.Generator) -> Edit:
    """Of nine crops, the one with the least of the image's most common class."""
    part = rng.uniform(0.55, 0.7)

    def edit(image: np.ndarray, label: np.ndarray) -> Pair:
        common = np.bincount(label.ravel()).argmax()
        spans = (
            [slice(start, start + length) for start in (0, (side - length) // 2, side - length)]
            for side in label.shape
            for length in [round(part * side)]
        )
        crop = min(itertools.product(*spans), key=lambda at: (label[at] == common).mean())
        return image[crop], label[crop]

    return edit


EDITS = {
    edit.__name__: edit
    for edit in (none, dark, bright, colour, blur, noise, compressed, enlarged, shrunk, mix)
}
