"""The sites of the shared data, by field."""

import os
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get('MMHCL_TASKS', '../shared'))
TO_IDD = ROOT / 'configs/label_maps/camvid_to_idd.yaml'


@dataclass(frozen=True)
class Site:
    name: str
    field: str
    folder: str  # in the shared data
    model: str  # the field's shared source
    is_home: bool  # whether that source was trained here

    def split(self, name: str) -> Path:
        return SHARED / 'data' / self.folder / name

    @property
    def training(self) -> Path:
        """The labelled split that trains this site's sources."""
        return self.split('train' if self.is_home else 'test')

    @property
    def unlabelled(self) -> Path:
        """The split whose images other sites' sources adapt on."""
        return self.split('train' if self.is_home else 'adapt')


def _field(name: str, model: str, *folders: str) -> list[Site]:
    return [Site(Path(one).name, name, one, model, one == folders[0]) for one in folders]


FIELDS = {
    sites[0].field: sites
    for sites in (
        _field('streets', 'camvid_day', 'camvid/day', 'camvid/dusk', 'idd', 'kitti'),
        _field('retinas', 'hrf', 'fundus/hrf', 'fundus/chase'),
        _field('cells', 'wbc', 'wbc/set1', 'wbc/set2'),
        _field('polyps', 'kvasir', 'polyps/kvasir', 'polyps/clinicdb'),
        _field('cracks', 'deepcrack', 'cracks/deepcrack', 'cracks/cfd'),
        _field('roads', 'cil', 'roads/cil', 'roads/massachusetts'),
        _field('plants', 'carrot', 'plants/carrot', 'plants/cwfid'),
    )
}


def images_of(split: Path) -> list[Path]:
    paths = sorted((split / 'images').glob('*.*'))
    if not paths:
        raise SystemExit(f'No images in {split}. Set MMHCL_TASKS to the shared tasks.')
    return paths


def label_of(image: Path) -> Path:
    return image.parents[1] / 'labels' / f'{image.stem}.png'
