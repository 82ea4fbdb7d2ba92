"""Putting off Ctrl-C and SIGTERM until the run is saved."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from mmengine.registry import FUNCTIONS

from mmhcl.io.stopping import handled

SIGNALS = (signal.SIGINT, signal.SIGTERM)
#: A Ctrl-C that follows another this quickly is the same one, passed on by a wrapper.
ECHO_SECONDS = 0.2


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield a list that collects signals. A second Ctrl-C stops the process at once."""
    received: list[int] = []
    presses: list[float] = []
    # torchrun passes on what the terminal has sent already, and may be slow to.
    patience = 2 if 'TORCHELASTIC_RUN_ID' in os.environ else 1

    def note(number: int, frame: Any) -> None:
        now = monotonic()
        if number == signal.SIGINT and (not presses or now - presses[-1] > ECHO_SECONDS):
            presses.append(now)
            if len(presses) > patience:
                raise KeyboardInterrupt
        received.append(number)

    with handled(signal.SIGINT, note), handled(signal.SIGTERM, note):
        yield received


@FUNCTIONS.register_module()
def leave_signals_to_main_process(worker_id: int) -> None:
    """Launchers signal every process. If a loader's worker died, the run would fail unsaved."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)
