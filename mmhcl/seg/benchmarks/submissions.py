"""Predictions in the form that the benchmarks' test servers take."""

import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmhcl.errors import InputError
from mmhcl.images.finding import ImageFile
from mmhcl.io.outputs import write_image
from mmhcl.io.seals import sealed_path
from mmhcl.io.wording import abridge, warn
from mmhcl.labels.cityscapes import LABEL_IDS


@dataclass(frozen=True)
class Server:
    """A server finds each prediction by the start of its name, which is that of its image."""

    image_name: str  # a pattern
    example: str
    num_images: int
    label_folders: tuple[str, ...]
    ids: Sequence[int] = range(len(LABEL_IDS))
    takes_confidence: bool = False


_FRAME = r'[^_\ud800-\udfff]+_frame_\d{6}_rgb(_anon)?\.png', 'GOPR0364_frame_000001_rgb_anon.png'
SERVERS = {
    'acdc': Server(*_FRAME, 2000, ('labelTrainIds',)),
    # The second folder may call pixels invalid, with 255. None is, so its score is the plain IoU.
    'dark-zurich': Server(
        *_FRAME, 151, ('labelTrainIds', 'labelTrainIds_invalid'), takes_confidence=True
    ),
    'cityscapes': Server(
        r'[^_\ud800-\udfff]+_\d{6}_\d{6}_leftImg8bit\.png',
        'berlin_000000_000019_leftImg8bit.png',
        1525,
        ('labelIds',),
        LABEL_IDS,
    ),
}


class Submission:
    """Fills ``folder`` image by image, and then packs it into a zip file there."""

    def __init__(self, server: str, folder: Path, files: Sequence[ImageFile]) -> None:
        if server not in SERVERS:
            raise InputError(f'Unknown server {server!r}; choose from {", ".join(SERVERS)}.')
        self.name, self.server = server, SERVERS[server]
        self.folder, self.archive = folder, folder / f'{server}.zip'
        self._written: list[Path] = []
        self._count = 0
        if odd := [f.name for f in files if not re.fullmatch(self.server.image_name, f.path.name)]:
            raise InputError(
                f'The {server} server takes images named like {self.server.example}, not '
                f'{abridge(odd, 3)}. Give its test images alone, without the reference images.'
            )
        frames: dict[tuple, ImageFile] = {}
        for file in files:
            if (other := frames.setdefault(tuple(file.path.stem.split('_')[:3]), file)) != file:
                raise InputError(f'{other.name} and {file.name} are the same frame. Give one.')

    def check_model(self, num_classes: int) -> None:
        if num_classes != len(LABEL_IDS):
            raise InputError(
                f"The {self.name} server needs a model of Cityscapes' 19 classes, and this one "
                f'has {num_classes}.'
            )

    def add(self, file: ImageFile, classes: np.ndarray, confidence: np.ndarray) -> None:
        """Write an image's HxW class indices, and their probabilities."""
        labels = np.array(self.server.ids, np.uint8)[classes]
        pictures = dict.fromkeys(self.server.label_folders, labels)
        if self.server.takes_confidence:
            pictures['confidence'] = (confidence * 65535).round().astype(np.uint16)
        for name, pixels in pictures.items():
            self._written.append(self.folder / name / file.path.name)
            write_image(self._written[-1], pixels)
        self._count += 1

    def pack(self) -> Path:
        """Zip what this run wrote, with the server's folders at the top."""
        with (
            sealed_path(self.archive, 'submission', advice='Free space, and run again.') as scratch,
            zipfile.ZipFile(scratch, 'w', zipfile.ZIP_DEFLATED) as archive,
        ):
            for path in self._written:
                archive.write(path, path.relative_to(self.folder))
        if self._count != self.server.num_images:
            warn(
                f'The {self.name} test set has {self.server.num_images:,} images, but '
                f'{self.archive} holds the predictions of {self._count:,}.'
            )
        return self.archive
