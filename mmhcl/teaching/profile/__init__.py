"""A few kilobytes from the source's site, which teach and judge anywhere."""

from .files import read_profile, write_profile
from .making import make_profile
from .profile import Profile

__all__ = ['Profile', 'make_profile', 'read_profile', 'write_profile']
