"""Writing a config that reads back as the same values."""

import math
import os
from collections.abc import Mapping
from typing import Any

from mmhcl.errors import InputError

WIDTH = 100


def config_text(settings: Mapping[str, Any]) -> str:
    """Python source, in ASCII, that assigns each setting."""
    return ''.join(f'{key} = {_source(value, 0)}\n' for key, value in settings.items())


def _source(value: Any, depth: int, key: Any = None) -> str:
    if isinstance(value, Mapping):
        items = [f'{_source(k, 0)}: {_source(v, depth + 1, k)}' for k, v in value.items()]
        return _bracket('{', items, '}', depth)
    if isinstance(value, list | tuple):
        items = [_source(item, depth + 1) for item in value]
        if isinstance(value, list):
            return _bracket('[', items, ']', depth)
        return f'({items[0]},)' if len(items) == 1 else _bracket('(', items, ')', depth)
    if isinstance(value, str | os.PathLike):
        # mmengine substitutes {{...}} anywhere in a config's text, strings included.
        return ascii(os.fspath(value)).replace('{', r'\x7b')
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or isinstance(value, int | float):
        return repr(value)
    if hasattr(value, 'tolist'):
        return _source(value.tolist(), depth)
    if isinstance(value, range):
        return _source(list(value), depth)
    if hasattr(value, '__qualname__'):
        path = _source(f'{value.__module__}.{value.__qualname__}', depth)
        # Registries find a type by its path. An `import` would change how mmengine reads the file.
        return path if key == 'type' else f"__import__('pkgutil').resolve_name({path})"
    raise InputError(f'The config holds {value!r}, which cannot be written to a file.')


def _bracket(opening: str, items: list[str], closing: str, depth: int) -> str:
    line = opening + ', '.join(items) + closing
    if '\n' not in line and len(line) <= WIDTH - 20 - 4 * depth:
        return line
    indent = '    ' * depth
    return opening + ''.join(f'\n{indent}    {item},' for item in items) + f'\n{indent}{closing}'
