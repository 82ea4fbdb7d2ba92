"""From the source and unlabelled images to labels worth training on. It needs no Runner."""

from .candidates.teacher import SourceTeacher
from .evidence.signals import Glance, Signal
from .labelling.refinement import ProbeRefiner
from .pipeline import Teaching
from .supervision import Supervision

__all__ = ['Glance', 'ProbeRefiner', 'Signal', 'SourceTeacher', 'Supervision', 'Teaching']
