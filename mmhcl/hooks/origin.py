"""Keeping the original source in the history of every later run."""

from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmhcl.estimation.reading import teaching_of
from mmhcl.student.lineage import Lineage
from mmhcl.student.origin import Origin
from mmhcl.student.state import RunState

from .base import StatefulHook
from .student import student_of
from .teachers import TeacherHook


@HOOKS.register_module()
class OriginHook(StatefulHook):
    """Stores the original source in ``adapted.pth``, and starts a later run from it again.

    The checkpoint that was given is still what the result is judged against, and what
    ``RememberHook`` remembers. A run with labels starts from that checkpoint, and is the original
    of later ones.
    """

    priority = 5  # before the teachers are made

    def start(self, runner: Runner) -> None:
        run, teachers = RunState.of(runner), [x for x in runner.hooks if isinstance(x, TeacherHook)]
        stored = Origin.behind(run.model)
        lineage = student_of(runner).lineage = Lineage(stored or Origin.at(run.model))
        has_labels = any(hook.labelled for hook in teachers)
        if stored and run.max_iters and not has_labels and stored.spares_frozen(run.model):
            lineage.go_back(run)
        _note_teaching(runner, lineage.origin)

    def resume(self, runner: Runner, state: dict) -> None:
        run = RunState.of(runner)
        reached = Origin.at(run.model)
        run.model.init_weights()
        origin = Origin.behind(run.model) or Origin.at(run.model)
        run.model.load_state_dict(reached.weights)
        student_of(runner).lineage = Lineage(origin)
        _note_teaching(runner, origin)


def _note_teaching(runner: Runner, origin: Origin) -> None:
    """Remembering brings back what the user's checkpoint has learnt."""
    run = RunState.of(runner)
    given = teaching_of(run.model.source_meta) if student_of(runner).remembering else None
    run.earlier_teaching = given or origin.teaching
