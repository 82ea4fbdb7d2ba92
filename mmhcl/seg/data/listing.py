"""What a dataset class of the user's own tells its pipeline of an image, such as a second file."""

import os
from collections.abc import Mapping
from pathlib import Path

from mmseg.registry import TRANSFORMS

from mmhcl.errors import InputError
from mmhcl.images.finding import UnreadableImage
from mmhcl.io.paths import real_path
from mmhcl.io.wording import cause
from mmhcl.seg.configs.dataloaders import STOCK_KEYS, build_without_data
from mmhcl.seg.configs.steps import type_name


@TRANSFORMS.register_module()
class LookUpInDataset:
    """Adds the keys that ``dataset`` gives an image, by having its class list the image's folder.

    The further folders of its ``data_prefix`` must lie to that folder as they do in the config.
    """

    def __init__(self, dataset: Mapping) -> None:
        self.dataset, self._name = dict(dataset), type_name(dataset)
        root, prefixes = dataset.get('data_root') or '', dataset.get('data_prefix') or {}
        folders = {key: os.path.abspath(Path(root, folder)) for key, folder in prefixes.items()}
        self._images = folders.get('img_path', os.path.abspath(root))
        self._others = {key: folders[key] for key in folders if key not in STOCK_KEYS}
        self._suffix = build_without_data(dataset).suffixes[0]
        self._listed: dict[tuple[Path, str], dict[str, dict]] = {}

    def __call__(self, results: dict) -> dict:
        path = Path(results['img_path'])
        # The images needn't be in the format of the source's.
        suffix = self._suffix
        if not path.name.endswith(suffix):
            suffix = suffix.rpartition('.')[0] + path.suffix
        key = self._root_of(path), suffix
        if key not in self._listed:
            self._listed[key] = self._list(*key)
        if (item := self._listed[key].get(str(path))) is None:
            raise UnreadableImage(f"the config's dataset {self._name} doesn't list it", path)
        added = {name: value for name, value in item.items() if name not in STOCK_KEYS}
        for name, value in added.items():
            if 'path' in name and isinstance(value, str) and value == str(path):
                raise InputError(
                    f"The config's dataset {self._name} gives {path} itself as its {name}. Name "
                    "the folders and files as in the source's data."
                )
        return {**added, **results}

    def _moved(self, root: Path) -> dict[str, str]:
        return {
            key: os.path.normpath(root / os.path.relpath(folder, self._images))
            for key, folder in self._others.items()
        }

    def _root_of(self, path: Path) -> Path:
        """The folder above an image that stands for the config's folder of images."""
        for root in path.parents:
            moved = self._moved(root)
            # The source's own files may have the same names, and show something else.
            is_sources = any(real_path(moved[k]) == real_path(self._others[k]) for k in moved)
            is_mixed = is_sources and real_path(root) != real_path(self._images)
            if all(map(os.path.exists, moved.values())) and not is_mixed:
                return root
        keys = ', '.join(self._others)
        raise InputError(
            f"The config's dataset {self._name} also reads {keys}, and {path} has no such folder "
            "of its own. Lay the folders out as the source's, or name them, and the images' as "
            'img_path, in test_dataloader.dataset.data_prefix.'
        )

    def _list(self, root: Path, suffix: str) -> dict[str, dict]:
        dataset = build_without_data(self.dataset).instance
        try:
            # Any list of the source's files is replaced by a search of the folder.
            dataset.ann_file, dataset.img_suffix = '', suffix
            dataset.data_prefix = {
                **dataset.data_prefix,
                **self._moved(root),
                'img_path': str(root),
            }
            dataset.data_root = os.path.normpath(
                root / os.path.relpath(dataset.data_root or '.', self._images)
            )
            dataset.data_list, dataset.serialize_data = dataset.load_data_list(), False
            dataset._fully_initialized = True
            items = map(dataset.get_data_info, range(len(dataset.data_list)))
            return {os.path.abspath(item['img_path']): item for item in items}
        except Exception as error:  # the user's own code
            raise InputError(
                f"The config's dataset {self._name} failed to list the images in {root}: "
                f'{cause(error)}'
            ) from error
