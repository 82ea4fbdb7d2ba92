"""Taking values out of an export, with errors that say where they were."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mmhcl.errors import InputError
from mmhcl.io.documents import unique_keys, whole_number

from .drawings import Size

MAX_JSON_BYTES = 2 * 10**9
_KINDS = {list: 'a list', dict: 'a mapping', str: 'a text'}


@contextmanager
def within(place: object) -> Iterator[None]:
    """Put a file, or a place in one, before the message of any fault."""
    try:
        yield
    except InputError as error:
        raise InputError(f'{place}: {error}') from None


def read_json(path: Path) -> Any:
    """A document in UTF-8, 16 or 32. Each of COCO's ``segmentation`` is left as its JSON text."""
    try:
        if os.path.getsize(path) > MAX_JSON_BYTES:
            raise InputError(f'it is larger than the limit of {MAX_JSON_BYTES:,} bytes.')
        return json.loads(path.read_bytes(), object_pairs_hook=_compact)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f'cannot read it ({error.strerror}).') from None
    except UnicodeDecodeError:
        raise InputError('it is not UTF-8. Save the file as UTF-8.') from None
    except (ValueError, RecursionError) as error:
        raise InputError(f'it is not valid JSON: {error}.') from None


def _compact(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = unique_keys(pairs)
    # As Python's numbers, it would take five times the memory.
    if 'segmentation' in record and 'category_id' in record:
        record['segmentation'] = json.dumps(record['segmentation'], separators=(',', ':'))
    return record


def field(record: Any, key: str, kind: Any = object, default: Any = ...) -> Any:
    """A value that is not null, and is a list, a dict or a str if ``kind`` says so."""
    if not isinstance(record, dict):
        raise InputError(f'expected a mapping with `{key}`, not {quote(record)}.')
    if (value := record.get(key)) is None:
        if default is ...:
            raise InputError(f'it has no `{key}`.')
        return default
    if not isinstance(value, kind):
        raise InputError(f'its `{key}` must be {_KINDS[kind]}, not {quote(value)}.')
    return value


def class_name(value: Any) -> str:
    if type(value) not in (str, int) or not str(value).strip():
        raise InputError(f'{quote(value)} is no name of a class.')
    return str(value).strip()


def numbers(value: Any, *shape: int) -> np.ndarray:
    """Finite numbers, in lists of this shape. A length of -1 stands for any."""
    try:
        array = np.array(value, float)
    except (TypeError, ValueError, OverflowError):
        array = np.array(np.nan)
    if not array.size and shape[0] == -1:
        return array.reshape(0, *shape[1:])
    lengths = zip(shape, array.shape, strict=False)
    fits = array.ndim == len(shape) and all(wanted in (-1, n) for wanted, n in lengths)
    if not (fits and (abs(array) < 1e12).all()):
        what = 'points as [x, y]' if shape[1:] else 'numbers'
        count = 'a list of' if shape[0] == -1 else shape[0]
        raise InputError(f'expected {count} {what}, not {quote(value)}.')
    return array


def pairs_of(values: np.ndarray) -> np.ndarray:
    """The Nx2 points of x, y, x, y and so on."""
    if len(values) % 2:
        raise InputError(f'a polygon has {len(values)} coordinates, which are not pairs.')
    return values.reshape(-1, 2)


def stated_size(record: Any, height: str, width: str) -> Size | None:
    """The size under these keys, if the record has one."""
    values = [field(record, key, default=None) for key in (height, width)]
    if values == [None, None]:
        return None
    rows, columns = map(whole_number, values)
    if not (rows and columns) or min(rows, columns) < 0:
        raise InputError(f'its `{height}` and `{width}`, {quote(values)}, are no size.')
    return rows, columns


def quote(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f'{text[:57]}...'
