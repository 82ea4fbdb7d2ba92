"""The standard benchmarks' datasets, model and metric, which their configs import."""

from mmhcl.seg.benchmarks.datasets import (
    ACDCDataset,
    FoggyCityscapesDataset,
    GTA5Dataset,
    SynthiaDataset,
)
from mmhcl.seg.benchmarks.deeplabv2 import DeepLabV2Head, DeepLabV2ResNet
from mmhcl.seg.benchmarks.metric import SynthiaIoUMetric

__all__ = [
    'ACDCDataset',
    'DeepLabV2Head',
    'DeepLabV2ResNet',
    'FoggyCityscapesDataset',
    'GTA5Dataset',
    'SynthiaDataset',
    'SynthiaIoUMetric',
]
