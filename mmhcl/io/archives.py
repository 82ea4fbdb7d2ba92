"""Zip files from elsewhere, unpacked within bounds."""

import os
import shutil
import zipfile
from pathlib import Path, PureWindowsPath

from mmhcl.errors import InputError
from mmhcl.io.wording import cause

MAX_BYTES, MAX_FILES = 2 * 10**9, 200_000
_UTF8 = 0x800  # the flag of a name in UTF-8


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == '.zip' and os.path.isfile(path)


def unpack(path: Path, folder: Path) -> None:
    """Write its files under ``folder``, and none as a link. All are checked before the first."""
    try:
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
            # zipfile reads no more of a file than its entry admits to.
            if sum(entry.file_size for entry in entries) > MAX_BYTES or len(entries) > MAX_FILES:
                raise InputError(
                    f'{path} unpacks past the limit of {MAX_BYTES // 10**9} GB or {MAX_FILES:,} '
                    'files. Unpack it yourself, and give the folder.'
                )
            files = [entry for entry in entries if not entry.filename.endswith(('/', '\\'))]
            # Of two entries with one name, the later has been added to replace the other.
            for parts, entry in {_parts(entry, path): entry for entry in files}.items():
                (target := folder.joinpath(*parts)).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(entry) as packed, open(target, 'xb') as file:
                    shutil.copyfileobj(packed, file)
    except InputError:
        raise
    except Exception as error:  # zipfile and its codecs raise many kinds
        raise InputError(f'Cannot unpack {path}: {cause(error)}') from error


def _parts(entry: zipfile.ZipInfo, path: Path) -> tuple[str, ...]:
    name = entry.filename
    if not entry.flag_bits & _UTF8:  # macOS and Linux write UTF-8 without saying so
        name = os.fsdecode(entry.orig_filename.encode('cp437'))
    inner = PureWindowsPath(name)  # which splits at either slash
    if inner.anchor or '..' in inner.parts:
        raise InputError(f'{path} holds {name!r}, which leads outside its folder.')
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        # zipfile's other codecs unpack without any bound on memory.
        raise InputError(f'{path} is not compressed by Deflate. Unpack it, and give the folder.')
    return inner.parts
