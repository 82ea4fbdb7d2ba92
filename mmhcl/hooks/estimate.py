"""Estimating, without labels, what a run has gained."""

from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmhcl.estimation.survey import SAMPLE
from mmhcl.student.appraisal import Appraisal
from mmhcl.student.state import RunState

from .student import PartHook, student_of
from .teachers import open_profile


@HOOKS.register_module()
class EstimateHook(PartHook):
    """Estimates the mIoU of the source and of the final weights, for the report.

    It judges by the teachers' prior and profile. If the whole interval of the gain lies below
    zero, the source is kept.

    Args:
        num_windows: How many windows both are estimated on.
    """

    def __init__(self, num_windows: int = SAMPLE) -> None:
        super().__init__()
        if num_windows < 1:
            raise ValueError(f'num_windows must be 1 or more, not {num_windows}')
        self.num_windows = num_windows

    def start(self, runner: Runner) -> None:
        run, profile = RunState.of(runner), None
        if run.profile and (run.findings.from_origin or not run.stopped):
            model = run.model.class_info['classes'], run.sample.dataset.channels
            profile = open_profile(run.profile, *model, run.prior)
        student_of(runner).appraisal = Appraisal(self.num_windows, profile)
