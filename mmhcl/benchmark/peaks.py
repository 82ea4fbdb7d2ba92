"""The most memory that a run has held."""

import resource
import sys
from typing import Any

import torch


def process_peak() -> int:
    """In bytes, which macOS gives, while Linux gives KiB."""
    unit = 1 if sys.platform == 'darwin' else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class GpuPeak:
    """Keeps the peak of a block's tensors in ``bytes``, since each log line resets torch's own."""

    def __init__(self, device: torch.device | None = None) -> None:
        self.device, self.bytes = device, 0
        self._reset = torch.cuda.reset_peak_memory_stats

    def __enter__(self) -> 'GpuPeak':
        torch.cuda.reset_peak_memory_stats = self._read_and_reset
        return self

    def __exit__(self, *_: object) -> None:
        torch.cuda.reset_peak_memory_stats = self._reset
        self._read()

    def _read(self) -> None:
        if torch.cuda.is_initialized():
            self.bytes = max(self.bytes, torch.cuda.max_memory_allocated(self.device))

    def _read_and_reset(self, device: Any = None) -> None:
        self._read()
        self._reset(device)
