"""Telling a folder's cameras and times of day apart, without labels."""

from .clustering import MAX_GROUPS
from .groups import MODES, Grouping, check_mode, find_groups

__all__ = ['MAX_GROUPS', 'MODES', 'Grouping', 'check_mode', 'find_groups']
