"""From the source and unlabelled images to labels worth training on. It needs no Runner."""

from .refinement import ProbeRefiner
from .signals import Glance, Signal
from .supervision import Supervision
from .teacher import SourceTeacher
from .teaching import Teaching

__all__ = ['Glance', 'ProbeRefiner', 'Signal', 'SourceTeacher', 'Supervision', 'Teaching']
