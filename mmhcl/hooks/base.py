"""Hooks whose state is part of a run's checkpoints."""

from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmhcl import compat
from mmhcl.errors import InputError

STATE_KEY = 'mmhcl'
FORMAT_VERSION = 2


class StatefulHook(Hook):
    """Saves its state under its name, inside the checkpoint's one ``mmhcl`` key.

    One that has not begun saves None, and starts when the run is resumed.
    """

    def __init__(self, name: str | None = None) -> None:
        self.name = name or type(self).__name__
        self._saved: dict | None = None
        self._has_begun = False

    def start(self, runner: Runner) -> None:
        """Begin a new run. The source's weights are in the model."""

    def resume(self, runner: Runner, state: dict) -> None:
        """Go on from ``state``. The checkpoint's weights are in the model."""

    def state(self, runner: Runner) -> dict:
        """Tensors and plain values only, so that ``weights_only`` loads them."""
        return {}

    def before_train(self, runner: Runner) -> None:
        saved, self._saved, self._has_begun = self._saved, None, True
        if saved is None:
            self.start(runner)
        else:
            self.resume(runner, saved)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        states = checkpoint.setdefault(STATE_KEY, dict(format_version=FORMAT_VERSION, hooks={}))
        states['hooks'][self.name] = self.state(runner) if self._has_begun else None

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        # The weights haven't landed yet, so the state waits for before_train.
        if not compat.is_resuming(runner):
            return
        states = checkpoint.get(STATE_KEY)
        if states is None:
            raise InputError(
                'The checkpoint to resume is not from an adaptation run. Use a work_dir of its '
                'own, and give the source as model.source_checkpoint, not as load_from. To add a '
                'history hook to another run, give its checkpoint as load_from, without resume.'
            )
        if states['format_version'] > FORMAT_VERSION:
            raise InputError('The checkpoint to resume is from a newer mmhcl. Upgrade mmhcl.')
        if states['format_version'] == 1:
            _upgrade_version_1(states)
        if self.name not in states['hooks']:
            raise InputError(f'The run to resume had no {self.name!r} hook. Use its own config.')
        self._saved = states['hooks'][self.name]


def _upgrade_version_1(states: dict) -> None:
    """It didn't record whether the guard had run, but only the guard drew curves."""
    findings = states['hooks']['run']['findings']
    findings['checked'] = any(curve[-1][0] > 0 for curve in findings['curves'].values() if curve)
    states['format_version'] = 2
