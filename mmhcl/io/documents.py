"""Small text, JSON and YAML files that people write. Messages leave the file to be named."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from mmhcl.errors import InputError
from mmhcl.io.wording import fold

MAX_BYTES = 250_000
MAX_DEPTH = 8
MAX_VALUES = 100_000
MAX_DIGITS = 18
_TOO_DEEP = f'it is nested more than {MAX_DEPTH} deep, which is the limit.'


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """The text of a file in UTF-8, 16 or 32."""
    try:
        with open(path, 'rb') as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise InputError(f'it is larger than the limit of {limit:,} bytes.')
        return data.decode(json.detect_encoding(data)).replace('\N{NO-BREAK SPACE}', ' ')
    except OSError as error:
        raise InputError(f'cannot read it ({error.strerror}).') from None
    except UnicodeDecodeError as error:
        line = data.count(b'\n', 0, error.start) + 1
        raise InputError(f'line {line} is not UTF-8. Save the file as UTF-8.') from None


def read_document(path: Path) -> Any:
    """Lists, dicts and scalars. YAML's stay text, or `no` would be False and `010` be 8."""
    text = read_text(path)
    if not text.strip():
        raise InputError('the file is empty.')
    if re.search(rf'\d{{{MAX_DIGITS + 1}}}', re.sub('#.*', '', text)):
        raise InputError(f'it holds a number of more than {MAX_DIGITS} digits, which is the limit.')
    try:
        if path.suffix.lower() == '.json':
            document = json.loads(text, object_pairs_hook=unique_keys)
        else:
            document = yaml.load(text, _TextLoader)
    except InputError:
        raise
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        fault = f'{error.msg} in {_quote(text, error.lineno)}'
        advice = 'JSON allows no comments, and no comma after the last entry'
        raise InputError(f'it is not valid JSON: {fault}. {advice}.') from None
    except yaml.MarkedYAMLError as error:
        where = f' in {_quote(text, error.problem_mark.line + 1)}' if error.problem_mark else ''
        raise InputError(f'it is not valid YAML: {error.problem}{where}.') from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise InputError('it is not a text file.') from None
    _check_extent(document)
    return document


def unique_keys(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if not isinstance(key, str):
            raise InputError('it has a list or a mapping as a key.')
        if key in mapping:
            raise InputError(f'the key {key!r} appears twice.')
        mapping[key] = value
    return mapping


def whole_number(value: Any) -> int | None:
    """The integer that a value or its text stands for, as 7, '07' and '7.0' do."""
    match = re.fullmatch(r'([+-]?[0-9]{1,18})(\.0{1,2})?', str(value).strip())
    return int(match[1]) if match else None


class _TextLoader(yaml.BaseLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        return unique_keys(self.construct_pairs(node, deep=True))


def plain(name: str) -> str:
    """A name or a key without its case, and with spaces for ``_`` and ``-``."""
    return fold(re.sub('[_-]', ' ', name))


def _check_extent(document: Any) -> None:
    """YAML's aliases can make a huge document of a short file."""
    pending, count = [(document, 0)], 0
    while pending:
        value, depth = pending.pop()
        if isinstance(value, list | dict):
            count += len(value)
            if depth == MAX_DEPTH:
                raise InputError(_TOO_DEEP)
            if count > MAX_VALUES:
                raise InputError(f'it holds more than {MAX_VALUES:,} values, which is the limit.')
            items = value.values() if isinstance(value, dict) else value
            pending += [(item, depth + 1) for item in items]


def _quote(text: str, line: int) -> str:
    content = ''.join(text.split('\n')[line - 1 : line]).rstrip()
    return f'line {line}, {content[:60]!r}'
