"""Random changes of look, for a student to see through."""

from mmengine.registry import MODELS
from torch import Tensor

from .batch import Batch


@MODELS.register_module()
class PhotometricView:
    """Jitter each crop's brightness, contrast and colour, whatever its bands and range.

    Args:
        strength: Brightness and contrast change by up to this share, and bands by a third of it.
    """

    def __init__(self, strength: float = 0.3) -> None:
        self.strength = strength

    def __call__(self, batch: Batch) -> Tensor:
        images = batch.images
        draws = (2 * batch.uniform(2 + images.shape[1], 1, 1) - 1) * self.strength
        brightness, contrast, colour = draws[:, :1], draws[:, 1:2], draws[:, 2:] / 3
        mean = images.mean((1, 2, 3), keepdim=True)
        return (mean + (images - mean) * (1 + contrast)) * (1 + brightness + colour)
