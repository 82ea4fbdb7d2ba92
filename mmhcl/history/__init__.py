"""Past versions of a model."""

from .model import HistoricalModel

__all__ = ['HistoricalModel']
