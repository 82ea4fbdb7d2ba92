"""Keeping the original source in the history of every later run."""

from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmhcl.student.lineage import Lineage
from mmhcl.student.origin import Origin
from mmhcl.student.state import RunState

from .base import StatefulHook
from .student import student_of
from .teachers import TeacherHook


@HOOKS.register_module()
class OriginHook(StatefulHook):
    """Stores the original source in ``adapted.pth``, and starts a later run from it again.

    The checkpoint that was given is still what the result must beat, and what ``RememberHook``
    remembers. A run with labels starts from that checkpoint, and is the original of later ones.
    """

    priority = 5  # before the teachers are made

    def start(self, runner: Runner) -> None:
        run, teachers = RunState.of(runner), [x for x in runner.hooks if isinstance(x, TeacherHook)]
        stored = Origin.behind(run.model)
        lineage = student_of(runner).lineage = Lineage(stored or Origin.at(run.model))
        if stored and run.max_iters and not any(hook.labelled for hook in teachers):
            lineage.go_back(run)
            run.earlier_teaching = stored.teaching

    def resume(self, runner: Runner, state: dict) -> None:
        run = RunState.of(runner)
        reached = Origin.at(run.model)
        run.model.init_weights()
        origin = Origin.behind(run.model) or Origin.at(run.model)
        run.model.load_state_dict(reached.weights)
        student_of(runner).lineage, run.earlier_teaching = Lineage(origin), origin.teaching
