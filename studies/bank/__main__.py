"""Record the shifts of the bank that have no record yet, and write its summary."""

import argparse
import json
from fnmatch import fnmatch
from pathlib import Path

from mmhcl.cli import reporting_mistakes
from mmhcl.io.atomic import write_text

from .recording import code_name, record
from .records import RECORDS, read_records
from .runs import RELEASED, record_run
from .shifts import Shift, list_shifts
from .summary import summarise


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog='python -m studies.bank', description=__doc__)
    parser.add_argument('only', nargs='*', default=['*'], help="as in 'real/*' or '*/cells/*'")
    parser.add_argument('--records', type=Path, default=RECORDS)
    parser.add_argument('--cache', type=Path, default=Path('work_dirs/bank'))
    parser.add_argument('--stale', action='store_true', help="redo other code's records too")
    parser.add_argument('--runs', action='store_true', help='record whole runs, not teachers')
    return parser.parse_args()


def add_record(path: Path, shift: Shift, code: str, found: dict) -> None:
    """A line each, appended, so that several processes can share the file."""
    names = dict(shift=str(shift), origin=shift.origin, field=shift.source.site.field)
    text = json.dumps(dict(names, kind=shift.source.kind, edit=shift.edit, code=code, **found))
    rounded = json.loads(text, parse_float=lambda digits: float(f'{float(digits):.4g}'))
    with path.open('a', encoding='utf-8') as file:
        file.write(json.dumps(rounded, separators=(',', ':')) + '\n')


def main() -> None:
    args, shifts, code = parse_args(), list_shifts(), code_name()
    chosen = {
        shift: None
        for pattern in args.only
        for shift in shifts
        if fnmatch(f'{shift.origin}/{shift.source.site.field}/{shift}', pattern)
    }
    if not chosen:
        raise SystemExit(f'No ORIGIN/FIELD/SHIFT matches {" or ".join(args.only)}.')
    whole = args.records.with_stem(f'{args.records.stem}_runs')
    path = whole if args.runs else args.records
    for shift in (one for one in chosen if not (args.runs and one.origin == 'foreign')):
        old = read_records(path).get(str(shift))
        if old is None or (args.stale and old['code'] != code):
            task = shift.build(args.cache)
            if args.runs:
                found = record_run(shift, task, args.cache / code)
            else:
                found = record(task, shift.profile(args.cache))
            add_record(path, shift, code, found)
    records = list(read_records(args.records).values())
    baseline = read_records(RECORDS.with_stem('bank_baseline'))
    runs = list(read_records(whole).values())
    names = {one['shift'] for one in runs}
    released = [one for name, one in read_records(RELEASED).items() if name in names]
    summary = summarise(records, baseline, len(shifts), runs, released)
    write_text(args.records.with_suffix('.md'), summary)


if __name__ == '__main__':
    with reporting_mistakes():
        main()
