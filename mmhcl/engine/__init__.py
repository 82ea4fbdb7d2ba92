"""The training loop and what it runs on."""

from .loop import AdaptLoop
from .sampler import ResumableSampler
from .wrappers import AnyDeviceDDP, BFloat16OptimWrapper

__all__ = ['AdaptLoop', 'AnyDeviceDDP', 'BFloat16OptimWrapper', 'ResumableSampler']
