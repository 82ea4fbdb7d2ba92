"""From windows of images to the batches that models see, on the training device."""

from .batch import Batch, Window
from .crop import RandomCropView
from .photometric import PhotometricView

__all__ = ['Batch', 'PhotometricView', 'RandomCropView', 'Window']
