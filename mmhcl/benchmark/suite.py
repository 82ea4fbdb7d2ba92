"""Suite files: which methods run on which tasks."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any

import yaml

from mmhcl.errors import InputError

TASK_NEEDS = ('config', 'checkpoint', 'images', 'test_images', 'test_labels')
TASK_MAY_HAVE = ('label_map', 'source_images', 'source_labels', 'profile_images', 'profile_labels')
METHOD_MAY_HAVE = (
    'method',
    'seeds',
    'iters',
    'prior',
    'profile',
    'remember',
    'cfg_options',
    'tasks',
)


@dataclass(frozen=True)
class Run:
    """One method on one task with one seed."""

    task: str
    method: str
    seed: int
    paths: dict[str, str]  # the task's files
    options: dict[str, Any]  # for mmhcl.adapt

    @property
    def folder(self) -> Path:
        return Path(self.task, self.method, f'seed_{self.seed}')


class _UniqueKeyLoader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict:
        keys = [key.value for key, _ in node.value]
        if repeated := next((key for key in keys if keys.count(key) > 1), None):
            raise yaml.YAMLError(f'{repeated} is given twice')
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-4 as text.
_UniqueKeyLoader.add_implicit_resolver(
    'tag:yaml.org,2002:float', re.compile(r'^[-+]?\d+(\.\d*)?[eE][-+]?\d+$'), list('-+0123456789')
)


def read_suite(path: str | os.PathLike) -> list[Run]:
    """The runs of a suite, method by method."""
    try:
        suite = yaml.load(Path(path).read_bytes(), _UniqueKeyLoader)
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f'Cannot read the suite {path}: {error}') from error
    _check_keys(suite, f'The suite {path}', needs=('tasks', 'methods'))
    variables = {'MMHCL_TASKS': '../shared', **os.environ}

    tasks = {}
    for name, task in _named(suite['tasks'], f'The tasks of {path}'):
        _check_keys(task, f'Task {name} in {path}', TASK_NEEDS, TASK_MAY_HAVE)
        tasks[name] = {key: Template(str(v)).safe_substitute(variables) for key, v in task.items()}

    runs = []
    for name, entry in _named(suite['methods'], f'The methods of {path}'):
        where = f'Method {name} in {path}'
        _check_keys(entry, where, may_have=METHOD_MAY_HAVE)
        options = {'method': name, **entry}
        seeds, chosen = options.pop('seeds', [0]), options.pop('tasks', list(tasks))
        if not isinstance(seeds, list) or not all(type(seed) is int for seed in seeds):
            raise InputError(f'{where}: seeds must be a list such as [0, 1, 2], not {seeds!r}.')
        if not isinstance(chosen, list) or not set(chosen) <= set(tasks):
            raise InputError(f'{where}: tasks must be a list of {list(tasks)}, not {chosen!r}.')
        if options.get('profile') and not all('profile_images' in tasks[one] for one in chosen):
            raise InputError(f'{where}: profile needs tasks with profile_images.')
        seeds = list(dict.fromkeys(seeds))
        runs += [Run(task, name, seed, tasks[task], options) for seed in seeds for task in chosen]
    return runs


def _named(entries: Any, where: str) -> list[tuple[str, Any]]:
    if not isinstance(entries, dict) or not entries:
        raise InputError(f'{where} must map names to settings.')
    for name in entries:
        if not re.fullmatch(r'\w[\w.+ -]*', str(name)):  # a name becomes a folder and a table cell
            raise InputError(f'{where}: {name!r} may hold only letters, digits, spaces and ._+-')
    return [(str(name), {} if entry is None else entry) for name, entry in entries.items()]


def _check_keys(entry: Any, where: str, needs: tuple = (), may_have: tuple = ()) -> None:
    if not isinstance(entry, dict):
        raise InputError(f'{where} must be a mapping, with {", ".join(needs + may_have)}.')
    if unknown := [str(key) for key in entry if key not in needs + may_have]:
        raise InputError(f'{where} has {unknown[0]}, not one of {", ".join(needs + may_have)}.')
    if missing := [key for key in needs if key not in entry]:
        raise InputError(f'{where} lacks {", ".join(missing)}.')
