"""Starting training from a teacher's view of the target."""

from dataclasses import asdict

from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmhcl.errors import InputError
from mmhcl.student.front import Front
from mmhcl.student.imitation import Imitation
from mmhcl.student.state import RunState

from .student import PartHook, student_of


@HOOKS.register_module()
class ImitationHook(PartHook):
    """Fits the model's first stage to stand in for a teacher's tone curve, and then freezes it.

    It is undone unless it brings that stage closer to the teacher's on full-sized crops.

    Args:
        steps: The length of the fit, but at most four times the run's. A step costs little,
            since only the first stage runs, on four patches. Twice as many would remove only
            another hundredth of the mismatch.
        patch_size: The side of those patches.
        rate: Adam's learning rate, as a share of the size of each layer's weights.
    """

    def __init__(self, steps: int = 400, patch_size: int = 48, rate: float = 0.009) -> None:
        super().__init__()
        self.imitation = Imitation(steps, patch_size, rate)

    def start(self, runner: Runner) -> None:
        if not getattr(runner.model, 'find_unused_parameters', True):
            raise InputError(
                'ImitationHook freezes layers after DDP has wrapped them. '
                "Set model_wrapper_cfg = dict(type='AnyDeviceDDP')."
            )
        student_of(runner).imitation = self.imitation

    def resume(self, runner: Runner, state: dict) -> None:
        super().resume(runner, state)
        if state:
            self.imitation.front = Front(**state)
            self.imitation.front.freeze(RunState.of(runner).model.dense)

    def state(self, runner: Runner) -> dict:
        return asdict(self.imitation.front) if self.imitation.front else {}
