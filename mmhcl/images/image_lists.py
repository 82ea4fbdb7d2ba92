"""List files: one image's path on each line, as any editor or shell saves them."""

import os
import re
import unicodedata
from pathlib import Path

import ftfy

from mmhcl.errors import InputError
from mmhcl.io.paths import expand_user
from mmhcl.io.wording import abridge, warn

# A path with its suffix, then a label's path or other columns.
_FIRST_COLUMN = re.compile(r"""["']?(.+?\.\w{2,5})["']?[\s,;]""")


def read_image_list(path: Path) -> list[Path]:
    """The files that a list names, once each. A line that names no file is an error."""
    try:
        text, encoding = ftfy.guess_bytes(path.read_bytes())
    except UnicodeDecodeError as error:
        raise InputError(f'The image list {path} is not text. Save it as UTF-8.') from error

    found: dict[Path, None] = {}
    missing, repeated, shortened = [], [], []
    for number, line in enumerate(re.split(r'\r\n?|\n', text), start=1):
        line = line.strip().strip('\ufeff\u200b\x1a').strip()
        if not line.strip(',;'):
            continue
        file = _locate(line, path.parent, encoding)
        if file is None and line.startswith('#'):
            continue
        if file is None and (column := _FIRST_COLUMN.match(line)):
            file = _locate(column[1], path.parent, encoding)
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
            "one image's path, with its suffix: absolute, or from the list's folder. If the "
            'names look garbled here, save the list as UTF-8.'
        )
    if not found:
        raise InputError(f'There are no images in the list {path}: it is empty.')
    if shortened:
        warn(f'Only the first column of {path} is read, on line {abridge(shortened)}.')
    if repeated:
        warn(f'{path} repeats an image on line {abridge(repeated)}; each is used once.')
    return list(found)


def _locate(entry: str, folder: Path, encoding: str) -> Path | None:
    """The file that an entry names, from the list's folder or else the working one."""
    # `ls` writes a name's bytes as they are, so these come before any reading of them.
    stored = os.fsdecode(entry.encode('utf-8' if 'utf' in encoding else encoding, 'replace'))
    spellings = [stored]
    for name in (stored, entry):
        name = expand_user(name.strip('"\'“”‘’').replace('\\', '/'))
        # macOS stores accents apart from their letters.
        spellings += [name, *(unicodedata.normalize(form, name) for form in ('NFC', 'NFD'))]
    for base in (folder, Path.cwd()):
        for spelling in dict.fromkeys(spellings):
            if os.path.isfile(base / spelling):
                return Path(os.path.abspath(base / spelling))
    return None
