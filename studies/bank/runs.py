"""Whole runs on the bank's shifts, each under a decision that was fitted without its field."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import mmhcl

from .fitting import fit
from .records import RECORDS, read_records
from .shifts import Shift

METHODS = ('adabn', 'default')
RELEASED = RECORDS.with_stem('bank_released')


def whole_run(shift: Shift, task: Mapping[str, str], method: str, folder: Path) -> Path:
    """Its ``adapted.pth``. The run is made once."""
    out = folder / 'runs' / str(shift) / method
    if not (out / 'adapted.pth').exists():
        rule = {'custom_hooks.TeacherHook.rule.forecasters': _without(shift.source.site.field)}
        options = dict(method=method, cfg_options=rule if method == 'default' else {})
        inputs = task['config'], task['checkpoint'], task['images']
        mmhcl.adapt(*inputs, out, overwrite=True, no_images=True, **options)
    return out / 'adapted.pth'


def record_run(shift: Shift, task: Mapping[str, str], folder: Path) -> dict:
    """What the user would get, scored on the whole test split once the run has ended."""
    made = {method: whole_run(shift, task, method, folder) for method in METHODS}
    scores = score(task, made)
    report = json.loads(made['default'].with_name('report.json').read_bytes())
    return dict(format_version=1, scores=scores, course=report['course'], scale=report['scale'])


def score(task: Mapping[str, str], made: Mapping[str, Path]) -> dict[str, float]:
    """The mIoU of each checkpoint, and of the ``source``."""
    test, how = (task['test_images'], task['test_labels']), dict(label_map=task.get('label_map'))
    return {
        name: mmhcl.evaluate(task['config'], path, *test, reviewed=True, **how)['mIoU_present']
        for name, path in dict(source=task['checkpoint'], **made).items()
    }


@cache
def _without(field: str) -> dict:
    return fit([one for one in read_records(RECORDS).values() if one['field'] != field])
