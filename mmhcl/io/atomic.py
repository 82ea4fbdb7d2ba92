"""Files that are either whole or absent."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmhcl.errors import InputError


@contextmanager
def atomic_path(path: str | os.PathLike, shared: bool = False) -> Iterator[Path]:
    """Yield a scratch path, with the same suffix, that replaces ``path`` once written.

    A ``shared`` path may have several writers at once, so each gets a scratch name of its own.
    Otherwise the name is fixed, and the next write clears what a killed one left.
    """
    path = Path(path)
    scratch = path.with_name(f'.partial-{uuid.uuid4().hex if shared else ""}{path.name}')
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with open(scratch, 'rb+') as file:
            os.fsync(file.fileno())
        os.replace(scratch, path)
    except (OSError, RuntimeError) as error:
        if _is_disk_full(error):
            raise InputError(
                f'Could not write {path}: the disk is full. Earlier files are whole. '
                'Free some space and run again; a training run goes on with --resume.'
            ) from error
        raise
    finally:
        if scratch.exists():
            scratch.unlink()


def write_text(path: str | os.PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding='utf-8', errors='backslashreplace')


def _is_disk_full(error: BaseException | None) -> bool:
    # torch.save raises a RuntimeError of its own while it handles the OSError.
    while error is not None:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return True
        error = error.__context__
    return False
