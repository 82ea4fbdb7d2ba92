"""What a run's score rests on, so that the score is not reported once any of that has changed."""

import hashlib
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from mmengine import Config

import mmhcl
from mmhcl import compat
from mmhcl.io.checkpoint import file_sha256
from mmhcl.io.paths import real_path, user_path

from .suite import Run


@cache
def own_code() -> str:
    """A hash of mmhcl's source, which holds the built-in methods and every default."""
    root, digest = Path(mmhcl.__file__).parent, hashlib.sha256()
    for path in sorted(root.rglob('*.py')):
        digest.update(path.relative_to(root).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()


def record_inputs(run: Run, started: float) -> dict[str, str]:
    """A hash of each file and folder that the run has used. Call it in the run's own process.

    One that was edited after the time ``started`` gets none, as the run may have read it before.
    """
    paths, packages = list(run.paths.values()), set()
    folders = [os.curdir, *filter(None, os.environ.get('PYTHONPATH', '').split(os.pathsep))]
    for path in filter(
        os.path.isfile, map(user_path, (run.paths['config'], run.options['method']))
    ):
        cfg = Config.fromfile(str(path), import_custom_modules=False)
        imports = (cfg.get('custom_imports') or {}).get('imports') or []
        names = [imports] if isinstance(imports, str) else imports
        folders.append(str(path.parent))
        packages |= {name.partition('.')[0] for name in names}
        paths += map(_portable, [str(path), *compat.config_files(cfg)])
    paths += map(_portable, _user_modules(packages, set(map(real_path, folders))))
    return {path: '' if _is_edited(path, started) else _digest(path) for path in paths}


def are_unchanged(inputs: Mapping[str, str]) -> bool:
    return all(_digest(path) == digest for path, digest in inputs.items())


def _user_modules(packages: set[str], folders: set[Path]) -> Iterator[str]:
    """The files of the loaded modules that are in these packages, or came from these folders."""
    real = cache(real_path)  # thousands of modules lie in a few folders
    for name, module in list(sys.modules.items()):
        package, path = name.partition('.')[0], getattr(module, '__dict__', {}).get('__file__')
        if package in ('mmhcl', '__main__', '__mp_main__') or not (path and os.path.isfile(path)):
            continue
        depth = name.count('.') + path.endswith('__init__.py')
        roots = Path(path).parents[depth : depth + 1]
        if package in packages or not folders.isdisjoint(map(real, roots)):
            yield path


def _portable(path: str) -> str:
    """From the working folder, where that holds it, so that a project can move."""
    with suppress(ValueError):
        return str(Path(path).relative_to(Path.cwd()))
    return path


def _is_edited(path: str, started: float) -> bool:
    return started < user_path(path).stat().st_mtime <= time.time()


def _digest(path: str) -> str:
    """Of a file's content, or of the names, sizes and times in a folder: datasets are large."""
    real = real_path(path)
    if real.is_file():
        return _file_digest(real, real.stat().st_size, real.stat().st_ctime_ns)
    digest = hashlib.sha256()
    for file in sorted(filter(Path.is_file, real.rglob('[!.]*'))):
        status = file.stat()
        digest.update(
            f'{str(file.relative_to(real))!a} {status.st_size} {status.st_mtime}'.encode()
        )
    return digest.hexdigest()


@cache
def _file_digest(path: Path, size: int, changed: int) -> str:
    return file_sha256(path)
