"""Whole runs of an earlier release's default, on the shifts that have a whole run of today's."""

import argparse
import os
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

from mmhcl.cli import reporting_mistakes

from .__main__ import add_record
from .records import RECORDS, read_records
from .runs import RELEASED, score
from .shifts import list_shifts


def main() -> None:
    parser = argparse.ArgumentParser(prog='python -m studies.bank.released', description=__doc__)
    parser.add_argument('checkout', type=Path, help='a git checkout of the release')
    parser.add_argument('only', nargs='*', default=['*'], help="as in '*-plain-to-*'")
    parser.add_argument('--cache', type=Path, default=Path('work_dirs/bank'))
    args, runs = parser.parse_args(), read_records(RECORDS.with_stem('bank_runs'))
    checkout, cache = args.checkout.absolute(), args.cache.absolute()
    naming = 'git', 'rev-parse', '--short', 'HEAD'
    commit = subprocess.check_output(naming, cwd=checkout, text=True).strip()
    for shift in (x for one in args.only for x in list_shifts() if fnmatch(str(x), one)):
        if str(shift) not in runs or str(shift) in read_records(RELEASED):
            continue
        task, out = shift.build(cache), cache / commit / str(shift)
        inputs = task['config'], task['checkpoint'], task['images']
        command = sys.executable, '-m', 'mmhcl', 'adapt', *inputs, '--out', out, '--overwrite'
        env = dict(os.environ, PYTHONPATH=str(checkout))
        subprocess.run(command, cwd=checkout, env=env, check=True)
        scores = score(task, dict(default=out / 'adapted.pth'))
        add_record(RELEASED, shift, commit, dict(format_version=1, scores=scores))


if __name__ == '__main__':
    with reporting_mistakes():
        main()
