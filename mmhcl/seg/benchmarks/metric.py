"""The scores that papers report for SYNTHIA to Cityscapes."""

import numpy as np
import torch
from mmseg.evaluation import IoUMetric
from mmseg.registry import METRICS

from mmhcl.evaluation.scores import mean_iou
from mmhcl.seg.benchmarks.labels import SYNTHIA_13, SYNTHIA_16


@METRICS.register_module()
class SynthiaIoUMetric(IoUMetric):
    """Adds ``mIoU16`` and ``mIoU13``: means of the usual per-class IoU over those classes.

    Pixels of the other classes still count against a class that is predicted on them.
    """

    def compute_metrics(self, results: list) -> dict[str, float]:
        metrics = super().compute_metrics(results)
        if self.format_only:
            return metrics
        correct, _, predicted, labelled = (
            torch.stack(areas).double().sum(0).numpy() for areas in zip(*results, strict=True)
        )
        areas = np.stack([correct, labelled, predicted])
        for subset in (SYNTHIA_16, SYNTHIA_13):
            chosen = [self.dataset_meta['classes'].index(name) for name in subset]
            metrics[f'mIoU{len(subset)}'] = round(float(mean_iou(areas[:, chosen])), 2)
        return metrics
