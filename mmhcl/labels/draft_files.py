"""The drafts that mmhcl has handed out: how they are coloured, and where they are found again.

What comes back from a labelling tool bears no trace of the archive that went in, and may be used
with any checkpoint. So a copy of each draft is kept for the user, under its image's checksum.
"""

import glob
import hashlib
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

import cv2
import numpy as np

from mmhcl.errors import InputError
from mmhcl.images.finding import ImageFile
from mmhcl.io.atomic import atomic_path
from mmhcl.io.checkpoint import file_sha256
from mmhcl.io.paths import PathLike, real_path, user_path
from mmhcl.io.seals import is_untouched
from mmhcl.io.wording import warn

from .label_space import NO_CLASS
from .legends import is_background

MASKS = 'SegmentationClass'
UNSEALED_MARK = b'Written by mmhcl.'  # the comment of an archive from before there were seals


class DraftFiles:
    """The drafts in a model's classes: the user's copies, and those of archives ``near`` paths."""

    def __init__(
        self,
        classes: Sequence[str],
        palette: Sequence[Sequence[int]],
        near: Iterable[PathLike] = (),
    ) -> None:
        self.names, self.colours = _legend(classes, palette)
        state = user_path(os.environ.get('XDG_STATE_HOME') or '~/.local/state')
        # A draft may be from before the model was given its last classes.
        legends = (self.colours[:count] for count in range(len(self.colours), 0, -1))
        self._copies, *earlier = (
            state / 'mmhcl/drafts' / _digest(repr(one).encode()) for one in legends
        )
        self._earlier = list(filter(os.path.isdir, earlier))
        self._archived: dict[str, list[bytes]] = defaultdict(list)
        for archive in _archives_near(near):
            with suppress(OSError, zipfile.BadZipFile):  # it is no input of this command
                for stem, png in _own_masks(archive):
                    self._archived[stem].append(png)

    def keep(self, file: ImageFile, png: bytes) -> None:
        """Keep a copy of an image's draft."""
        path = self._copies / file_sha256(file.path) / f'{_digest(png)}.png'
        try:
            with atomic_path(path, shared=True) as scratch:
                scratch.write_bytes(png)
        except InputError as error:
            warn(f'{error} Keep the archive beside your labels, or set XDG_STATE_HOME.')

    def copies(self, file: ImageFile) -> Iterator[np.ndarray]:
        """The HxW classes of each draft of this very image, whatever its name is now."""
        for folder in filter(os.path.isdir, (self._copies, *self._earlier)):
            for path in (folder / file_sha256(file.path)).glob('[!.]*.png'):
                yield from self.decode(path.read_bytes())

    def archived(self, file: ImageFile) -> Iterator[np.ndarray]:
        """The HxW classes of each draft of an image of this name."""
        for png in self._archived.get(file.path.stem, ()):
            yield from self.decode(png)

    def decode(self, png: bytes) -> Iterator[np.ndarray]:
        """The HxW classes of a draft, if it is one in these colours."""
        picture = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR) if png else None
        if picture is None:
            return
        classes = np.full(picture.shape[:2], NO_CLASS, np.int16)
        for index, colour in enumerate(self.colours):
            bgr = np.array(colour[::-1], np.uint8)
            classes[cv2.inRange(picture, bgr, bgr) > 0] = index
        if not picture[classes == NO_CLASS].any():  # other colours are another model's
            yield classes


def _legend(
    classes: Sequence[str], palette: Sequence[Sequence[int]]
) -> tuple[list[str], list[list[int]]]:
    """Names that fit on a line, and distinct colours. CVAT keeps black for its background."""
    names = [' '.join(re.sub('[:#]', ' ', name).split()) or 'unnamed' for name in classes]
    colours: list[list[int]] = []
    for name, colour in zip(names, palette, strict=True):
        code = 0 if is_background(name) else int.from_bytes(bytes(colour), 'big')
        while list(code.to_bytes(3, 'big')) in colours or not (code or is_background(name)):
            code = (code + 0x9E3779) % 2**24
        colours.append(list(code.to_bytes(3, 'big')))
    return names, colours


def _archives_near(paths: Iterable[PathLike]) -> list[Path]:
    """Zip files in the three folders from each path upwards, and those of the runs there."""
    folders = {folder for path in paths for folder in (real_path(path) / '_').parents[:3]}
    patterns = '*.zip', '*/to_label.zip'
    return sorted(
        {one / name for one in folders for p in patterns for name in glob.glob(p, root_dir=one)}
    )


def _own_masks(path: Path) -> Iterator[tuple[str, bytes]]:
    """The masks that mmhcl has put in an archive, and none that a user has corrected in it."""
    if not os.path.isfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if archive.comment != UNSEALED_MARK and not is_untouched(path, 'drafts'):
            return
        for entry in archive.infolist():
            if not entry.filename.startswith(MASKS):  # ours come first
                return
            if not (entry.extra or entry.compress_type) and entry.external_attr >> 16 == 0o600:
                yield PurePosixPath(entry.filename).stem, archive.read(entry)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
