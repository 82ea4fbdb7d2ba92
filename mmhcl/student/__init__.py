"""From labels to the weights that the user gets. It needs no Runner."""

from .student import Student

__all__ = ['Student']
