"""Putting off Ctrl-C and SIGTERM until the run is saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmengine.registry import FUNCTIONS

SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield a list that collects signals. A second Ctrl-C stops the process at once."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    previous = {number: signal.signal(number, note) for number in SIGNALS}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@FUNCTIONS.register_module()
def leave_signals_to_main_process(worker_id: int) -> None:
    """Launchers signal every process. If a loader's worker died, the run would fail unsaved."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)
