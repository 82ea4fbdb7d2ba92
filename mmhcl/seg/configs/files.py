"""Reading a config file. One in Python is a program, but YAML and JSON must stay data."""

import inspect
import os
from collections.abc import Iterator, Mapping
from typing import IO, Any
from unittest.mock import patch

import mmengine.registry
import yaml
from mmengine import Config
from mmengine.fileio import YamlHandler, handlers
from mmengine.utils import get_object_from_string
from torch import nn


def read_config_file(path: str | os.PathLike) -> Config:
    """``Config.fromfile``, without ``custom_imports``. mmengine's own would obey any YAML tag."""
    with patch.dict(handlers.file_handlers, dict.fromkeys(('yaml', 'yml'), _DataHandler())):
        cfg = Config.fromfile(os.fspath(path), import_custom_modules=False)
    if not os.fspath(path).endswith('.py'):
        for name in _type_paths(cfg.to_dict()):
            _refuse_foreign(name)
    return cfg


class _DataLoader(yaml.SafeLoader):
    """Plain values, and the tuples and ranges that mmengine dumps."""


def _construct(loader: yaml.SafeLoader, name: str, node: Any) -> tuple | range:
    if name == 'tuple':
        return tuple(loader.construct_sequence(node, deep=True))
    if name == 'object/apply:builtins.range':
        return range(*loader.construct_sequence(node))
    raise ValueError(
        f'line {node.start_mark.line + 1} of it, or of a YAML file in its _base_, has the tag '
        f'!!python/{name}, which could run code. Write a plain value there.'
    )


_DataLoader.add_multi_constructor('tag:yaml.org,2002:python/', _construct)


class _DataHandler(YamlHandler):
    def load_from_fileobj(self, file: IO, **kwargs: Any) -> Any:
        return yaml.load(file, _DataLoader)


def _type_paths(value: Any, key: str = '') -> Iterator[str]:
    """The dotted names that a registry may be asked for."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _type_paths(item, str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _type_paths(item)
    elif isinstance(value, str) and key.endswith(('type', 'constructor')) and '.' in value:
        yield value


def _refuse_foreign(name: str) -> None:
    """A registry calls whatever a path leads to, such as ``os.system``."""
    target = get_object_from_string(name)
    if not callable(target) or (inspect.isclass(target) and issubclass(target, nn.Module)):
        return
    roots = [one for one in vars(mmengine.registry).values() if isinstance(one, mmengine.Registry)]
    registries = [one for root in roots for one in (root, *root.children.values())]
    if not any(target in registry.module_dict.values() for registry in registries):
        raise ValueError(
            f'its type {name} is no layer and is in no registry, so building it could run any '
            'code. Register it, or write the config in Python.'
        )
