"""Scoring across label spaces in mmseg's test loop."""

from collections.abc import Sequence
from typing import Any

from mmseg.evaluation import IoUMetric
from mmseg.registry import METRICS


@METRICS.register_module()
class MappedIoUMetric(IoUMetric):
    """``IoUMetric`` for labels whose classes aren't the model's.

    Args:
        class_map: For each of the model's classes, its id in the labels.
        classes: The names of the labels' classes.
    """

    def __init__(self, class_map: Sequence[int], classes: Sequence[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.class_map = list(class_map)
        self.classes = list(classes)

    def process(self, data_batch: dict, data_samples: Sequence[dict]) -> None:
        self.dataset_meta = dict(classes=self.classes)
        mapped = []
        for sample in data_samples:
            predicted = sample['pred_sem_seg']['data'].long()
            classes = predicted.new_tensor(self.class_map)[predicted]
            mapped.append({**sample, 'pred_sem_seg': dict(data=classes)})
        super().process(data_batch, mapped)
