"""Finding the images in a folder or a list file."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mmhcl.errors import InputError
from mmhcl.io.image_lists import read_image_list
from mmhcl.io.wording import abridge, warn


def _suffixes(names: str) -> tuple[str, ...]:
    return tuple(f'.{name}' for name in names.split())


# Whether one of these can be read is for the user's loader to say.
_IMAGES = _suffixes(
    'jpg jpeg jpe jfif png bmp tif tiff webp gif jp2 ppm pgm pbm pnm exr hdr avif heic heif npy npz'
)
_MEDICAL = _suffixes('dcm dicom ima nii nii.gz mha mhd nrrd mgz')
_LISTS = _suffixes('txt lst list csv tsv')
_DOCUMENTS = _LISTS + _suffixes(
    'md json xml yaml yml html pdf log py pth ipynb zip tar tgz 7z rar mp4 avi mov mkv '
    'tfw jgw pgw wld prj ovr'
)
_LITTER = {'.ds_store', 'thumbs.db', 'desktop.ini', '__macosx', '@eadir', '$recycle.bin'}
_SIGNATURES = (b'\xff\xd8\xff', b'\x89PNG', b'II*\0', b'MM\0*')


class UnreadableImage(InputError):
    """A fault in one image that leaves the others usable."""

    def __init__(self, reason: str, path: Path | None = None) -> None:
        # The path is optional because a DataLoader rebuilds a worker's error from its text.
        super().__init__(f'Cannot read the image {path}: {reason}.' if path else reason)
        self.reason = reason


@dataclass(frozen=True, slots=True)
class ImageFile:
    """An image's path, and its unique name: a relative POSIX path that never holds ``..``."""

    path: Path
    name: str


def find_images(source: str | os.PathLike) -> list[ImageFile]:
    """The images under a folder or in a list file, or one image, sorted by name."""
    source = Path(os.path.abspath(os.path.expanduser(source)))
    if not source.exists():
        raise InputError(f'The images {source} do not exist: there is no such folder or file.')
    try:
        if source.is_dir():
            files = _search_folder(source)
        elif _is_list(source):
            files = _name_from_common_folder(read_image_list(source))
        else:
            files = [ImageFile(source, source.name)]
    except OSError as error:
        raise InputError(f'Cannot read {error.filename or source}: {error.strerror}.') from error
    return sorted(files, key=lambda file: file.name)


def is_medical(path: Path) -> bool:
    """Whether this is a DICOM file, which often has no suffix, or a volume."""
    return path.name.lower().endswith(_MEDICAL) or _first_bytes(path)[128:132] == b'DICM'


def _search_folder(folder: Path) -> list[ImageFile]:
    images, others, hidden = [], [], []
    for path in _walk(folder, ancestors=()):
        file = ImageFile(path, path.relative_to(folder).as_posix())
        if path.name.startswith('.'):
            hidden.append(file)
        elif _is_image(path):
            images.append(file)
        else:
            others.append(file)
    if not images:  # they may be in a format that only the user's loader knows
        images = [file for file in others if not file.name.lower().endswith(_DOCUMENTS)]
        others = [file for file in others if file.name.lower().endswith(_DOCUMENTS)]
    passed_over = [file.name for file in others + hidden]
    if not images:
        content = f'only {abridge(passed_over)}' if passed_over else 'it is empty'
        raise InputError(f'There are no images in {folder}: {content}.')
    if passed_over:
        warn(f'Passed over in {folder}, as hidden or not images: {abridge(passed_over)}.')
    return images


def _walk(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    """Files and hidden folders, less the system's litter. Links are followed, but not in loops."""
    real = folder.resolve()
    if real in ancestors:
        return
    for name in sorted(os.listdir(folder)):
        if name.lower() in _LITTER or name.startswith('._'):
            continue
        path = folder / name
        if not name.startswith('.') and path.is_dir():
            yield from _walk(path, (*ancestors, real))
        else:
            yield path


def _is_image(path: Path) -> bool:
    name = path.name.lower()
    if name.endswith(_IMAGES):
        return True
    if name.endswith(_DOCUMENTS):
        return False
    return is_medical(path) or _first_bytes(path).startswith(_SIGNATURES)


def _is_list(path: Path) -> bool:
    if path.name.lower().endswith(_LISTS):
        return True
    return not _is_image(path) and all(byte >= 9 for byte in _first_bytes(path))


def _first_bytes(path: Path) -> bytes:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return b''
    with open(path, 'rb') as file:
        return file.read(132)


def _name_from_common_folder(paths: list[Path]) -> list[ImageFile]:
    try:
        root = os.path.commonpath([path.parent for path in paths])
    except ValueError:  # on several Windows drives
        return [ImageFile(path, path.as_posix().replace(':', '').lstrip('/')) for path in paths]
    return [ImageFile(path, path.relative_to(root).as_posix()) for path in paths]
