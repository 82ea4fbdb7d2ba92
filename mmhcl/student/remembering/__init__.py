"""Keeping the sites that a model served before it learnt a new one."""

from .rehearsal import Rehearsal
from .remembering import Remembering

__all__ = ['Rehearsal', 'Remembering']
