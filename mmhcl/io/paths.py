"""Paths as users type them.

Unlike pathlib's methods, ``os.path``'s raise nothing for a link to itself, a name that is too long
or an unknown ``~user``.
"""

import os
from pathlib import Path

PathLike = str | os.PathLike


def user_path(path: PathLike) -> Path:
    """The path with its ``~`` expanded, which a shell doesn't do in ``--out=~/a`` or in quotes."""
    return Path(os.path.expanduser(path))


def real_path(path: PathLike) -> Path:
    """The absolute path, through every link."""
    return Path(os.path.realpath(user_path(path)))
