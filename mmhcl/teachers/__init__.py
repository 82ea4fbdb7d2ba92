"""Versions of the source model that know more about the target than the source does."""

from .labels import PseudoLabels
from .teacher import SourceTeacher

__all__ = ['PseudoLabels', 'SourceTeacher']
