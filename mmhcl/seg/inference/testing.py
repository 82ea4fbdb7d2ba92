"""The flags of mmseg's ``test.py``, for configs that lack the entries which it relies on."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from mmengine import Config, ConfigDict
from mmengine.hooks import Hook
from mmengine.structures import PixelData
from mmseg.models import SegTTAModel

from mmhcl.errors import InputError
from mmhcl.io.paths import real_path
from mmhcl.io.wording import tell
from mmhcl.seg.configs.mirroring import training_mirror
from mmhcl.seg.configs.reading import train_pipeline
from mmhcl.seg.configs.steps import type_name

SCALES = (0.5, 0.75, 1.0, 1.25, 1.5, 1.75)  # as in mmseg's own configs


class AveragingTTAModel(SegTTAModel):
    """mmseg's takes the sigmoid of a one-channel head twice, and finds foreground everywhere."""

    def merge_preds(self, data_samples_list: list) -> list:
        merged = super().merge_preds(data_samples_list)
        if self.module.out_channels == 1:
            for result, views in zip(merged, data_samples_list, strict=True):
                mean = torch.stack([view.seg_logits.data for view in views]).mean(0)
                found = mean > self.module.decode_head.threshold
                result.pred_sem_seg = PixelData(data=found.to(mean))
        return merged


class MappedDrawingHook(Hook):
    """Has predictions drawn in the labels' classes, once ``MappedIoUMetric`` has scored them."""

    priority = 'HIGH'

    def __init__(self, class_map: Sequence[int], classes: Sequence[str]) -> None:
        self.class_map, self.classes = class_map, classes

    def before_test(self, runner: Any) -> None:
        palette = runner.visualizer.dataset_meta['palette']
        colours = dict(zip(self.class_map, palette, strict=False))
        palette = [colours.get(index, [0, 0, 0]) for index in range(len(self.classes))]
        runner.visualizer.dataset_meta = dict(classes=self.classes, palette=palette)

    def after_test_iter(self, runner: Any, *args: Any, outputs: Any = (), **kwargs: Any) -> None:
        for sample in outputs:
            classes = sample.pred_sem_seg.data.long()
            sample.pred_sem_seg.data = classes.new_tensor(self.class_map)[classes]


def augment(cfg: Config) -> None:
    """``--tta``: by the config's ``tta_pipeline``, or else at six scales of its test pipeline."""
    for dataset in _datasets(cfg.test_dataloader):
        dataset.pipeline = cfg.get('tta_pipeline') or _views(dataset.pipeline, _mirrors(cfg))
    wrapper = cfg.get('tta_model') or dict(type='SegTTAModel')
    if type_name(wrapper) == 'SegTTAModel':
        wrapper['type'] = AveragingTTAModel
    if preprocessor := cfg.pop('data_preprocessor', None):  # the wrapper would impose it
        cfg.model.setdefault('data_preprocessor', preprocessor)
    cfg.model = {**wrapper, 'module': cfg.model}


def keep_masks(cfg: Config, folder: str) -> None:
    """``--out``: have the metrics write each prediction."""
    for dataset in _datasets(cfg.test_dataloader):
        root = real_path(dataset.get('data_root') or '.')
        inputs = {real_path(root / one) for one in (dataset.get('data_prefix') or {}).values()}
        if real_path(folder) in inputs:
            raise InputError(f'The masks would replace the files in {folder}. Use another --out.')
    for metric in _metrics(cfg):
        metric.update(output_dir=folder, keep_results=True)


def draw(cfg: Config, folder: str | None, show: bool, wait_time: float) -> None:
    """``--show-dir`` and ``--show``: paint each image, unless the config's hook has an interval."""
    hooks = cfg.setdefault('default_hooks', ConfigDict())
    own = hooks.get('visualization') or dict(type='SegVisualizationHook')
    hooks['visualization'] = {'interval': 1, **own, 'draw': True}
    if show:
        hooks['visualization'].update(show=True, wait_time=wait_time)
    visualizer = dict(cfg.get('visualizer') or {})
    if type_name(visualizer) in ('', 'Visualizer'):  # which can't paint classes
        visualizer['type'] = 'SegLocalVisualizer'
    if folder:
        visualizer.update(save_dir=folder, vis_backends=[dict(type='LocalVisBackend')])
    cfg.visualizer = visualizer
    for metric in _metrics(cfg):
        if type_name(metric) == 'MappedIoUMetric':
            mapping = {key: metric[key] for key in ('class_map', 'classes')}
            hooks['mapping'] = dict(type=MappedDrawingHook, **mapping)


def _views(pipeline: Sequence[dict], mirrors: bool) -> list[dict]:
    """Rescale after the pipeline's own resizing, and before any padding."""
    resizes = [i for i, step in enumerate(pipeline) if type_name(step) == 'Resize']
    at = 1 + max(resizes, default=0)
    if resizes and any('Annotations' in type_name(step) for step in pipeline[:at]):
        raise InputError('The test pipeline resizes its labels. Give the config a tta_pipeline.')
    choices = [[dict(type='Resize', scale_factor=scale, keep_ratio=True) for scale in SCALES]]
    if mirrors:
        choices.append([dict(type='RandomFlip', prob=prob) for prob in (0.0, 1.0)])
    tell(f'Testing at the scales {SCALES}, {"and" if mirrors else "not"} mirrored.')
    rest = [[step] for step in pipeline[at:]]
    return [*pipeline[:at], dict(type='TestTimeAug', transforms=choices + rest)]


def _mirrors(cfg: Config) -> bool:
    """Whether training showed the model that a mirrored image has the same classes."""
    mirror = training_mirror(train_pipeline(cfg))
    return mirror['flip'] and not mirror['swap_seg_labels']


def _datasets(node: Any) -> Iterator[ConfigDict]:
    """Those of a dataloader, inside any wrappers."""
    inner = node.get('datasets') or ([node['dataset']] if 'dataset' in node else [])
    if not inner:
        yield node
    for dataset in inner:
        yield from _datasets(dataset)


def _metrics(cfg: Config) -> list[ConfigDict]:
    metrics = cfg.test_evaluator
    if isinstance(metrics, Mapping):
        metrics = metrics.get('metrics', metrics)
    return list(metrics) if isinstance(metrics, list | tuple) else [metrics]
