"""Versions of the source that are helped to see the target."""
