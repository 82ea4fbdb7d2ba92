"""Which image a drawing is of, though its tool may have moved and renamed that."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from mmhcl.errors import InputError
from mmhcl.images.finding import ImageFile
from mmhcl.labels.pairing import ROBOFLOW_ENDING

from .drawings import Drawing

_UPLOAD_PREFIX = re.compile('^[0-9a-f]{8}(-|__)')  # Label Studio's
# Exports keep the two sides in folders of these names, which so tell nothing.
_PLAIN_FOLDERS = ('images', 'labels', 'annotations', '..', '/')

_Key = tuple[str, str]
_Rank = tuple[int, int]  # the lowest is the best: how far the name differs, and then its folders


def match_drawings(
    images: Sequence[ImageFile], drawings: Sequence[Drawing], root: Path
) -> dict[ImageFile, Drawing]:
    """The drawing of each image that has one, among those under ``root``. A doubt is an error."""
    index = defaultdict(list)
    for image in images:
        for key in _image_keys(_posix(image.name)):
            index[key].append(image)
    claims: dict[ImageFile, list[tuple[_Rank, Drawing]]] = defaultdict(list)
    for drawing in drawings:
        found: dict[ImageFile, _Rank] = {}
        for name in drawing.images or [str(drawing.source)]:
            found = _best_images(name, drawing.source, root, index) | found
        if len(found) > 1:
            first, second, *_ = found
            raise InputError(
                f'{describe(drawing)} could be the label of {first.path} or of {second.path}. '
                'Give each image a name of its own, and its label that name only.'
            )
        for image, rank in found.items():
            claims[image].append((rank, drawing))
    # If the export has a folder like the image's, such as valid/, its others are of other images.
    mirrored = {image.path.parent for image in claims for rank, _ in claims[image] if rank[1]}
    for image in claims:
        if image.path.parent in mirrored:
            claims[image] = [(rank, drawing) for rank, drawing in claims[image] if rank[1]]
    return {image: _choose(image, claims[image]) for image in images if claims.get(image)}


def describe(drawing: Drawing) -> str:
    """Its file, and its image if the file is not named after that."""
    name = _posix(drawing.images[0]).name if drawing.images else drawing.source.name
    is_own = PurePosixPath(name).stem == drawing.source.stem
    return str(drawing.source) if is_own else f'{name} in {drawing.source}'


def _choose(image: ImageFile, claims: list[tuple[_Rank, Drawing]]) -> Drawing:
    best = min(rank for rank, _ in claims)
    rivals = [drawing for rank, drawing in claims if rank == best]
    first, *others = [drawing for drawing in rivals if not drawing.is_empty] or rivals[:1]
    if not others:
        return first
    advice = 'Keep one, or give only its file or folder as the labels.'
    if '.rf.' in describe(first):
        advice = "Roboflow's copies may be augmented. Give the export's own images, or export none."
    raise InputError(
        f'Both {describe(first)} and {describe(others[0])} could be the label of {image.path}. '
        f'{advice}'
    )


def _best_images(
    name: str, source: Path, root: Path, index: Mapping[_Key, list[ImageFile]]
) -> dict[ImageFile, _Rank]:
    """Those of the nearest name, in the folders that are most like the drawing's."""
    above = _folders(_posix(str(source.relative_to(root))))
    if name.startswith(f'{root}{os.sep}'):  # a file for each image, which lies where that would
        name, above = name.removeprefix(str(root)), ()
    path = _posix(name)
    is_upload = bool(_UPLOAD_PREFIX.match(path.name)) and 'upload' in path.parts
    folders = () if is_upload else _folders(path)
    for distance, key in enumerate(_drawing_keys(path)):
        ranks = {}
        for image in index.get(key, ()):
            named, whole = (_folders(_posix(str(one))) for one in (image.name, image.path))
            # As with masks, one side may only have more folders above it.
            if _shared(folders, whole) >= min(len(folders), len(named)):
                depth = max(_shared(folders, whole), _shared((*above, *folders), whole))
                ranks[image] = distance, -depth
        if ranks:
            return {image: rank for image, rank in ranks.items() if rank == min(ranks.values())}
    return {}


def _posix(name: str) -> PurePosixPath:
    """The path in a name of any system, or in an address."""
    if '?d=' in name:  # Label Studio's local files
        name = unquote(name.partition('?d=')[2])
    elif '://' in name or name.startswith('/data/upload/'):
        name = unquote(name.partition('?')[0])
    return PurePosixPath(unicodedata.normalize('NFC', name).replace('\\', '/'))


def _folders(path: PurePosixPath) -> tuple[str, ...]:
    return tuple(part for part in path.parent.parts if part not in _PLAIN_FOLDERS)


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    """How many of their last folders are the same."""
    return len(os.path.commonprefix([[*reversed(one)], [*reversed(other)]]))


def _image_keys(path: PurePosixPath) -> set[_Key]:
    uploaded = re.sub(r'[^-\w. ]', '', path.stem)  # Label Studio drops the other signs
    stems = {('stem', path.stem), ('stem', path.stem.removesuffix('.ome'))}  # as QuPath cuts it
    return {('name', path.name), *stems, ('words', _words(path.stem)), ('words', _words(uploaded))}


def _drawing_keys(path: PurePosixPath) -> Iterator[_Key]:
    yield from (('name', path.name), ('name', path.stem), ('stem', path.stem))
    stem = unquote(path.stem)
    while True:  # an image may have been through several tools
        shorter = ROBOFLOW_ENDING.sub('', stem, count=1)
        shorter = _UPLOAD_PREFIX.sub('', stem) if shorter == stem else shorter
        if shorter == stem:
            return
        yield from (('stem', stem := shorter), ('words', _words(stem)))


def _words(stem: str) -> str:
    """Each tool has its own stand-in for spaces and signs."""
    return ' '.join(re.findall(r'[^\W_]+', stem))
