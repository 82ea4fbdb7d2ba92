"""A stock config whose model is shown the images at another scale."""

import copy
from collections.abc import Sequence

from mmengine import Config

from mmhcl.seg.configs.dataloaders import dataset_configs
from mmhcl.seg.configs.pipelines import single_view
from mmhcl.seg.configs.reading import image_pipeline
from mmhcl.seg.configs.steps import type_name


def resized_config(cfg: Config, scale: float) -> Config:
    """``test_pipeline`` serves mmseg's inference, and the dataloaders' serve its tests."""
    resized = Config(copy.deepcopy(cfg.to_dict()))
    own = cfg.get('test_pipeline') or [*image_pipeline(cfg), dict(type='PackSegInputs')]
    resized.test_pipeline = _with_resize(own, scale)
    for split, dataset in dataset_configs(resized):
        if split != 'train' and dataset.get('pipeline'):
            dataset['pipeline'] = _with_resize(dataset['pipeline'], scale)  # type: ignore[index]
    return resized


def _with_resize(pipeline: Sequence[dict], scale: float) -> list:
    """An earlier place would let a resize to a fixed size undo it."""
    steps = list(single_view(pipeline))
    at = max((at for at, step in enumerate(steps) if type_name(step) == 'Resize'), default=0) + 1
    return [*steps[:at], dict(type='Resize', scale_factor=scale, keep_ratio=True), *steps[at:]]
