"""Paths as users type them.

Unlike pathlib's methods, ``os.path``'s raise nothing for a link to itself, a name that is too long
or an unknown ``~user``.
"""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar, get_args

from mmhcl.errors import InputError

PathLike = str | os.PathLike
_Arguments = ParamSpec('_Arguments')
_Result = TypeVar('_Result')


def expand_user(text: str) -> str:
    """``os.path.expanduser``, for any text."""
    try:
        return os.path.expanduser(text)
    except ValueError:  # no user's name holds a null, or a character that can't be encoded
        return text


def user_path(path: PathLike) -> Path:
    """The path with its ``~`` expanded, which a shell doesn't do in ``--out=~/a`` or in quotes."""
    if not os.fspath(path):  # as an unset variable leaves it; pathlib would take the working folder
        raise InputError('A path is empty. Name a file or a folder.')
    return Path(expand_user(os.fspath(path)))


def absolute_path(path: PathLike) -> Path:
    return user_path(path).absolute()


def refuse_empty_path(name: str, annotation: object, value: object) -> None:
    if os.PathLike in get_args(annotation) and isinstance(value, str) and not value.strip():
        raise InputError(f'The argument {name} is empty. Name a file or a folder.')


def refusing_empty_paths(command: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Have a command name any ``PathLike`` argument that is empty, before it does anything."""
    signature = inspect.signature(command)

    @functools.wraps(command)
    def checked(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            refuse_empty_path(name, signature.parameters[name].annotation, value)
        return command(*args, **kwargs)

    return checked


def real_path(path: PathLike) -> Path:
    """The absolute path, through every link."""
    return Path(os.path.realpath(user_path(path)))
