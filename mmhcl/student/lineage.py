"""Starting each run of a chain from its original source, so that errors don't pile up."""

from dataclasses import dataclass

from .origin import KEY, Origin
from .state import RunState

BEGUN = (
    'Your checkpoint holds the original that it was adapted from. That one is the source of the '
    'teachers and of their forecasts, so that errors do not pile up.'
)
FALLEN_BACK = 'The original is estimated to do better here than your checkpoint, so it is taken.'
MERGED = 'Merged with the original, your checkpoint is estimated to do better here.'


@dataclass
class Lineage:
    origin: Origin

    def go_back(self, run: RunState) -> None:
        run.model.load_state_dict(self.origin.weights)
        run.findings.from_origin = True
        run.findings.note(BEGUN)

    def settle(self, run: RunState) -> None:
        """Untrained, the original may replace the user's checkpoint only on an estimate."""
        findings = run.findings
        if not findings.from_origin or run.steps or run.is_source():
            return
        if findings.rejects_images or not findings.estimate:
            run.keep_source('Your checkpoint stays as it is.')
        else:
            findings.checked = True
            findings.note(MERGED if self.origin.record(run.model) else FALLEN_BACK)

    def record(self, run: RunState) -> None:
        """Hand the original on, unless the user's labels have made a better one."""
        is_taught = run.model.added or (run.findings.labels or {}).get('images')
        if is_taught and not run.is_source():
            return
        if record := self.origin.record(run.model):
            run.attachments[KEY] = record
        elif run.findings.from_origin:
            teaching = self.origin.teaching
            run.record.update(adapted=teaching is not None, teaching=teaching)
