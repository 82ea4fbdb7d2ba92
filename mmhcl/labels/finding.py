"""From what a user gives as labels, zipped or not, to a mask file for each image."""

import filecmp
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mmhcl.errors import InputError
from mmhcl.images.finding import ImageFile, walk
from mmhcl.images.label_lookalikes import Texture, find_texture, some_rows
from mmhcl.io.archives import is_archive, unpack
from mmhcl.io.paths import PathLike, real_path, user_path
from mmhcl.io.wording import abridge, renaming

from .exports.areas import read_strokes
from .exports.drawings import Drawing, Export
from .exports.formats import may_hold_shapes, read_drawings
from .exports.matching import describe, match_drawings
from .exports.painted_masks import Measure, PaintedMasks
from .exports.yolo import YAML
from .legends import Legend, LegendFinder, find_legend
from .pairing import check_all_labelled, list_files, match_masks, pair_few_labels, pair_labels

#: An image without a label is an error to 'refuse', one to 'skip' with a warning, or 'usual'.
Missing = Literal['refuse', 'skip', 'usual']


@dataclass(frozen=True)
class Wanted:
    """Whose labels to find, and how.

    Attributes:
        suffixes: The config's ``(img_suffix, seg_map_suffix)``.
        label_map: The user's, which is no table to be found; or ``table``, if it is one.
        knows_unpainted: Whether the user has said what unpainted pixels are.
    """

    images: Sequence[ImageFile]
    measure: Measure
    suffixes: Sequence[tuple[str, str]] = ()
    missing: Missing = 'refuse'
    label_map: PathLike | None = None
    table: Legend | None = None
    knows_unpainted: bool = False


@dataclass(frozen=True)
class Found:
    """Each image's mask. Either a ``legend`` may name their values, or they were ``painted``."""

    pairs: dict[ImageFile, Path]
    legend: LegendFinder = lambda _: None
    painted: PaintedMasks | None = None
    remarks: list[str] = field(default_factory=list)


@contextmanager
def find_labels(labels: PathLike, wanted: Wanted) -> Iterator[Found]:
    """Temporary files last as long as the block, in which messages name the user's instead."""
    given = root = user_path(labels)
    with ExitStack() as stack:
        if is_archive(given):
            # So deep that the search for a table, two folders up, stays in our own.
            unpacked = _scratch(stack) / 'of' / 'the' / 'archive'
            stack.enter_context(renaming({unpacked: given}))
            unpacked.mkdir(parents=True)
            unpack(given, unpacked)
            root = _unwrapped(unpacked, wanted.images)
        export = _export(root, given, wanted)
        if export and (drawings := read_drawings(export)):
            matched, remarks = _match(drawings, export, wanted)
            del drawings  # a large file's are not needed once they are painted
            painted = PaintedMasks(matched, _scratch(stack), wanted.measure)
            sources = {painted.pairs[image]: describe(one) for image, one in matched.items()}
            stack.enter_context(renaming(sources))
            del matched
            yield Found(painted.pairs, painted=painted, remarks=remarks)
        elif export and os.path.isfile(root):
            raise InputError(f'{root} holds no finished label, nor the polygons of one.')
        else:
            yield _find_masks(root, given, wanted)


def _scratch(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix='mmhcl-labels-')))


def _unwrapped(folder: Path, images: Sequence[ImageFile]) -> Path:
    """Zipping a folder puts all in one of its name, unlike selecting the files in it."""
    tops = {path.relative_to(folder).parts[0] for path in walk(folder, repeats=False)}
    inner = folder / tops.pop() if len(tops) == 1 else None
    if not (inner and inner.is_dir()) or any(inner.name in Path(i.name).parts for i in images):
        return folder
    return _unwrapped(inner, images)


def _find_masks(root: Path, given: Path, wanted: Wanted) -> Found:
    if wanted.missing == 'usual':
        pairs = pair_few_labels(wanted.images, root, wanted.suffixes)
    else:
        pairs = pair_labels(wanted.images, root, wanted.suffixes, wanted.missing == 'skip')
    if wanted.table:
        return Found(pairs, lambda _: wanted.table)
    inside, beside = (find_legend(one, wanted.label_map) for one in (root, given))
    return Found(pairs, lambda mask: inside(mask) or (None if root == given else beside(given)))


def _export(root: Path, given: Path, wanted: Wanted) -> Export | None:
    """None where there can be no shapes, or there are masks, which have often been made of them."""
    is_named, whole = os.path.isfile(root), Path(os.path.abspath(root))
    if is_named and root.suffix.lower() in YAML:
        files = [path for path in list_files(whole.parent) if path.suffix.lower() == '.txt']
    else:
        files = [whole] if is_named else list_files(whole) if os.path.isdir(root) else []
    files = [path for path in files if may_hold_shapes(path) and not path.name.startswith('.')]
    files = [path for path in files if os.path.isfile(path)]
    if wanted.label_map is not None:
        files = [
            path for path in files if path != Path(os.path.abspath(user_path(wanted.label_map)))
        ]
    if not (files or (is_named and root.suffix.lower() in YAML)):
        return None
    if not is_named and _has_masks(root, wanted):
        return None
    folder = whole.parent if is_named else whole
    return Export(folder, files, Path(os.path.abspath(given)), wanted.table)


def _has_masks(root: Path, wanted: Wanted) -> bool:
    try:
        pairs = match_masks(wanted.images, root, wanted.suffixes)[0]
    except InputError:  # it is raised again, unless there are shapes
        return False
    own = {real_path(image.path) for image in wanted.images}

    def is_copy(image: ImageFile, path: Path) -> bool:
        if path.suffix.lower() in ('.jpg', '.jpeg') or 'images' in path.relative_to(root).parts:
            return True
        is_readable = os.access(path, os.R_OK) and os.access(image.path, os.R_OK)
        return real_path(path) in own or (is_readable and filecmp.cmp(path, image.path, False))

    # Exports often bring the images along, under the names that masks would have.
    if not pairs or any(is_copy(*pair) for pair in pairs.items()):
        return False
    with suppress(InputError):  # a form that only the user's loader knows
        grey = read_strokes(next(iter(pairs.values())))
        return find_texture(some_rows(grey[..., None])) != Texture.PHOTO
    return True


def _match(
    drawings: Sequence[Drawing], export: Export, wanted: Wanted
) -> tuple[dict[ImageFile, Drawing], list[str]]:
    """The drawings to paint, and what to tell of the others."""
    matched, remarks = match_drawings(wanted.images, drawings, export.root), []
    first = drawings[0]
    is_nameless = not first.images and (first.source == export.given or first.advice)
    if len(drawings) == len(wanted.images) == 1 and is_nameless:  # as with a lone mask
        matched = {wanted.images[0]: first}
    used = set(map(id, matched.values()))
    strays = [one for one in drawings if id(one) not in used and not one.is_empty]
    if stray := next((one for one in strays if one.advice or not matched), None):
        raise InputError(
            f'No image matches the label {describe(stray)}: the images are '
            f'{abridge((image.name for image in wanted.images), 3)}. {stray.advice}'.strip()
        )
    if strays and wanted.missing == 'usual':
        remarks.append(f'Not used, as no image matches: {abridge(map(describe, strays), 3)}.')
    if blank := [image for image, one in matched.items() if one.is_empty and not one.is_seen]:
        remarks.append(_settle_blank(blank, len(matched), export, wanted))
        if wanted.missing != 'refuse':
            matched = {i: one for i, one in matched.items() if one.is_seen or not one.is_empty}
    if not matched:
        raise InputError(f'{export.given} has no shape on any of the images.')
    if wanted.missing != 'usual':
        check_all_labelled(wanted.images, matched, export.given, wanted.missing == 'skip')
    return matched, remarks


def _settle_blank(blank: list[ImageFile], count: int, export: Export, wanted: Wanted) -> str:
    """An image without shapes may be empty, or nobody may have opened it."""
    fact = (
        f'{len(blank)} of {count} images have no shape in {export.given}: '
        f'{abridge(image.name for image in blank)}.'
    )
    if wanted.missing != 'refuse':
        return f'{fact} They count as unlabelled.'
    advice = 'If nobody has labelled them, pass --skip-unlabelled.'
    if 2 * len(blank) > count and not wanted.knows_unpainted:
        raise InputError(f'{fact} {advice} If they are empty, pass --label-format unpainted=CLASS.')
    return f'{fact} They count as wholly unpainted. {advice}'
