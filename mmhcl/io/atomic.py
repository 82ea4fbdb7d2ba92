"""Files that are either whole or absent."""

import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mmhcl.errors import DiskFull, InputError
from mmhcl.io.stopping import ADVICE, finishing, full_disk


@contextmanager
def atomic_path(
    path: str | os.PathLike, shared: bool = False, advice: str = ADVICE
) -> Iterator[Path]:
    """Yield a scratch path, with the same suffix, that replaces ``path`` once written.

    A ``shared`` path may have several writers at once, so each gets a scratch name of its own.
    Otherwise the name is fixed, and the next write clears what a killed one left. ``advice`` is
    for a full disk. SIGTERM waits for the file.
    """
    path = Path(path)
    # Of a fixed length, as the file's own name may be as long as names can be.
    tag = uuid.uuid4().hex if shared else zlib.crc32(os.fsencode(path.name))
    scratch = path.with_name(f'.partial-{tag}{path.suffix[:16]}')
    try:
        with finishing():
            path.parent.mkdir(parents=True, exist_ok=True)
            yield scratch
            with open(scratch, 'rb+') as file:
                os.fsync(file.fileno())
            os.replace(scratch, path)
    except (OSError, RuntimeError) as error:
        if full_disk(error):  # torch.save raises a RuntimeError of its own
            raise DiskFull(
                f'Could not write {path}: the disk is full. Earlier files are whole. {advice}'
            ) from error
        if isinstance(error, OSError):
            raise InputError(f'Could not write {path}: {error.strerror or error}.') from error
        raise
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_text(path: str | os.PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding='utf-8', errors='backslashreplace')
