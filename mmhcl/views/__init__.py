"""From windows of images to the batches that models see, on the training device."""

from .batch import Batch, Window
from .crop import RandomCropView
from .mixing import ClassMixView
from .photometric import PhotometricView
from .sample import TargetSample

__all__ = ['Batch', 'ClassMixView', 'PhotometricView', 'RandomCropView', 'TargetSample', 'Window']
