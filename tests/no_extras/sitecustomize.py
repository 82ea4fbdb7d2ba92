"""Hides two optional packages from a new process, where they would be 40% of its imports' time."""

import sys

sys.modules.update(mmdet=None, transformers=None)
