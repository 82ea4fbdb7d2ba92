"""Progress on a terminal and in a log."""

import re
import sys
import time

from mmhcl.io import progress
from mmhcl.io.progress import track
from mmhcl.io.wording import tell


def slowly(count, seconds):
    for item in range(count):
        time.sleep(seconds)
        yield item


def test_a_log_gets_plain_lines_and_only_from_slow_work(monkeypatch, capsys):
    lines = []
    monkeypatch.setattr('mmengine.logging.print_log', lambda line, **_: lines.append(line))
    for item in track('ab', 'Quick'):
        tell(item)
    assert lines == ['a', 'b']
    lines.clear()

    monkeypatch.setattr(progress, 'LOG_SECONDS', 0.01)
    assert list(track(slowly(3, 0.02), '[red]{bar}', total=3)) == [0, 1, 2]
    assert len(lines) == 3 and re.fullmatch(r'\[red]\{bar}: 1 of 3, \d\d:\d\d left', lines[0])
    assert capsys.readouterr().err == ''


def test_a_terminal_gets_a_bar_from_the_first_rank_only(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, 'isatty', lambda: True)
    for rank, has_bar in (('0', True), ('1', False)):
        monkeypatch.setenv('RANK', rank)
        list(track(slowly(1, 0.15), 'Scoring', total=1))
        bar = re.search(r'\rScoring: \|.+\| 1 of 1, 00:00 left', capsys.readouterr().err)
        assert bool(bar) == has_bar
