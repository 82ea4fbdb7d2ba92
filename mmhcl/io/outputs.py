"""Outputs: one writer at a time, in place of nothing else, and never taken for input."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from filelock import FileLock, Timeout

from mmhcl.errors import InputError
from mmhcl.io.atomic import write_text
from mmhcl.io.paths import PathLike, real_path, user_path
from mmhcl.io.seals import check_replaceable, sealed_path, write_sealed

#: The file that keeps a folder of results out of any search for images from above it.
RESULTS_MARK = '.mmhcl-results'


def mark_as_results(folder: Path) -> None:
    write_text(folder / RESULTS_MARK, 'mmhcl wrote this folder, and takes no images from it.\n')


def write_image(path: Path, pixels: np.ndarray) -> None:
    """Unlike ``cv2.imwrite``, this takes any file name and reports a full disk."""
    encoded, data = cv2.imencode(path.suffix, pixels)
    if not encoded:
        raise InputError(f"Can't write {path}: the image is too large for its format.")
    write_bytes(path, data.tobytes())


def write_bytes(path: Path, data: bytes) -> None:
    """Write one of ``predict``'s files, whole or not at all."""
    advice = 'Free some space, and run again with --overwrite.'
    with sealed_path(path, _picture_kind(path), advice=advice) as scratch:
        scratch.write_bytes(data)


def check_pictures(*paths: Path) -> None:
    """Stop if writing these would lose something, such as a mask that has been corrected."""
    for path in paths:
        check_replaceable(path, _picture_kind(path))


def _picture_kind(path: Path) -> str:
    return 'png' if path.suffix == '.png' else 'picture'


def write_json(path: Path, result: dict[str, Any], kind: str) -> None:
    """Write a result, and give it the ``checksum`` that the file has."""
    write_sealed(path, json.dumps(result, indent=2, allow_nan=False) + '\n', kind)
    result['checksum'] = json.loads(path.read_bytes())['checksum']


def check_writable(folder: Path) -> None:
    """Stop unless the folder is writable, or can be made."""
    existing = next(path for path in (folder / '_').absolute().parents if os.path.lexists(path))
    if not os.path.isdir(existing) or not os.access(existing, os.W_OK):
        raise InputError(f"Can't write to {folder}: {existing} is not a writable folder.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder. The system drops the lock of a process that is killed."""
    if os.path.isfile(folder):
        raise InputError(f'The output folder {folder} is a file, not a writable folder.')
    check_writable(folder)
    new = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    lock = FileLock(folder / '.mmhcl-lock')
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(
            f'Another run is writing to {folder}. Wait for it to end, or use another folder.'
        ) from None
    except OSError as error:
        raise InputError(f"Can't write to {folder}: {error.strerror}.") from error
    try:
        yield
    finally:
        with suppress(OSError):  # a run that wrote nothing leaves nothing
            os.unlink(lock.lock_file)
            for path in new:
                path.rmdir()
        lock.release()


def check_destinations(
    outputs: Mapping[str, PathLike | None], inputs: Sequence[PathLike | None]
) -> None:
    """Stop unless each output, by its kind, is a file of its own that would replace nothing."""
    given = {kind: user_path(path) for kind, path in outputs.items() if path is not None}
    for kind, path in given.items():
        if os.path.isdir(path):
            raise InputError(f'{path} is a folder. Give the name of a file to write.')
        if real_path(path) in {real_path(one) for one in inputs if one is not None}:
            raise InputError(f'{path} is one of the inputs. Write elsewhere.')
        if any(_folded(path).is_relative_to(_folded(given[k])) for k in given if k != kind):
            raise InputError(f'Two outputs would be written to {path}. Give each its own name.')
        check_writable(path.parent)
        check_replaceable(path, kind)


def _folded(path: Path) -> Path:
    """Some file systems ignore case."""
    return Path(str(real_path(path)).casefold())
