"""Choosing teachers, or none, before training, and having them label the target."""

import math
from collections.abc import Sequence

from mmengine.registry import HOOKS, MODELS
from mmengine.runner import Runner

from mmhcl.state import RunState
from mmhcl.teaching import Supervision, Teaching
from mmhcl.views import RandomCropView

from .base import StatefulHook

TEACHERS = (
    dict(restore='norms', norm_amount=0.0),
    dict(restore='norms', norm_amount=1.0),
    dict(restore='inputs', norm_amount=0.0),
    dict(restore='inputs', norm_amount=1.0),
)
SIGNALS = (dict(type='SteadinessSignal'), dict(type='CertaintySignal'))


@HOOKS.register_module()
class TeacherHook(StatefulHook):
    """Labels the target before training, or ends the run if no teacher beats the source.

    Args:
        teachers: Configs of the candidates, each a :class:`SourceTeacher` by default.
        min_support: The points, of all signals together, that a candidate must gain over the
            source. With None, every candidate teaches.
        scales: The scales that labels are averaged over, mirrored too if the model's view flips.
        balance: Probabilities are divided by their class's share to this power, which keeps
            rare and thin classes alive.
        num_batches: How many batches of four crops the candidates are fitted and judged on.
        view: Settings of the :class:`RandomCropView` that cuts those crops; by default the
            model's. They should be the source's in training, or a change of scale or of framing
            passes for a shift.
        signals: Configs of the :class:`Signal` classes that judge the candidates.
    """

    priority = 'VERY_HIGH'  # while the model is still the source
    takes_source_view = True  # `mmhcl adapt` fills in ``view``

    def __init__(
        self,
        teachers: Sequence[dict] = TEACHERS,
        min_support: float | None = 3.0,
        scales: Sequence[float] = (1.0, 1.4),
        balance: float = 0.4,
        num_batches: int = 12,
        view: dict | None = None,
        signals: Sequence[dict] = SIGNALS,
    ) -> None:
        super().__init__()
        judges, crop = list(map(MODELS.build, signals)), RandomCropView(**view) if view else None
        self.teaching = Teaching(teachers, judges, min_support, scales, balance, num_batches, crop)

    def start(self, runner: Runner) -> None:
        run = RunState.of(runner)
        # Labelling may cost as much as training, whose steps are each three forward passes.
        budget = 3 * math.prod(run.model.view.crop_size) * run.max_iters * run.batch_size
        run.supervise(self.teaching(run.model.dense, run.sample, budget, run.findings))

    def resume(self, runner: Runner, state: dict) -> None:
        run, has_labels = RunState.of(runner), state.get('maps')
        run.supervise(Supervision.from_state_dict(state, run.sample.device) if has_labels else None)

    def state(self, runner: Runner) -> dict:
        supervision = RunState.of(runner).supervision
        return supervision.state_dict() if supervision else {}
