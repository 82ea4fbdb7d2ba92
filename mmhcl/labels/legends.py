"""Which table of classes belongs to a mask."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

from mmhcl.errors import InputError
from mmhcl.io.documents import MAX_BYTES, plain, read_text
from mmhcl.io.paths import PathLike, user_path

from .class_tables import DOCUMENTS, SUPERVISELY, TEXTS, Entry, read_class_table
from .label_space import is_background
from .pairing import MASK_FOLDERS

NAME = 'labelmap.txt'
# CVAT's, Roboflow's and Supervisely's; then LabelMe's, whose names people use too.
_EXPORTED = (NAME, '_classes.csv', SUPERVISELY)
_LABELME = ('class_names.txt', 'label_names.txt')
_STEMS = re.compile(
    '(class(es)?|labels?|categor(y|ies))(names?|map(ping)?|dict(seg)?|colou?rs?|list|(to|2)?ids?)?'
    '|id(to|2)(label|class)'
)
_GENERAL = ('meta.json', 'dataset.json', 'dataset_meta.json', 'data.yaml')  # may be of anything
_PICTURE = re.compile(r'(?i)\.(png|jpe?g|tiff?|bmp)\b')

Claim = Literal['named', 'certain', 'likely', 'doubtful']


@dataclass(frozen=True)
class Legend:
    """A table of classes.

    Attributes:
        claim: Its claim to describe the masks. The user has 'named' it; it is 'certain', as a
            tool's export; it is 'likely', since it lies beside them; or else it is 'doubtful'.
    """

    path: Path
    entries: tuple[Entry, ...]
    claim: Claim = 'named'


LegendFinder = Callable[[Path], Legend | None]  # from a mask to its table


def is_named_like_legend(path: Path) -> bool:
    if path.name.lower() in (*_EXPORTED, *_GENERAL):
        return True
    stem = plain(path.stem).replace(' ', '')
    return path.suffix.lower() in (*TEXTS, *DOCUMENTS) and bool(_STEMS.fullmatch(stem))


def read_legend(path: Path) -> Legend | None:
    """None for a file that lists no classes."""
    entries = tuple(read_class_table(path))
    is_supervisely = path.name.lower() == 'meta.json' and entries and entries[0].colour
    if is_supervisely and not is_background(entries[0].name):  # its classes count from 1
        entries = (Entry('background', None, (0, 0, 0)), *entries)
    return Legend(path, entries) if entries else None


def find_legend(labels: PathLike, label_map: PathLike | None = None) -> LegendFinder:
    """What finds a mask's nearest table, up to two folders above ``labels``, bar ``label_map``."""
    root = Path(os.path.abspath(user_path(labels)))
    root = root if os.path.isdir(root) else root.parent
    taken = None if label_map is None else os.path.abspath(user_path(label_map))
    legend_in = cache(lambda folder: _legend_in(folder, taken))

    @cache
    def nearest(start: Path) -> Legend | None:
        for folder in (start, *start.parents):
            above = 0 if folder.is_relative_to(root) else len(root.parts) - len(folder.parts)
            if above > 2 and 'masks_machine' not in start.parts[-1:]:  # whose datasets may nest
                break
            if legend := legend_in(folder):
                return replace(legend, claim=_claim(legend, start.relative_to(folder), above))
        return None

    return lambda mask: nearest(Path(os.path.abspath(mask.parent)))


def _claim(legend: Legend, below: Path, above: int) -> Claim:
    """``below`` leads from the table to the masks, and it lies ``above`` folders over LABELS."""
    name = legend.path.name.lower()
    is_in_export = below.parts[:1] in [(one,) for one in MASK_FOLDERS] or (
        name == SUPERVISELY and below.name in MASK_FOLDERS
    )
    if below.parts and not is_in_export:
        has_own_masks = any(os.path.isdir(legend.path.parent / one) for one in MASK_FOLDERS)
        if has_own_masks or above > 1:
            return 'doubtful'
    is_exported = name in _EXPORTED or legend.entries[0].name in ('_background_', '__ignore__')
    return 'certain' if is_exported else 'likely'


def _legend_in(folder: Path, label_map: str | None) -> Legend | None:
    names = sorted(os.listdir(folder)) if os.access(folder, os.R_OK) else []
    names = [name for name in names if name.lower().endswith((*TEXTS, *DOCUMENTS))]
    paths = [folder / name for name in names if str(folder / name) != label_map]
    paths = [path for path in paths if is_named_like_legend(path) and os.path.isfile(path)]
    for rank in sorted(set(map(_rank, paths))):
        found = (_read_found(path) for path in paths if _rank(path) == rank)
        legends = [*{legend.entries: legend for legend in found if legend}.values()]
        if len(legends) > 1:
            raise InputError(
                f'Both {legends[0].path} and {legends[1].path} could give the classes of the '
                'labels, and they differ. Name the right one with --label-map.'
            )
        if legends:
            return legends[0]
    return None


def _rank(path: Path) -> int:
    ranks: Mapping[str, int] = {
        **dict.fromkeys(_EXPORTED, 0),
        **dict.fromkeys(_LABELME, 1),
        **dict.fromkeys(_GENERAL, 3),
    }
    return ranks.get(path.name.lower(), 2)


def _read_found(path: Path) -> Legend | None:
    """Under a vague name, a file may be about something else, such as each image."""
    is_general = path.name.lower() in _GENERAL
    if not is_general and plain(path.stem) not in ('label', 'labels'):
        return read_legend(path)
    try:
        text = read_text(path)
    except InputError:
        return None if is_general or os.path.getsize(path) > MAX_BYTES else read_legend(path)
    if is_general:
        is_table = bool(re.search(r'\b(id2label|label_map|classes|labels|names)"? *:', text))
    else:
        is_table = not _PICTURE.search(text)
    return read_legend(path) if is_table else None
