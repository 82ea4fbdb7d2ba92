"""Frozen encoders that know which places look alike, and have no stake in the source's mistakes."""

from .base import NoPrior, Prior, PriorUnavailable
from .dinov2 import DINOv2Prior

__all__ = ['DINOv2Prior', 'NoPrior', 'Prior', 'PriorUnavailable']
