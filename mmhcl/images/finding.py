"""Finding the images in a folder or a list file."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mmhcl.errors import InputError
from mmhcl.io.outputs import RESULTS_MARK
from mmhcl.io.paths import real_path, user_path
from mmhcl.io.wording import abridge, warn

from .image_lists import read_image_list
from .sidecars import is_sidecar, raw_header
from .videos import is_video, video_advice


def _suffixes(names: str) -> tuple[str, ...]:
    return tuple(f'.{name}' for name in names.split())


# Whether one of these can be read is for the user's loader to say.
_IMAGES = _suffixes(
    'jpg jpeg jpe jfif png bmp tif tiff webp gif jp2 ppm pgm pbm pnm exr hdr avif heic heif npy npz'
)
_MEDICAL = _suffixes('dcm dicom ima nii nii.gz mha mhd nrrd mgz')
_LISTS = _suffixes('txt lst list csv tsv')
_DOCUMENTS = _LISTS + _suffixes('md json xml yaml yml html pdf log py pth ipynb zip tar tgz 7z rar')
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


def find_images(source: str | os.PathLike, repeats: bool = False) -> list[ImageFile]:
    """The images under a folder or in a list file, or one image, sorted by name.

    A file that links give several names is taken once, unless ``repeats``.
    """
    source = Path(os.path.abspath(user_path(source)))
    if not os.path.exists(source):
        raise InputError(f'The images {source} do not exist: there is no such folder or file.')
    try:
        if source.is_dir():
            files = _search_folder(source, repeats)
        elif is_video(source):
            raise InputError(video_advice(source))
        elif _is_list(source):
            files = _name_from_common_folder(read_image_list(source))
        else:
            files = [ImageFile(source, source.name)]
    except OSError as error:
        raise InputError(f'Cannot read {error.filename or source}: {error.strerror}.') from error
    if video := next((file.path for file in files if is_video(file.path)), None):
        raise InputError(video_advice(video))
    return sorted(files if repeats else _once_each(files), key=lambda file: file.name)


def is_medical(path: Path) -> bool:
    """Whether this is a DICOM file, which often has no suffix, or a volume."""
    return path.name.lower().endswith(_MEDICAL) or _first_bytes(path)[128:132] == b'DICM'


def _search_folder(folder: Path, repeats: bool) -> list[ImageFile]:
    images, others, hidden, sidecars = [], [], [], []
    for path in walk(folder, repeats):
        file = ImageFile(path, path.relative_to(folder).as_posix())
        if path.name.startswith('.'):
            hidden.append(file)
        elif is_sidecar(path):  # no image, even if it is a TIFF
            sidecars.append(file.name)
        elif _is_image(path):
            images.append(file)
        else:
            others.append(file)
    videos = [file.path for file in others if is_video(file.path)]
    others = [file for file in others if not is_video(file.path)]
    if not images:  # they may be in a format that only the user's loader knows
        images = [file for file in others if not file.name.lower().endswith(_DOCUMENTS)]
        others = [file for file in others if file.name.lower().endswith(_DOCUMENTS)]
    passed_over = [file.name for file in others + hidden]
    if videos and not images:
        raise InputError(video_advice(videos[0]))
    if not images:
        names = passed_over + sidecars
        content = f'only {abridge(names)}' if names else 'it is empty'
        raise InputError(f'There are no images in {folder}: {content}.')
    if videos:
        warn(f'Passed over {len(videos)} video(s) in {folder}. {video_advice(videos[0])}')
    if passed_over:
        warn(f'Passed over in {folder}, as hidden or not images: {abridge(passed_over)}.')
    return images


def walk(root: Path, repeats: bool) -> Iterator[Path]:
    """Files and hidden folders, less litter and mmhcl's results.

    Links are followed: with ``repeats`` unless they loop, and otherwise to new folders only.
    """
    pending, seen = deque([root]), set()
    while pending:
        folder = pending.pop()
        if repeats:
            seen = {real_path(above) for above in folder.parents if above.is_relative_to(root)}
        if (real := real_path(folder)) in seen:
            continue
        seen.add(real)
        below = []
        for name in sorted(os.listdir(folder)):
            path = folder / name
            if name.lower() in _LITTER or name.startswith(('._', '.mmhcl-')):
                continue
            if name.startswith('.') or not os.path.isdir(path):
                yield path
            elif os.path.exists(path / RESULTS_MARK):
                continue
            elif os.path.islink(path):
                pending.appendleft(path)  # last, so that a folder goes by its own name
            else:
                below.append(path)
        pending.extend(reversed(below))


def _once_each(files: list[ImageFile]) -> list[ImageFile]:
    """Without further links to the same file."""
    kept: dict[Path, ImageFile] = {}
    repeated = []
    for file in sorted(files, key=lambda file: (os.path.islink(file.path), file.name)):
        if kept.setdefault(real_path(file.path), file) is not file:
            repeated.append(file.name)
    if repeated:
        warn(f'Passed over, as links to images that are used already: {abridge(repeated)}.')
    return list(kept.values())


def _is_image(path: Path) -> bool:
    name = path.name.lower()
    if name.endswith(_IMAGES):
        return True
    if name.endswith(_DOCUMENTS):
        return False
    return is_medical(path) or _first_bytes(path).startswith(_SIGNATURES) or bool(raw_header(path))


def _is_list(path: Path) -> bool:
    if path.name.lower().endswith(_LISTS):
        return True
    return not _is_image(path) and all(byte >= 9 for byte in _first_bytes(path))


def _first_bytes(path: Path) -> bytes:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b''
    with open(path, 'rb') as file:
        return file.read(132)


def _name_from_common_folder(paths: list[Path]) -> list[ImageFile]:
    try:
        root = os.path.commonpath([path.parent for path in paths])
    except ValueError:  # on several Windows drives
        return [ImageFile(path, path.as_posix().replace(':', '').lstrip('/')) for path in paths]
    return [ImageFile(path, path.relative_to(root).as_posix()) for path in paths]


def by_subfolder(names: Iterable[str]) -> dict[str, list[str]]:
    """By the folder that each image lies in, which is '.' at the top."""
    folders: dict[str, list[str]] = {}
    for name in names:
        folders.setdefault(name.rpartition('/')[0] or '.', []).append(name)
    return dict(sorted(folders.items()))
