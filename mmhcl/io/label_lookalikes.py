"""Noticing label maps among the images, so that they are not trained on."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np

from mmhcl.errors import InputError
from mmhcl.io.images import ImageFile
from mmhcl.io.wording import abridge, warn

_LABEL_WORD = re.compile(
    r'(?<![a-z])(labels?|label(train)?ids|masks?|anns?|annotations?|gt|gtfine|gtcoarse|'
    r'ground.?truths?|segmentation(class(aug)?|object)|manual|1stho|2ndho)(?![a-z])'
)


def looks_like_labels(pixels: np.ndarray) -> bool:
    """Whether an HxWxC image is made of flat regions in a few colours, judged by some rows."""
    rows = pixels[:: max(1, len(pixels) // 24)]
    if rows.shape[1] < 2 or (rows[:, 1:, 0] == rows[:, :-1, 0]).mean() < 0.7:
        return False
    codes = rows[..., :3] @ np.array([1.0, 65537.0, 65537.0**2])[: rows.shape[2]]
    colours, counts = np.unique(codes, return_counts=True)
    if len(colours) <= 16:
        return len(colours) > 1
    # A photograph in a wide empty border is flat too, but only in the border's colour.
    foreground = codes[:, 1:] != colours[counts.argmax()]
    return len(colours) <= 256 and (codes[:, 1:] == codes[:, :-1])[foreground].mean() >= 0.8


def named_like_labels(files: Sequence[ImageFile]) -> list[ImageFile]:
    """Those whose pixels :func:`refuse_labels` needs: by their names, no others can stop a run."""
    stems = Counter(map(_stem, files))
    return [file for file in files if stems[_stem(file)] > 1 or _has_label_name(file)]


def refuse_labels(files: Sequence[ImageFile], is_flat: Sequence[bool]) -> None:
    """Stop where both content and name show a label map."""
    photos = {_stem(file) for file, flat in zip(files, is_flat, strict=True) if not flat}
    flat_files = itertools.compress(files, is_flat)
    if evident := [f.name for f in flat_files if _has_label_name(f) or _stem(f) in photos]:
        raise InputError(
            f'There are label maps among the images: {abridge(evident)}. Give the folder that '
            'holds only images. If these really are images, name them in a list file.'
        )


def warn_of_labels(files: Sequence[ImageFile], is_flat: Sequence[bool]) -> None:
    """Warn where either content or name shows a label map."""
    suspect = {file.name for file in itertools.compress(files, is_flat)}
    named = {file.name for file in files if _LABEL_WORD.search(file.name.lower())} - suspect
    if suspect := suspect | named if len(named) < len(files) else suspect:
        warn(f'These look like label maps, but are used as images: {abridge(sorted(suspect))}.')


def _has_label_name(file: ImageFile) -> bool:
    return bool(_LABEL_WORD.search(f'{file.path.parent.name}/{file.name}'.lower()))


def _stem(file: ImageFile) -> str:
    return PurePosixPath(file.name).stem
