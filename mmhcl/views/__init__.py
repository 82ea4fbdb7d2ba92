"""From windows of images to the batches that models see, on the training device."""

from .batch import Batch, Window
from .crop import RandomCropView, source_view
from .mirror import Mirror
from .mixing import ClassMixView
from .photometric import PhotometricView
from .sample import TargetSample

__all__ = [
    'Batch',
    'ClassMixView',
    'Mirror',
    'PhotometricView',
    'RandomCropView',
    'TargetSample',
    'Window',
    'source_view',
]
