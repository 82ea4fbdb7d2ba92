"""Noticing label maps among the images, so that they are not trained on."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from enum import IntEnum
from pathlib import PurePosixPath

import numpy as np

from mmhcl.errors import InputError
from mmhcl.io.wording import abridge, warn

from .finding import ImageFile

_LABEL_WORD = re.compile(
    r'(?<![a-z])(labels?|label(train)?ids|masks?|anns?|annotations?|gt|gtfine|gtcoarse|seg|'
    r'ground.?truths?|segmentation(class(aug)?|object)?|manual|1stho|2ndho)(?![a-z])|_l\.\w+$'
)
_SEPARATOR = re.compile(r'[-_. ]')


class Texture(IntEnum):
    PHOTO = 0
    SMOOTH = 1  # mostly without grain, as a label map is after JPEG compression, or if it is blank
    FLAT = 2  # regions in a few colours


def some_rows(pixels: np.ndarray) -> np.ndarray:
    """Enough of an HxWxC image to judge it by."""
    return np.array(pixels[:: max(1, len(pixels) // 24)])


def find_texture(rows: np.ndarray) -> Texture:
    evenness = (rows[:, 1:, 0] == rows[:, :-1, 0]).mean() if rows.shape[1] > 1 else 0
    if evenness < 0.7:
        return Texture.SMOOTH if evenness >= 0.5 else Texture.PHOTO
    codes = rows[..., :3] @ np.array([1.0, 65537.0, 65537.0**2])[: rows.shape[2]]
    colours, counts = np.unique(codes, return_counts=True)
    # A photograph in a wide empty border is flat too, but only in the border's colour.
    foreground = codes[:, 1:] != colours[counts.argmax()]
    is_flat = 1 < len(colours) <= 16 or (
        16 < len(colours) <= 256 and (codes[:, 1:] == codes[:, :-1])[foreground].mean() >= 0.8
    )
    return Texture.FLAT if is_flat else Texture.SMOOTH


def named_like_labels(files: Sequence[ImageFile]) -> list[ImageFile]:
    """Those whose pixels :func:`refuse_labels` needs: by their names, no others can stop a run."""
    stems = Counter(map(_stem, files))
    related = {stem for stem, count in stems.items() if count > 1}
    for stem in stems:
        if owners := _shortened(stem) & stems.keys():
            related |= {stem, *owners}
    return [file for file in files if _stem(file) in related or _has_label_name(file)]


def refuse_labels(textures: Mapping[ImageFile, Texture], are_listed: bool = False) -> None:
    """Stop where both content and name show a label map. In a list, its image must be there too."""
    photos = [file for file, texture in textures.items() if texture < Texture.FLAT]
    stems = set(map(_stem, photos))
    unnamed_stems = {_stem(file) for file in photos if not _has_label_name(file)}

    def is_evident(file: ImageFile, texture: Texture) -> bool:
        names = {_stem(file), *_shortened(_stem(file))}
        if texture == Texture.FLAT and not are_listed:
            return _has_label_name(file) or not names.isdisjoint(stems)
        is_paired = _has_label_name(file) and not names.isdisjoint(unnamed_stems)
        return is_paired and (texture == Texture.FLAT or not are_listed)

    if evident := [f.name for f, texture in textures.items() if texture and is_evident(f, texture)]:
        raise _refusal('are', evident, are_listed)


def flat_among_photos(textures: Mapping[ImageFile, Texture]) -> list[ImageFile]:
    """Label maps that no name gives away. Stops if they are too many to do without."""
    flat = [file for file, texture in textures.items() if texture == Texture.FLAT]
    if len(flat) == len(textures):  # drawings or documents
        return []
    if 2 * len(flat) > len(textures):
        raise _refusal('seem to be', [file.name for file in flat])
    return flat


def warn_of_labels(textures: Mapping[ImageFile, Texture]) -> None:
    if flat := [file.name for file, texture in textures.items() if texture == Texture.FLAT]:
        warn(f'These look like label maps, but are used as images: {abridge(flat)}.')


def _refusal(verb: str, names: list[str], are_listed: bool = False) -> InputError:
    return InputError(
        f'There {verb} label maps among the images: {abridge(names)}. Give only images. If these '
        f'really are images, {"rename them" if are_listed else "name them in a list file"}.'
    )


def _has_label_name(file: ImageFile) -> bool:
    return bool(_LABEL_WORD.search(f'{file.path.parent.name}/{file.name}'.lower()))


def _stem(file: ImageFile) -> str:
    return PurePosixPath(file.name).stem


def _shortened(stem: str) -> set[str]:
    """Without words at its start or its end. A number there would mean another picture."""
    cuts = [(stem[: at.start()], stem[at.end() :]) for at in _SEPARATOR.finditer(stem)]
    pairs = [*cuts, *(cut[::-1] for cut in cuts)]
    return {kept for kept, dropped in pairs if not any(map(str.isdigit, dropped))}
