"""The peaks of memory that the benchmarks report."""

import resource
import sys
from types import SimpleNamespace

import pytest
import torch
from mmengine.device import get_max_cuda_memory

from mmhcl.benchmark.peaks import GpuPeak, process_peak


def test_the_gpus_peak_outlives_the_loggers_resets(monkeypatch):
    allocated = []
    monkeypatch.setattr(torch.cuda, 'is_initialized', lambda: True)
    monkeypatch.setattr(torch.cuda, 'max_memory_allocated', lambda device: max([0, *allocated]))
    monkeypatch.setattr(torch.cuda, 'reset_peak_memory_stats', lambda _=None: allocated.clear())
    stock = torch.cuda.reset_peak_memory_stats
    with GpuPeak() as peak:
        for megabytes in (5, 9, 2):
            allocated.append(megabytes << 20)
            assert get_max_cuda_memory() == megabytes
    assert peak.bytes == 9 << 20 and torch.cuda.reset_peak_memory_stats is stock


@pytest.mark.parametrize(('platform', 'expected'), [('linux', 7168), ('darwin', 7)])
def test_the_processs_peak_is_in_bytes(monkeypatch, platform, expected):
    monkeypatch.setattr(sys, 'platform', platform)
    monkeypatch.setattr(resource, 'getrusage', lambda _: SimpleNamespace(ru_maxrss=7))
    assert process_peak() == expected
