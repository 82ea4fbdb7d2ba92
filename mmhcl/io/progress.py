"""Progress through long work: a bar on a terminal, and occasional lines in a log."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

from mmhcl.io.wording import tell

T = TypeVar('T')

LOG_SECONDS = 15
_COUNT = '{n_fmt} of {total_fmt}, {remaining} left'


class _Bar(tqdm):
    monitor_interval = 0  # tqdm's watchdog thread would be alive when data loaders fork


class _Lines(_Bar):
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:  # tqdm passes '' to wipe a bar
            tell(str(self))


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield the items, and show how many are done and the time left.

    ``total`` is needed only where the items have no length.
    """
    options: dict = dict(desc=description, total=total, leave=False, miniters=1)
    # All ranks share one terminal.
    if sys.stderr.isatty() and os.environ.get('RANK', '0') == '0':
        yield from _Bar(items, bar_format='{desc}: |{bar}| ' + _COUNT, **options)
    else:
        # Off the real streams, or each message would redraw it as if it were a bar.
        options.update(file=io.StringIO(), delay=LOG_SECONDS, mininterval=LOG_SECONDS)
        yield from _Lines(items, bar_format='{desc}: ' + _COUNT, **options)
