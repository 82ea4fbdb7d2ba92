"""Every result ends in a checksum of itself, so that none is replaced once somebody has changed it.

The checksum stands where the file's format has room for a comment, and so travels with the file.
"""

import hashlib
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mmhcl.errors import InputError
from mmhcl.io.atomic import atomic_path

SEAL = re.compile(rb'mmhcl:[0-9a-f]{16}')


class _Form(NamedTuple):
    ending: bytes  # of the plain file
    sealed: Callable[[bytes], bytes]  # the ending that holds a seal


def _png_chunk(name: bytes, data: bytes = b'') -> bytes:
    return len(data).to_bytes(4, 'big') + name + data + zlib.crc32(name + data).to_bytes(4, 'big')


_END = _png_chunk(b'IEND')
_JSON = _Form(b'\n}\n', lambda seal: b',\n  "checksum": "%b"\n}\n' % seal)
_ZIP = _Form(b'\0\0', lambda seal: len(seal).to_bytes(2, 'little') + seal)
#: A result replaces only one of its own kind.
_KINDS = dict(
    scores=_JSON,
    check=_JSON,
    report=_JSON,
    drafts=_ZIP,
    # Inside its last section, since some importers refuse a section that they don't know.
    coco=_Form(b'}}\n', lambda seal: b', "checksum": "%b"}}\n' % seal),
    submission=_ZIP,
    weights=_ZIP,
    page=_Form(b'', lambda seal: b'<!-- %b -->\n' % seal),
    config=_Form(b'', lambda seal: b'# %b\n' % seal),
    list=_Form(b'', lambda seal: b'# %b\n' % seal),
    png=_Form(_END, lambda seal: _png_chunk(b'tEXt', b'Comment\0' + seal) + _END),
    picture=_Form(b'', lambda seal: seal),  # readers of JPEG and TIFF never get this far
)


def sealed(data: bytes, kind: str) -> bytes:
    """The content of a file of this kind, with its seal."""
    _add_seal(file := BytesIO(data), kind)
    return file.getvalue()


@contextmanager
def sealed_path(path: Path, kind: str, **options: str) -> Iterator[Path]:
    """As ``atomic_path``, for a result: it gets a seal, and replaces only an untouched one."""
    with atomic_path(path, False, **options) as scratch:
        yield scratch
        with open(scratch, 'rb+') as file:
            _add_seal(file, kind)
        check_replaceable(path, kind)


def write_sealed(path: Path, text: str, kind: str) -> None:
    """Write a result that is text."""
    with sealed_path(path, kind) as scratch:
        scratch.write_bytes(text.encode(errors='backslashreplace'))


def is_untouched(path: Path, kind: str) -> bool:
    """Whether the file is, to the byte, a result of this kind as mmhcl wrote it."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    form = _KINDS[kind]
    with open(path, 'rb') as file:
        size = file.seek(0, os.SEEK_END) - len(form.sealed(_seal(file, 0, kind)))
        file.seek(max(size, 0))
        ending = file.read()
        return bool(SEAL.search(ending)) and ending == form.sealed(_seal(file, size, kind))


def check_replaceable(path: Path, kind: str) -> None:
    """Stop unless writing a result of this kind here would lose nothing."""
    is_empty = os.path.isfile(path) and not os.path.getsize(path)  # as mktemp leaves it
    if os.path.lexists(path) and not (is_empty or is_untouched(path, kind)):
        raise InputError(
            f'{path} exists, and mmhcl did not write it as it is now: it has been changed, is '
            "another file, or is an older release's. Move or delete it, or write elsewhere."
        )


def _add_seal(file: BinaryIO, kind: str) -> None:
    form = _KINDS[kind]
    size = file.seek(-len(form.ending), os.SEEK_END)
    if file.read() != form.ending:
        raise ValueError(f'A file of the kind {kind!r} must end in {form.ending!r}.')
    seal = _seal(file, size, kind)
    file.seek(size)
    file.write(form.sealed(seal))


def _seal(file: BinaryIO, size: int, kind: str) -> bytes:
    """Of the file's first ``size`` bytes."""
    digest = hashlib.sha256(kind.encode())
    file.seek(0)
    for start in range(0, size, 1 << 20):
        digest.update(file.read(min(1 << 20, size - start)))
    return b'mmhcl:' + digest.hexdigest()[:16].encode()
