"""Labelled datasets in the classes of Cityscapes, each in the layout of its download.

mmseg has Cityscapes and Dark Zurich already.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmseg.datasets import CityscapesDataset
from mmseg.registry import DATASETS

from mmhcl.errors import InputError

ACDC_CONDITIONS = ('fog', 'night', 'rain', 'snow')


class _CheckedDataset(CityscapesDataset):
    """Reports missing files at once, where mmseg would fail in the middle of a run."""

    def load_data_list(self) -> list[dict]:
        folder = Path(self.data_prefix['img_path'])
        samples = super().load_data_list() if folder.is_dir() else []
        if not samples:
            raise InputError(f'{folder} has no images named *{self.img_suffix}.')
        for sample in samples:
            if 'seg_map_path' in sample and not Path(sample['seg_map_path']).is_file():
                raise InputError(
                    f'The label {sample["seg_map_path"]} is missing. docs/benchmarks.md says '
                    'what to download, and how tools/prepare_benchmark.py converts it.'
                )
        return samples


@DATASETS.register_module()
class GTA5Benchmark(_CheckedDataset):
    """``images/00001.png``, with labels from ``tools/prepare_benchmark.py gta5``."""

    def __init__(self, **kwargs: Any) -> None:
        kwargs.setdefault('data_prefix', dict(img_path='images', seg_map_path='labels'))
        super().__init__(img_suffix='.png', seg_map_suffix='_labelTrainIds.png', **kwargs)


@DATASETS.register_module()
class SynthiaBenchmark(_CheckedDataset):
    """``RGB/0000000.png``, with labels from ``tools/prepare_benchmark.py synthia``."""

    def __init__(self, **kwargs: Any) -> None:
        kwargs.setdefault('data_prefix', dict(img_path='RGB', seg_map_path='GT/LABELS'))
        super().__init__(img_suffix='.png', seg_map_suffix='_labelTrainIds.png', **kwargs)


@DATASETS.register_module()
class FoggyCityscapesBenchmark(_CheckedDataset):
    """One of the three densities of fog (0.005, 0.01, 0.02), with Cityscapes' own labels."""

    def __init__(self, split: str = 'val', beta: float = 0.02, **kwargs: Any) -> None:
        folders = dict(img_path=f'leftImg8bit_foggy/{split}', seg_map_path=f'gtFine/{split}')
        super().__init__(
            img_suffix=f'_leftImg8bit_foggy_beta_{beta}.png', data_prefix=folders, **kwargs
        )


@DATASETS.register_module()
class ACDCBenchmark(_CheckedDataset):
    """``rgb_anon/CONDITION/SPLIT/SEQUENCE``, without the clear-weather reference images."""

    def __init__(
        self, split: str = 'val', conditions: Sequence[str] | str = ACDC_CONDITIONS, **kwargs: Any
    ) -> None:
        self.split = split
        self.conditions = [conditions] if isinstance(conditions, str) else conditions
        super().__init__(
            img_suffix='_rgb_anon.png',
            seg_map_suffix='_gt_labelTrainIds.png',
            data_prefix=dict(img_path='rgb_anon', seg_map_path='gt'),
            **kwargs,
        )

    def load_data_list(self) -> list[dict]:
        roots: dict = self.data_prefix  # type: ignore[has-type]
        samples = []
        for condition in self.conditions:
            self.data_prefix = {
                key: str(Path(root, condition, self.split)) for key, root in roots.items()
            }
            samples += super().load_data_list()
        self.data_prefix = roots
        return samples
