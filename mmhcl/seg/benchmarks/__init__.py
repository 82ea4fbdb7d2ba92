"""The standard benchmarks' datasets, model and metric.

Their names avoid those that users give their own classes in the same registries.
"""

from mmhcl.seg.benchmarks.datasets import (
    ACDCBenchmark,
    FoggyCityscapesBenchmark,
    GTA5Benchmark,
    SynthiaBenchmark,
)
from mmhcl.seg.benchmarks.deeplabv2 import CeilModeResNet, SummedASPPHead
from mmhcl.seg.benchmarks.metric import SynthiaIoUMetric

__all__ = [
    'ACDCBenchmark',
    'CeilModeResNet',
    'FoggyCityscapesBenchmark',
    'GTA5Benchmark',
    'SummedASPPHead',
    'SynthiaBenchmark',
    'SynthiaIoUMetric',
]
