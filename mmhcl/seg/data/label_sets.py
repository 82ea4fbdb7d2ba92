"""Reading a user's labels as their config and their options say."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmhcl.errors import InputError
from mmhcl.images.finding import ImageFile
from mmhcl.io.paths import PathLike, user_path
from mmhcl.labels.class_tables import TEXTS
from mmhcl.labels.drafts import DraftFinder
from mmhcl.labels.exports.drawn_labels import DrawnLabels
from mmhcl.labels.finding import Found, Missing, Wanted, find_labels
from mmhcl.labels.label_maps import read_label_map
from mmhcl.labels.label_space import LabelSpace
from mmhcl.labels.legends import Legend, is_named_like_legend, read_legend
from mmhcl.labels.piped_labels import PipedLabels
from mmhcl.labels.reading import Labels, parse_label_format
from mmhcl.seg.configs.label_conventions import LabelConvention

from .reader import ImageReader

LabelFiles = Labels | PipedLabels | DrawnLabels


@dataclass(frozen=True)
class LabelSet:
    """Each image's label, the classes that they speak of, and what to tell of them."""

    pairs: dict[ImageFile, Path]
    space: LabelSpace
    files: LabelFiles
    remarks: list[str]

    def examine(
        self,
        finder: DraftFinder,
        file: ImageFile,
        label: np.ndarray,
        region: tuple[slice, ...],
        predictions: Iterable[np.ndarray],
    ) -> bool:
        """As ``DraftFinder.examine``, for an image's ``label`` as it has been read."""
        path, masks = self.pairs[file], list(predictions)
        if finder.examine(file, path, label, region, masks):
            return True
        # A draft's polygons grow by a pixel in a tool that paints their outlines too.
        strict = self.files.read_strictly(path) if isinstance(self.files, DrawnLabels) else None
        return strict is not None and finder.examine(file, path, strict, region, masks)


@contextmanager
def open_labels(
    images: Sequence[ImageFile],
    reader: ImageReader,
    labels: PathLike,
    convention: LabelConvention,
    classes: list[str],
    palette: list[list[int]],
    label_map: PathLike | None = None,
    label_format: str = 'auto',
    missing: Missing = 'refuse',
) -> Iterator[LabelSet]:
    """Pair and check all the labels, which can be read until the block ends.

    ``classes`` are the model's. Where ``missing`` labels are 'usual', they may be partial too.
    """
    own_map, table = _read_option(label_map, classes)
    wanted = Wanted(
        images,
        lambda file: reader.read(file, by_windows=True).original_shape,
        convention.suffixes,
        missing,
        label_map,
        table,
        knows_unpainted=parse_label_format(label_format)[1] is not None,
    )
    with find_labels(labels, wanted) as found:
        spaces = [own_map] if own_map else convention.scored_spaces(classes, palette)
        own_way = None if own_map else convention
        space, files = _read(found, spaces, own_way, label_format, partial=missing == 'usual')
        yield LabelSet(found.pairs, space, files, [*files.remarks, *found.remarks])


def _read(
    found: Found,
    spaces: Sequence[LabelSpace],
    convention: LabelConvention | None,
    label_format: str,
    partial: bool,
) -> tuple[LabelSpace, LabelFiles]:
    """In the first of the spaces that fits. A label map leaves the config's convention no say."""
    pairs, legend = found.pairs, found.legend

    def read(space: LabelSpace) -> LabelFiles:
        if found.painted:
            return DrawnLabels(found.painted, space, label_format)
        is_auto = parse_label_format(label_format)[0] == 'auto'
        if convention and convention.is_known and convention.has_own_steps and is_auto:
            # An export that the config's steps can't read may still explain itself.
            with suppress(InputError) if any(map(legend, pairs.values())) else nullcontext():
                piped = PipedLabels(pairs, space, convention.run, partial)
                if not piped.contradict(legend):
                    return piped
        return Labels(pairs.values(), space, label_format, legend, partial)

    if convention and not found.painted and not all(map(legend, pairs.values())):
        convention.check_known()
    faults = []
    for space in spaces:
        try:
            labels = read(space)
        except InputError as fault:
            faults.append(fault)
            continue
        if convention and isinstance(labels, Labels) and not labels.are_named:
            convention.check_known()
        return space, labels
    raise faults[0]


def _read_option(
    label_map: PathLike | None, classes: list[str]
) -> tuple[LabelSpace | None, Legend | None]:
    """``--label-map`` names a label map, or else a table of classes."""
    if label_map is None:
        return None, None
    path = user_path(label_map)
    try:
        return read_label_map(label_map, classes), None
    except InputError:
        is_named_so = is_named_like_legend(path) and 'map' not in path.stem.lower()
        may_be_table = path.suffix.lower() in TEXTS or is_named_so
        if not (may_be_table and (legend := read_legend(path))):
            raise
        return None, legend


def check_label_size(
    label: Path, label_shape: Sequence[int], file: ImageFile, shape: Sequence[int]
) -> None:
    """Stop unless a label has the (h, w) of its image."""
    height, width = label_shape
    if (height, width) == tuple(shape):
        return
    advice = 'Labels must have the size of their images.'
    if (width, height) == tuple(shape):
        advice = 'If the image has an EXIF rotation, its label must be turned the same way.'
    raise InputError(
        f'Size mismatch: the label {label} is {width}x{height}, but the image {file.path} is '
        f'{shape[1]}x{shape[0]}. {advice}'
    )
