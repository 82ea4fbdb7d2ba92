"""Small pictures of windows and their predictions. They are BGR, as in OpenCV."""

import base64
from collections.abc import Sequence

import cv2
import numpy as np

from mmhcl.evaluation.drawing import overlay

from . import Window

MAX_SIDE = 480
MAX_JPEG_BYTES = 80_000  # 32 pictures then take at most 3.5 MB of a page
MASKED = (128, 128, 128)
CHANGED = (0, 200, 255)


class Thumbnail:
    """A window at no more than ``MAX_SIDE``, flat grey where its pixels are masked out."""

    def __init__(self, window: Window) -> None:
        picture, valid = window.picture(), window.valid.cpu().numpy()
        picture[~valid] = MASKED
        shrink = min(MAX_SIDE / max(valid.shape), 1)
        self.size = [max(round(side * shrink), 1) for side in valid.shape[::-1]]
        self.picture = cv2.resize(picture, self.size, interpolation=cv2.INTER_AREA)

    def fit(self, classes: np.ndarray) -> np.ndarray:
        """The window's class map, at the thumbnail's size."""
        return cv2.resize(classes, self.size, interpolation=cv2.INTER_NEAREST_EXACT)

    def painted(self, classes: np.ndarray, palette: Sequence[Sequence[int]]) -> np.ndarray:
        """The picture under the colours of a fitted class map."""
        picture = overlay(self.picture, classes, palette, opacity=0.65)
        picture[classes < 0] = MASKED
        return picture

    def marked(self, changed: np.ndarray) -> np.ndarray:
        """The picture in dim grey, lit where ``changed``."""
        grey = cv2.cvtColor(self.picture, cv2.COLOR_BGR2GRAY) // 2
        return np.where(changed[..., None], np.array(CHANGED, np.uint8), grey[..., None])


def data_uri(picture: np.ndarray) -> str:
    """The picture as a JPEG of at most ``MAX_JPEG_BYTES``, to embed in a page."""
    for quality in (90, 75, 50, 25, 10, 1):
        data = cv2.imencode('.jpg', picture, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
        if data.size <= MAX_JPEG_BYTES:
            break
    return 'data:image/jpeg;base64,' + base64.b64encode(data.tobytes()).decode()
