"""Progress through long work: a bar on a terminal, and occasional lines in a log."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

from mmhcl.io.wording import tell

T = TypeVar('T')

SECONDS_BETWEEN_LINES = 15
_COUNT = '{n_fmt} of {total_fmt}, {remaining} left'


class _Bar(tqdm):
    monitor_interval = 0  # tqdm's watchdog thread would be alive when data loaders fork


class _Lines(_Bar):
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:  # tqdm passes '' to wipe a bar
            tell(str(self))


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield the items, and show how many are done and the time left. Quick work shows nothing.

    ``total`` is needed only where the items have no length.
    """
    # All ranks share one terminal.
    if sys.stderr.isatty() and os.environ.get('RANK', '0') == '0':
        display, layout, seconds = _Bar, '{desc}: |{bar}| ' + _COUNT, 0.5
    else:
        display, layout, seconds = _Lines, '{desc}: ' + _COUNT, SECONDS_BETWEEN_LINES
    pace = dict(delay=seconds, mininterval=seconds, miniters=1)
    yield from display(items, description, total, leave=False, bar_format=layout, **pace)
