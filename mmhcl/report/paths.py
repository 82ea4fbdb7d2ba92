"""Paths as a report gives them. It is made to be mailed, so none shows this machine's folders."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mmhcl.io.paths import PathLike, real_path, user_path


def seen_from(folder: PathLike, path: PathLike) -> str | None:
    """The way from a folder to a file, or None if that would spell out its absolute path."""
    start, home, path = real_path(folder), real_path('~'), user_path(path).absolute()
    goal = real_path(path.parent) / path.name
    if goal.is_relative_to(home) and not start.is_relative_to(home):
        return (Path('~') / goal.relative_to(home)).as_posix()
    shared = next((one for one in (start, *start.parents) if goal.is_relative_to(one)), None)
    if shared is None or shared in home.parents or shared == shared.parent:
        return None
    way = os.path.relpath(goal, start)
    return os.path.join(os.curdir, way) if way.startswith(('-', '~')) else way


def absolute_paths(value: Any) -> Iterator[str]:
    """Those among nested settings."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from absolute_paths(item)
    elif isinstance(value, str | os.PathLike) and os.path.isabs(value):
        yield os.fspath(value)


def by_name(value: Any, paths: Iterable[PathLike]) -> Any:
    """A copy of plain values, in whose text each of these paths has lost the folders above it."""
    spellings = {str(one) for path in paths for one in (path, Path(path), real_path(path))}
    names = {path.rstrip(os.sep): Path(path).name for path in spellings if Path(path).name}
    if not names:
        return value
    choices = '|'.join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = re.compile(rf'(?<![\w./])(?:{choices})')

    def shorten(item: Any) -> Any:
        if isinstance(item, Mapping):
            return {key: shorten(one) for key, one in item.items()}
        if isinstance(item, list):
            return list(map(shorten, item))
        return pattern.sub(lambda found: names[found[0]], item) if isinstance(item, str) else item

    return shorten(value)
