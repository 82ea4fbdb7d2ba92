"""The files that a GIS or a spectrometer keeps beside an image, and what they say of it."""

import os
import re
from pathlib import Path

_WORLD_FILES = ('.tfw', '.tifw', '.jgw', '.pgw', '.bpw', '.j2w', '.wld')
_SUFFIXES = (*_WORLD_FILES, '.prj', '.ovr', '.msk', '.aux.xml', '.sta', '.stx', '.enp')
_PLACE = re.compile(rb'<GeoTransform|<GCPList|map info\s*=')
_NODATA = re.compile(rb'<NoDataValue|data ignore value\s*=')


def is_sidecar(path: Path) -> bool:
    """ENVI's and ESRI's headers have the suffix of Radiance's pictures, but not their signature."""
    name = path.name.lower()
    return name.endswith(_SUFFIXES) or (
        name.endswith('.hdr') and not _start(path).startswith(b'#?')
    )


def raw_header(path: Path) -> Path | None:
    """The ``.hdr`` file that describes the raw values in ``path``, if there is one."""
    headers = _beside(path, '.hdr')
    return next((header for header in headers if header != path and is_sidecar(header)), None)


def is_envi(path: Path) -> bool:
    header = raw_header(path)
    if header is None or _start(path).startswith((b'II*\0', b'MM\0*', b'II+\0')):
        return False  # ENVI puts headers beside TIFFs too
    return _start(header).startswith(b'ENVI')


def gives_place(path: Path) -> bool:
    """Whether an image has coordinates beside it."""
    suffix = path.suffix.lower()
    worlds = _beside(path, f'{suffix[:2]}{suffix[-1:]}w', f'{suffix}w', '.wld') if suffix else []
    return bool(worlds) or _says(path, _PLACE)


def marks_pixels(path: Path) -> bool:
    """Whether an image has a mask or a nodata value beside it."""
    return bool(_beside(path, '.msk')) or _says(path, _NODATA)


def _says(path: Path, pattern: re.Pattern) -> bool:
    return any(pattern.search(_start(file)) for file in _beside(path, '.aux.xml', '.hdr'))


def _beside(path: Path, *suffixes: str) -> list[Path]:
    """With one of the suffixes after the image's own, or in its place."""
    bases = dict.fromkeys([str(path), os.path.splitext(path)[0]])
    names = (base + case for base in bases for one in suffixes for case in (one, one.upper()))
    return [Path(name) for name in names if os.path.isfile(name)]


def _start(path: Path) -> bytes:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b''
    with open(path, 'rb') as file:
        return file.read(1 << 16)
