"""Pieces of messages about users' files."""

import logging
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

from mmhcl.errors import InputError

_SHOWN: dict[Path, object] = {}  # what each temporary path stands for


def abridge(names: Iterable[str], limit: int = 5) -> str:
    """The first few names, and how many more there are."""
    names = list(names)
    rest = f' and {len(names) - limit:,} more' if len(names) > limit else ''
    return ', '.join(names[:limit]) + rest


def ranges(numbers: set[int]) -> str:
    """Such as '0 to 4, 7'."""
    starts = sorted(number for number in numbers if number - 1 not in numbers)
    ends = sorted(number for number in numbers if number + 1 not in numbers)
    runs = [str(a) if a == b else f'{a} to {b}' for a, b in zip(starts, ends, strict=True)]
    return abridge(runs, limit=8)


def fold(name: object) -> str:
    """A name without its case and spacing, to compare with another."""
    return ' '.join(unicodedata.normalize('NFKC', str(name)).casefold().split())


def cause(error: BaseException) -> str:
    """An exception from another library, on one line."""
    text = ' '.join(str(error).split())[:300]
    if text and not isinstance(error, KeyError):
        return text
    return f'{type(error).__name__} {text}'.strip()


@contextmanager
def renaming(shown: Mapping[Path, object]) -> Iterator[None]:
    """Have errors and the log name the user's files, in place of temporary ones made of them."""
    _SHOWN.update(shown)
    try:
        yield
    except InputError as error:
        error.args = (_renamed(str(error)),)
        raise
    finally:
        for path in shown:
            del _SHOWN[path]


def _renamed(message: str) -> str:
    for path, shown in reversed(_SHOWN.items()):  # a later one may be made of an earlier one
        message = message.replace(str(path), str(shown))
    return message


def tell(message: str, level: int = logging.INFO) -> None:
    """Log a message, even one that quotes a file name in no valid encoding."""
    from mmengine.logging import print_log  # here, because its logger imports torch

    message = _renamed(message)
    with tqdm.external_write_mode(nolock=True):  # above a progress bar, not through it
        print_log(message.encode(errors='backslashreplace').decode(), logger='current', level=level)


def say(message: str) -> None:
    """Print a command's result, on the first rank only."""
    from mmengine.dist import is_main_process

    if is_main_process():
        print(_renamed(message).encode(errors='backslashreplace').decode(), flush=True)


def warn(message: str) -> None:
    """Log a warning."""
    tell(message, logging.WARNING)
