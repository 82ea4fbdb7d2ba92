"""Stopping cleanly, when the process is told to or the disk is full. It imports nothing heavy."""

import errno
import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from mmhcl.errors import DiskFull

ADVICE = 'Free some space and run again; a training run goes on with --resume.'
TERMINATING = [getattr(signal, name) for name in ('SIGTERM', 'SIGHUP') if hasattr(signal, name)]


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Have SIGTERM unwind the stack, so that temporary files go, and tell of a full disk once."""

    def leave(number: int, frame: Any) -> None:
        signal.signal(number, signal.SIG_IGN)  # launchers repeat it
        raise SystemExit(128 + number)

    with ExitStack() as stack:
        stack.enter_context(_losing_logs_quietly())
        for number in TERMINATING:
            if signal.getsignal(number) == signal.SIG_DFL:  # a program's own handler stays
                stack.enter_context(handled(number, leave))
        try:
            yield
        except DiskFull:
            raise
        except Exception as error:  # whatever was being done at the time is not to blame
            if (full := full_disk(error)) is None:
                raise
            place = full.filename or 'to the output folder or the temporary one (TMPDIR)'
            raise DiskFull(f'Could not write {place}: the disk is full. {ADVICE}') from error


@contextmanager
def finishing() -> Iterator[None]:
    """Put off SIGTERM until the block has ended."""
    received: list[int] = []
    try:
        with handled(signal.SIGTERM, lambda number, _: received.append(number)):
            yield
    finally:
        if received:
            signal.raise_signal(signal.SIGTERM)


def full_disk(error: BaseException | None) -> OSError | None:
    """The complaint of a full disk that led to this error, if one did."""
    while error is not None:
        if isinstance(error, OSError) and (
            error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            or 'No usable temporary directory' in str(error)  # tempfile hides why
        ):
            return error
        error = error.__cause__ or error.__context__
    return None


@contextmanager
def handled(number: int, handler: Callable) -> Iterator[None]:
    # Python can set a handler in its main thread only, and can't put back one that C has set.
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(number) is None:
        yield
        return
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


@contextmanager
def _losing_logs_quietly() -> Iterator[None]:
    """logging would print a traceback for each line. The next save tells of the disk."""
    stock = logging.Handler.handleError

    def handle_error(handler: logging.Handler, record: logging.LogRecord) -> None:
        if not full_disk(sys.exc_info()[1]):
            stock(handler, record)

    with patch.object(logging.Handler, 'handleError', handle_error):
        yield
