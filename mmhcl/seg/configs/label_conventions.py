"""How the dataset in a user's config, with its pipeline, names and numbers its labels."""

import copy
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from mmengine import Config
from mmengine.dataset import Compose

from mmhcl.errors import InputError
from mmhcl.io.wording import cause, warn
from mmhcl.labels.label_space import IGNORE_IDS, NO_CLASS, LabelSpace
from mmhcl.seg.configs.classes import class_info, class_names, config_palettes
from mmhcl.seg.configs.dataloaders import build_without_data, dataloader_pipeline, dataset_configs
from mmhcl.seg.configs.pipelines import for_images_only, single_view
from mmhcl.seg.configs.steps import (
    build_step,
    find_role,
    is_stock,
    made_up_sample,
    try_role,
    type_name,
)


class LabelConvention:
    """What mmseg's test loop would make of a label file.

    Attributes:
        suffixes: The dataset's ``(img_suffix, seg_map_suffix)``, if it has them.
        is_known: Whether the dataset's class, which may number labels in its own way, was built.
    """

    def __init__(self, cfg: Config, checkpoint_meta: Mapping | None = None) -> None:
        settings, pipeline = _labelled_dataset(cfg)
        dataset = build_without_data(settings)
        self.suffixes = [dataset.suffixes] if settings and dataset.suffixes[1] else []
        self._names = class_names(dataset.metainfo)
        self._ignore_index = _ignore_index(cfg)
        self._item = {'label_map': None, **dataset.item}

        # Where only the label loader asks for it, mmseg stops, but the intention is plain.
        claims = [step.get('reduce_zero_label') for step in pipeline]
        if dataset.instance is None:
            saved = (checkpoint_meta or {}).get('dataset_meta')
            claims.append(saved.get('reduce_zero_label') if isinstance(saved, Mapping) else None)
        if settings.get('reduce_zero_label') is None and not self._item.get('reduce_zero_label'):
            self._item['reduce_zero_label'] = next((c for c in claims if c is not None), False)

        kind = type_name(settings) if settings.get('type') else 'BaseSegDataset'
        self.is_known = dataset.instance is not None or kind == 'BaseSegDataset'
        self._cfg, self._kind = cfg, kind
        self._dataset, self._pipeline = dataset, pipeline if settings else []

    def check_known(self) -> None:
        """Stop if the numbering of the labels is lost with the dataset's class."""
        if not self.is_known:
            raise InputError(
                f"The dataset {self._kind} of {self._cfg.filename or 'the config'} can't be "
                'imported, or built without its data, and it may number the labels in its own '
                "way. Name its module in custom_imports, or give each class's id in a --label-map, "
                'such as [1, 2, 3]. If the settings in the config say it all, make its type '
                'BaseSegDataset.'
            )

    @property
    def has_own_steps(self) -> bool:
        """Whether code of the user's own reads or changes labels, and so must be run."""
        is_own = self._dataset.handles_samples or not all(map(is_stock, self._label_steps))
        return bool(self._label_steps) and is_own

    @cached_property
    def _label_steps(self) -> list[Callable]:
        steps = [build_step(step) for step in self._pipeline if find_role(step).labels]
        return steps + [step for step in self._dataset.added_steps if try_role(step).labels]

    @cached_property
    def _steps(self) -> list[Callable]:
        """With the image's loader, since a label step may look at the image."""
        loader = for_images_only(self._pipeline)[:1] if self._pipeline else []
        is_apart = loader and not find_role(loader[0]).labels
        return [*map(build_step, loader if is_apart else []), *self._label_steps]

    def space(self, classes: list[str], palette: list[list[int]] | None) -> LabelSpace:
        """A model's classes, with the ids that they have in the dataset's label files."""
        if not self.is_known:
            warn(
                f"The config's dataset {self._kind} can't be built here, so the classes get their "
                'ids by its settings alone. Does custom_imports name its module?'
            )
        return self._space(classes, palette)

    def _space(self, classes: list[str], palette: list[list[int]] | None) -> LabelSpace:
        table = self._own_table() if self.has_own_steps else None
        table = table or self._stock_table(len(classes))
        class_of = {255: NO_CLASS} | {index: index for index in range(len(classes))}
        # With more than 255 classes that one is a class, and -1 marks what is ignored.
        class_of[-1 if self._ignore_index == 255 else self._ignore_index] = NO_CLASS
        from_file = dict.fromkeys(IGNORE_IDS, NO_CLASS)
        from_file |= {id_: class_of[value] for id_, value in table.items() if value in class_of}
        ids = [_usual_id(index, table) for index in range(len(classes))]
        others = [one for one in config_palettes(self._cfg, classes) if palette and one != palette]
        indices = list(range(len(classes)))
        return LabelSpace(classes, ids, from_file, indices, palette, other_palettes=others)

    def scored_spaces(self, classes: list[str], palette: list[list[int]]) -> list[LabelSpace]:
        """The classes to score, the fewest first: the model's, and the dataset's if they differ.

        mmseg scores the dataset's. Predicting one of the head's further classes is just a miss.
        """
        spaces, count = [self._space(classes, palette)], len(self._names)
        if 1 < count != len(classes):
            space = self._space(self._names, palette[:count] if count < len(palette) else None)
            spaces.append(space.for_model(len(classes)))
        return sorted(spaces, key=lambda space: len(space.names))

    def run(self, image: Path | str, label: Path | str) -> np.ndarray:
        """The label as the metric would get it, at its own size. ``NO_CLASS`` is ignored."""
        values = self._run(image, label).astype(np.int32)
        values[(values == self._ignore_index) | (values == 255)] = NO_CLASS
        return values

    def _run(self, image: Path | str, label: Path | str) -> np.ndarray:
        sample = copy.deepcopy(self._item)
        sample.update(img_path=str(image), seg_map_path=str(label), seg_fields=[])
        steps = self._steps
        try:
            if self._dataset.handles_samples:
                return self._dataset.fetch(sample, steps)['data_samples'].gt_sem_seg.data[0].numpy()
            return np.asarray(Compose(steps)(sample)['gt_seg_map'])
        except Exception as error:  # the user's own code
            names = ', '.join(type(step).__name__ for step in steps)
            raise InputError(
                f"The config's pipeline ({names}) failed on the label {label}: {cause(error)}"
            ) from error

    def _stock_table(self, count: int) -> dict[int, int]:
        """What ``LoadAnnotations`` makes of each id, though it stops at 8 bits."""
        shift, renumbered = int(bool(self._item['reduce_zero_label'])), self._item['label_map']
        table = {id_: id_ - shift for id_ in range(max(count + shift, 256))}
        if count + shift < 256:
            table[255] = 255
        if shift:
            table[0] = 255 if count < 256 else -1
        return {id_: (renumbered or {}).get(value, value) for id_, value in table.items()}

    def _own_table(self) -> dict[int, int] | None:
        """What the steps make of each id, unless they need another kind of file."""
        # In blocks, whose middles a step that ignores borders leaves alone.
        ids = np.arange(256, dtype=np.uint8).reshape(16, 16).repeat(15, 0).repeat(15, 1)
        with made_up_sample(ids) as sample:
            try:
                values = self._run(sample['img_path'], sample['seg_map_path'])
            except InputError:
                return None
        if values.shape != ids.shape:
            return None
        return dict(enumerate(values[7::15, 7::15].astype(int).ravel().tolist()))


def label_suffixes(cfg: Config) -> list[tuple[str, str]]:
    """The dataset's ``(img_suffix, seg_map_suffix)``, if it has them."""
    return LabelConvention(cfg).suffixes


def dataset_label_space(cfg: Config, checkpoint_meta: Mapping, model: Any = None) -> LabelSpace:
    """The model's classes, with the ids that they have in the dataset's label files."""
    convention = LabelConvention(cfg, checkpoint_meta)
    convention.check_known()
    return convention.space(**class_info(cfg, checkpoint_meta, model))


def _labelled_dataset(cfg: Config) -> tuple[Mapping, list[Mapping]]:
    """The test dataset with its pipeline; or the validation one, if only that has labels."""
    found = [
        (split, dataset, list(single_view(dataloader_pipeline(cfg, split))))
        for split, dataset in dataset_configs(cfg)
    ]
    if not found:
        return {}, list(single_view(cfg.get('test_pipeline') or cfg.get('train_pipeline') or []))
    for split, dataset, pipeline in found:
        if split != 'train' and any(find_role(step).labels for step in pipeline):
            return dataset, pipeline
    return found[0][1:]


def _usual_id(index: int, table: Mapping[int, int]) -> int:
    """The id to write for a class. Above a threshold that is white, as in the user's masks."""
    ids = [id_ for id_, value in table.items() if value == index] or [index]
    return 255 if 255 in ids and index not in ids else index if index in ids else ids[0]


def _ignore_index(cfg: Config) -> int:
    """The one that the config gives its metric."""
    metrics = cfg.get('test_evaluator') or cfg.get('val_evaluator') or []
    if isinstance(metrics, Mapping):
        metrics = metrics.get('metrics', metrics)
    indices = (
        m.get('ignore_index', 255) for m in ([metrics] if isinstance(metrics, Mapping) else metrics)
    )
    return next((index for index in indices if index != 255), 255)
