"""Which source meets which images, and the folders that hold those."""

import itertools
import shutil
import zlib
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import yaml

import mmhcl
from mmhcl.teaching import probes
from mmhcl.teaching.profile import making
from studies.few_labels import evenly_spaced

from .edits import EDITS
from .sites import FIELDS, TO_IDD, Site, images_of, label_of
from .sources import CODE, KINDS, Source

SEED = 0
MAX_IMAGES, SCORED_IMAGES = 64, 24
EDITS_OF_OTHER_KINDS = 3  # for each source that isn't plain
UNBUILDABLE = ('hrf-robust',)  # the shared script can't run a preprocessor that pads


@dataclass(frozen=True)
class Shift:
    source: Source
    target: Site
    edit: str | None = None  # of the source's own test split

    def __str__(self) -> str:
        return f'{self.source}-to-{self.edit or self.target.name}'

    @property
    def origin(self) -> str:
        if self.target.field != self.source.site.field:
            return 'foreign'
        return 'camera' if self.edit else 'real'

    def profile(self, cache: Path) -> Path:
        """The source's, measured on the split that it was trained on."""
        config, checkpoint = self.source.build(cache)
        maker = Path(making.__file__).read_bytes() + Path(probes.__file__).read_bytes()
        path = cache / 'profiles' / f'{self.source}-{CODE}-{zlib.crc32(maker):08x}.safetensors'
        if not path.exists():
            split = self.source.site.training
            mmhcl.profile(config, checkpoint, split / 'images', split / 'labels', out=path)
        return path

    def build(self, cache: Path) -> dict[str, str]:
        """Write its folders afresh. Returns a task of a benchmark suite."""
        config, checkpoint = self.source.build(cache)
        folder = cache / 'shifts' / str(self)
        shutil.rmtree(folder, ignore_errors=True)
        test = self.target.split('test')
        paths = dict(config=config, checkpoint=checkpoint, images=test / 'images')
        if self.origin != 'foreign':
            paths.update(test_images=test / 'images', test_labels=test / 'labels')
        if self.origin == 'camera':
            _write_edited(_at_most(SCORED_IMAGES, test), self.edit, _generator(str(self)), folder)
            images = folder / 'images'
            paths.update(images=images, test_images=images, test_labels=folder / 'labels')
        if self.origin == 'real':
            (folder / 'images').mkdir(parents=True)
            for file in _at_most(MAX_IMAGES, self.target.unlabelled):
                shutil.copy(file, folder / 'images')
            paths.update(images=folder / 'images')
            if self.target.name == 'idd':
                paths.update(label_map=TO_IDD)
            elif self.source.site.name == 'idd':
                paths.update(test_labels=_write_as_idd(images_of(test), folder / 'labels'))
        return {key: str(path) for key, path in paths.items()}


def list_shifts() -> list[Shift]:
    """All of them, with those first whose sources need no training."""
    shifts = []
    for sites in FIELDS.values():
        home, *others = sites
        shifts += [Shift(Source(a, 'plain'), b) for a, b in itertools.permutations(sites, 2)]
        for source in (Source(home, kind) for kind in KINDS):
            if str(source) in UNBUILDABLE:
                continue
            if source.kind == 'plain':
                edits = list(EDITS)
                shifts += [Shift(source, one[1]) for one in FIELDS.values() if one is not sites]
            else:
                edits = _generator(str(source)).permutation(list(EDITS))[:EDITS_OF_OTHER_KINDS]
                shifts += [Shift(source, other) for other in others]
            shifts += [Shift(source, home, str(edit)) for edit in edits]
    return sorted(shifts, key=lambda one: one.source.kind != 'plain' or not one.source.site.is_home)


def _at_most(count: int, split: Path) -> list[Path]:
    files = images_of(split)
    return evenly_spaced(files, min(len(files), count))


def _generator(name: str) -> np.random.Generator:
    """By name, so that adding a shift changes no other."""
    return np.random.default_rng([SEED, zlib.crc32(name.encode())])


def _write_edited(files: list[Path], name: str, rng: np.random.Generator, folder: Path) -> None:
    edit = EDITS[name](rng)
    for file in files:
        pair = edit(cv2.imread(str(file)), cv2.imread(str(label_of(file)), 0))
        for part, array in zip(('images', 'labels'), pair, strict=True):
            _write(folder / part / f'{file.stem}.png', array)


def _write_as_idd(files: list[Path], folder: Path) -> Path:
    names, table = yaml.safe_load(TO_IDD.read_bytes()), np.full(256, 255)
    for index, name in names['map'].items():
        table[index] = names['classes'].index(name)
    for label in map(label_of, files):
        _write(folder / label.name, table[cv2.imread(str(label), 0)])
    return folder


def _write(path: Path, array: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), array.round().astype(np.uint8))
