"""The exceptions that users are meant to read."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A fault that the user can mend; its message names the file and the cause."""


class DiskFull(InputError):
    """A file could not be written for want of space."""


@contextmanager
def building(what: str) -> Iterator[None]:
    """Report a constructor's complaint about its settings as the config's fault."""
    try:
        yield
    except InputError:
        raise
    except (AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f'Cannot build {what} from the config: {str(error) or repr(error)}'
        ) from error


@contextmanager
def building_later() -> Iterator[None]:
    """As :func:`building`, for the parts that a run builds only once it needs them."""
    try:
        yield
    except Exception as error:
        if not came_through(error, 'build_from_cfg'):  # by which all registries build
            raise
        with building('a part of the run'):
            raise


def came_through(error: BaseException | None, *functions: str) -> bool:
    """Whether an error was raised under a function of one of these names."""
    while error is not None:
        if any(frame.name in functions for frame in traceback.extract_tb(error.__traceback__)):
            return True
        error = error.__context__  # the Runner raises a hook's TypeError anew
    return False
