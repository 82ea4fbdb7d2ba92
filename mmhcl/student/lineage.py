"""Starting each run of a chain from its original source, so that errors don't pile up."""

from dataclasses import dataclass

from .origin import KEY, Origin
from .state import RunState

BEGUN = (
    'Your checkpoint holds the original that it was adapted from. Teachers and student start from '
    'that one, so that errors do not pile up.'
)
FALLEN_BACK = 'The original is estimated to do better here than your checkpoint, so it is taken.'


@dataclass
class Lineage:
    origin: Origin

    def go_back(self, run: RunState) -> None:
        run.model.load_state_dict(self.origin.weights)
        run.findings.from_origin = True
        run.findings.note(BEGUN)

    def settle(self, run: RunState, is_estimated: bool) -> None:
        """Untrained, the original may replace the user's checkpoint only on an estimate."""
        is_untrained = run.findings.from_origin and not run.steps
        if is_untrained and (run.findings.rejects_images or not is_estimated):
            run.keep_source('Your checkpoint stays as it is.')

    def record(self, run: RunState) -> None:
        """Hand the original on, unless the user's labels have made a better one."""
        if not run.is_source():
            if run.model.added or (run.findings.labels or {}).get('images'):
                return
            if run.findings.from_origin and not run.steps:
                run.findings.checked = True
                run.findings.note(FALLEN_BACK)
        if record := self.origin.record(run.model):
            run.attachments[KEY] = record
        elif run.findings.from_origin:
            teaching = self.origin.teaching
            run.record.update(adapted=teaching is not None, teaching=teaching)
