"""Decoded images on disk, so that a window of a large one is read without decoding it again."""

import hashlib
import os
import shutil
import tempfile
import threading
from multiprocessing.util import Finalize
from pathlib import Path

import numpy as np

from mmhcl.errors import InputError
from mmhcl.io.atomic import atomic_path
from mmhcl.io.paths import user_path
from mmhcl.io.wording import cause

_LOCK = threading.Lock()


class ArrayCache:
    """``.npy`` files named by their content: never stale, and safe to share between processes.

    Without a ``folder`` it makes a temporary one when first needed, and removes it at the end.
    """

    def __init__(self, folder: str | os.PathLike | None = None) -> None:
        self.folder = None if folder is None else user_path(folder).absolute()

    def __deepcopy__(self, memo: dict) -> 'ArrayCache':
        """The Runner copies its dataset, and the folder must last as long as any copy."""
        return self

    def store(self, array: np.ndarray) -> Path:
        """Write an array unless it is there already, and return its file."""
        array = np.ascontiguousarray(array)
        header = np.lib.format.header_data_from_array_1_0(array)
        digest = hashlib.sha256(repr(header).encode())
        digest.update(array.data)
        path = self._make_folder() / f'{digest.hexdigest()[:32]}.npy'
        if path.exists():
            return path
        try:
            with atomic_path(path, shared=True) as scratch, open(scratch, 'wb') as file:
                np.lib.format.write_array_header_1_0(file, header)
                file.write(array.data)
        except (OSError, InputError) as error:
            raise InputError(
                f'Could not keep a decoded image of {array.nbytes / 1e6:,.0f} MB in '
                f'{path.parent}: {cause(error.__cause__ or error)}. Free some space, or set '
                'cache_dir to a folder that has it.'
            ) from error
        return path

    def _make_folder(self) -> Path:
        with _LOCK:
            if self.folder is None:
                self.folder = Path(tempfile.mkdtemp(prefix='mmhcl-'))
                # Unlike weakref's, it runs as a child process ends too, but only in its maker.
                Finalize(self, shutil.rmtree, (self.folder, True), exitpriority=0)
            return self.folder


def read_window(path: Path, window: tuple[slice, slice]) -> np.ndarray:
    """Copy a window out of a stored array. The mapping ends here, so its pages don't pile up."""
    return np.array(np.load(path, mmap_mode='r')[window])
