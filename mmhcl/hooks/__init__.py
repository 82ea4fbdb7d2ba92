"""What happens before, between and after training steps."""

from .adabn import AdaBNHook
from .averaging import WeightAverageHook
from .checkpoint import AtomicCheckpointHook
from .estimate import EstimateHook
from .export import ExportHook
from .guard import GuardHook
from .history import HistoryEMAHook, SnapshotHook, SourceModelHook
from .imitation import ImitationHook
from .origin import OriginHook
from .pictures import LivePicturesHook
from .remember import RememberHook
from .report import ReportHook
from .restarted_ema import RestartedEMAHook
from .teachers import TeacherHook

__all__ = [
    'AdaBNHook',
    'AtomicCheckpointHook',
    'EstimateHook',
    'ExportHook',
    'GuardHook',
    'HistoryEMAHook',
    'ImitationHook',
    'LivePicturesHook',
    'OriginHook',
    'RememberHook',
    'ReportHook',
    'RestartedEMAHook',
    'SnapshotHook',
    'SourceModelHook',
    'TeacherHook',
    'WeightAverageHook',
]
