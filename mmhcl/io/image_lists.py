"""List files: one image's path on each line, as any editor or shell saves them."""

from __future__ import annotations

import codecs
import os
import re
import sys
import unicodedata
from pathlib import Path

from mmhcl.errors import InputError
from mmhcl.io.wording import abridge, warn

# A path with its suffix, then a label's path or other columns.
_FIRST_COLUMN = re.compile(r"""["']?(.+?\.\w{2,5})["']?[\s,;]""")


def read_image_list(path: Path) -> list[Path]:
    """The files that a list names, once each. A line that names no file is an error."""
    found: dict[Path, None] = {}
    missing, repeated, shortened = [], [], []
    for number, line in enumerate(re.split(r'\r\n?|\n', _decode(path.read_bytes())), start=1):
        line = line.strip().strip('\ufeff\u200b\x1a').strip()
        if not line.strip(',;'):
            continue
        file = _locate(line, path.parent)
        if file is None and line.startswith('#'):
            continue
        if file is None and (column := _FIRST_COLUMN.match(line)):
            file = _locate(column[1], path.parent)
            shortened.append(str(number))
        if file is None:
            missing.append(f'line {number} ({line[:200]!r})')
        elif file in found:
            repeated.append(str(number))
        else:
            found[file] = None

    if missing:
        raise InputError(
            f'The image list {path} names no file on {abridge(missing, 3)}. Each line must be '
            "one image's path, with its suffix: absolute, or from the list's folder."
        )
    if not found:
        raise InputError(f'There are no images in the list {path}: it is empty.')
    if shortened:
        warn(f'Only the first column of {path} is read, on line {abridge(shortened)}.')
    if repeated:
        warn(f'{path} repeats an image on line {abridge(repeated)}; each is used once.')
    return list(found)


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return data.decode('utf-32', 'replace')
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode('utf-16', 'replace')
    if b'\0' in data[:2]:
        return data.decode('utf-16-be' if data[0] == 0 else 'utf-16-le', 'replace')
    # Bytes that are not UTF-8 are kept, as the file system keeps them.
    return data.decode('utf-8-sig', 'surrogateescape')


def _locate(entry: str, folder: Path) -> Path | None:
    """The file that an entry names, from the list's folder or else the working one."""
    if os.path.isfile(folder / entry):
        return Path(os.path.abspath(folder / entry))
    cleaned = os.path.expanduser(entry.strip('"\'“”‘’').replace('\\', '/'))
    raw = cleaned.encode(errors='surrogateescape')
    spellings = [cleaned, raw.decode('cp1252', 'replace')]
    spellings.append(raw.decode(sys.getfilesystemencoding(), 'surrogateescape'))
    # macOS stores accents apart from their letters.
    spellings += [unicodedata.normalize(form, cleaned) for form in ('NFC', 'NFD')]
    for base in (folder, Path.cwd()):
        for spelling in spellings:
            if os.path.isfile(base / spelling):
                return Path(os.path.abspath(base / spelling))
    return None
