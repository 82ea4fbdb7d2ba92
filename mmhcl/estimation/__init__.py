"""How good a model is on images without labels. docs/estimates.md gives the method."""

from .estimator import Estimate, Estimator
from .reading import Reading
from .survey import Survey

__all__ = ['Estimate', 'Estimator', 'Reading', 'Survey']
