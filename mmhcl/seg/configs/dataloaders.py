"""The datasets of a config's dataloaders, built without the data that they name."""

import copy
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mmengine import Config, DefaultScope
from mmengine.dataset import Compose
from mmseg.datasets import BaseSegDataset, PackSegInputs
from mmseg.registry import DATASETS

_STACK = ('mmseg.', 'mmengine.')
SPLITS = ('test', 'val', 'train')
#: What mmseg's own datasets tell their pipeline of an image.
STOCK_KEYS = (
    *('img_path', 'sample_idx'),
    *('seg_map_path', 'label_map', 'reduce_zero_label', 'seg_fields'),
)
_BASE_SETTINGS = ('img_suffix', 'seg_map_suffix', 'reduce_zero_label')


class BuiltDataset(NamedTuple):
    """What a dataset turns out to be, once its class has had its say."""

    metainfo: dict
    item: dict  # what it gives its pipeline for each image
    suffixes: tuple[str, str]  # of an image, and of its label
    instance: Any  # None where only the config's settings could be had

    @property
    def added_steps(self) -> list[Callable]:
        """Those that the class puts in the pipeline itself."""
        return list(getattr(getattr(self.instance, 'pipeline', None), 'transforms', ()))

    @property
    def handles_samples(self) -> bool:
        """Whether the class has code of its own around its pipeline."""
        return isinstance(self.instance, BaseSegDataset) and any(
            getattr(type(self.instance), name) is not getattr(BaseSegDataset, name)
            for name in ('__getitem__', 'prepare_data')
        )

    def fetch(self, item: dict, steps: list[Callable]) -> Any:
        """The packed sample that the dataset gives for ``item``, with this pipeline."""
        twin = copy.copy(self.instance)
        twin.get_data_info, twin.pipeline = lambda index: item, Compose([*steps, PackSegInputs()])
        twin._fully_initialized = twin.test_mode = True
        return twin[0]


def dataset_configs(cfg: Config) -> Iterator[tuple[str, Mapping]]:
    """Each split that has a dataset, with the one inside any wrappers."""
    for split in SPLITS:
        for dataset in _nested(cfg, split)[-1:]:
            yield split, dataset


def dataloader_pipeline(cfg: Config, split: str) -> list[dict]:
    # A wrapper such as MultiImageMixDataset goes on from its dataset's pipeline.
    chain = reversed(_nested(cfg, split))
    return [step for dataset in chain for step in dataset.get('pipeline') or []]


def has_own_listing(settings: Mapping) -> bool:
    """Whether the dataset's class lists its images itself, and so may say more of each."""
    kind = settings.get('type')
    with DefaultScope.overwrite_default_scope('mmseg'):
        cls = DATASETS.get(kind) if isinstance(kind, str) else kind
    return any(
        not getattr(getattr(cls, name, None), '__module__', 'mmseg.').startswith(_STACK)
        for name in ('load_data_list', 'get_data_info')
    )


def build_without_data(settings: Mapping) -> BuiltDataset:
    """Run the dataset's constructor, and have it list one stand-in image."""
    settings = {**copy.deepcopy(dict(settings)), 'pipeline': []}
    kind = settings.pop('type', None)
    with DefaultScope.overwrite_default_scope('mmseg'):
        cls = DATASETS.get(kind) if isinstance(kind, str) else kind
        if built := _construct(cls, settings):
            return built
    # The class is missing here, or can't do without its data.
    known = {key: settings[key] for key in _BASE_SETTINGS if settings.get(key) is not None}
    stand_in = type('StandIn', (BaseSegDataset,), dict(METAINFO=getattr(cls, 'METAINFO', {})))
    for metainfo in (settings.get('metainfo'), None):
        if built := _construct(stand_in, {**known, 'metainfo': metainfo}):
            given = settings.get('metainfo') or {}
            return built._replace(metainfo={**built.metainfo, **given}, instance=None)
    return BuiltDataset({}, {}, ('', ''), None)


def _construct(cls: Any, settings: dict) -> BuiltDataset | None:
    if not isinstance(cls, type):
        return None
    dataset: Any = object.__new__(cls)
    listed: list[dict] = []
    dataset.full_init = lambda: listed.append(_list_stand_in(dataset))
    with suppress(Exception):  # many classes end by asserting that their folders exist
        dataset.__init__(**settings)
    if not hasattr(dataset, 'pipeline'):
        return None
    suffixes = getattr(dataset, 'img_suffix', ''), getattr(dataset, 'seg_map_suffix', '')
    item = listed[0] if listed else _list_stand_in(dataset)
    return BuiltDataset(dict(getattr(dataset, 'metainfo', {})), item, suffixes, dataset)


def _list_stand_in(dataset: Any) -> dict:
    item = {key: getattr(dataset, key, None) for key in ('label_map', 'reduce_zero_label')}
    twin = copy.copy(dataset)
    del twin.full_init
    with tempfile.TemporaryDirectory(prefix='mmhcl-') as folder, suppress(Exception):
        twin.data_root, twin._indices, twin.backend_args = folder, None, None
        twin.serialize_data = False  # mmengine would collect all garbage, which is slow
        twin.data_prefix = {key: f'{folder}/{key}' for key in ('img_path', 'seg_map_path')}
        for key, suffix in (('img_path', twin.img_suffix), ('seg_map_path', twin.seg_map_suffix)):
            Path(folder, key).mkdir()
            Path(folder, key, f'sample{suffix}').touch()
        if twin.ann_file:
            twin.ann_file = f'{folder}/list.txt'
            Path(twin.ann_file).write_text('sample\n')
        twin.full_init()  # or mmengine warns as it does so
        item = twin.get_data_info(0)
    return item


def _nested(cfg: Config, split: str) -> list[dict]:
    """A dataloader's dataset, then the first one inside each wrapper."""
    chain = []
    node = _first(cfg.get(f'{split}_dataloader'))
    while isinstance(node, Mapping):
        node = _first(node.get('dataset') or node.get('datasets'))
        if isinstance(node, dict):
            chain.append(node)
    return chain


def _first(node: Any) -> Any:
    return node[0] if node and isinstance(node, list | tuple) else node
