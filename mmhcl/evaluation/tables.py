"""The result of an evaluation, as text."""

from collections.abc import Mapping
from typing import Any

from prettytable import PrettyTable


def format_result(result: Mapping[str, Any]) -> str:
    """The tables and closing lines that ``evaluate`` prints."""
    rows = [
        [_printable(row['name']), _score(row['IoU']), _score(row['Dice']), row['images']]
        for row in result['classes']
    ]
    present = sum(row['pixels'] > 0 for row in result['classes'])
    lines = [
        _table(['Class', 'IoU', 'Dice', 'Images'], rows),
        '  '.join(f'{key} {_score(result[key])}' for key in ('mIoU', 'mDice', 'aAcc')),
        f'mIoU_present {_score(result["mIoU_present"])}, over the {present} of {len(rows)} '
        f'classes in the labels of {result["num_images"]} image(s)',
    ]
    if 'against' in result:
        lines += ['', f'Against {result["against"]["checkpoint"]}:', _comparison(result)]
        lines.append(result['difference']['reason'])
    if 'folders' in result:
        lines += ['', _folders(result)]
    return '\n'.join(lines)


def _folders(result: Mapping[str, Any]) -> str:
    header, rows = ['Folder', 'Images', 'mIoU_present'], []
    for one in result['folders']:
        rows.append([_printable(one['name']), one['num_images'], _score(one['mIoU_present'])])
        if change := one.get('difference', {}).get('mIoU_present'):
            rows[-1] += [_score(change['value'], '+'), _interval(change)]
    return _table(header + ['Difference', 'Interval'] * ('against' in result), rows)


def _comparison(result: Mapping[str, Any]) -> str:
    other, difference = result['against'], result['difference']
    entries = [
        (_printable(ours['name']), ours['IoU'], theirs['IoU'], change)
        for ours, theirs, change in zip(
            result['classes'], other['classes'], difference['classes'], strict=True
        )
    ]
    entries += [(key, result[key], other[key], difference[key]) for key in ('mIoU', 'mIoU_present')]
    rows = [
        [name, _score(ours), _score(theirs), _score(change['value'], '+'), _interval(change)]
        for name, ours, theirs, change in entries
    ]
    interval = f'{difference["confidence"]:.0%} interval'
    return _table(['Class', 'IoU', 'Other IoU', 'Difference', interval], rows)


def _interval(change: Mapping[str, Any]) -> str:
    if change['interval'] is None:
        return 'too few labels'
    return ' to '.join(_score(end, '+') for end in change['interval'])


def _table(header: list[str], rows: list[list[Any]]) -> str:
    table = PrettyTable(header, align='r')
    table.align[header[0]] = 'l'
    table.add_rows(rows)
    return table.get_string()


def _score(value: float | None, sign: str = '') -> str:
    return '-' if value is None else f'{value:{sign}.2f}'


def _printable(name: str) -> str:
    """Keep a class name from moving the cursor or breaking its row."""
    return ''.join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in name)
