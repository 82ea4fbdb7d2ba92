"""What happens before, between and after training steps."""

from .adabn import AdaBNHook
from .checkpoint import AtomicCheckpointHook
from .export import ExportHook
from .history import HistoryEMAHook, SnapshotHook, SourceModelHook

__all__ = [
    'AdaBNHook',
    'AtomicCheckpointHook',
    'ExportHook',
    'HistoryEMAHook',
    'SnapshotHook',
    'SourceModelHook',
]
