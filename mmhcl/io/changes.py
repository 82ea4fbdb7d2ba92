"""Noticing that an input has vanished, or been replaced, since a run checked it."""

import os
from pathlib import Path

from mmhcl.errors import InputError
from mmhcl.io.checkpoint import file_sha256


class ChangedInput(InputError):
    """A file that the run needs is not what it was."""


class WatchedFile:
    """A file, and the content that it has now."""

    __slots__ = ('path', 'digest', '_stamp')

    def __init__(self, path: Path) -> None:
        self.path, self._stamp, self.digest = path, _stamp(path), file_sha256(path)

    def change(self) -> str | None:
        """What has happened to the file, if anything. It is read only if it has been touched."""
        try:
            if (stamp := _stamp(self.path)) != self._stamp:
                if file_sha256(self.path) != self.digest:
                    return f'{self.path} has been replaced since the run began'
                self._stamp = stamp
        except OSError:
            return f'{self.path} has vanished since the run began'
        return None


def _stamp(path: Path) -> int:
    status = os.stat(path)
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
