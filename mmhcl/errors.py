"""The one exception that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A fault that the user can mend; its message names the file and the cause."""


@contextmanager
def building(what: str) -> Iterator[None]:
    """Report a constructor's complaint about its settings as the config's fault."""
    try:
        yield
    except InputError:
        raise
    except (AssertionError, KeyError, TypeError, ValueError) as error:
        raise InputError(f'Cannot build {what} from the config: {error}') from error
