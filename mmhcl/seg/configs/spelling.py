"""One spelling for what config formats, and their users, write in several ways."""

import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from mmseg.registry import MODELS, TRANSFORMS

_PAIR_NAME = re.compile(r'(size|scale|scale_factor|stride|range|shape)$')
_TUPLE = re.compile(r'[Tt]uple(\[[^\]]*\])?')


def with_type_names(value: Any, modules: list[str]) -> Any:
    """A plain copy, with each ``type`` that is a class as its path. Adds its module to the list."""
    if isinstance(value, list | tuple):
        items = [with_type_names(item, modules) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if not isinstance(value, Mapping):
        return value
    copy = {key: with_type_names(value[key], modules) for key in value}
    kind = copy.get('type')
    if inspect.isclass(kind) or inspect.isfunction(kind):
        copy['type'] = f'{kind.__module__}.{kind.__qualname__}'
        modules.append(kind.__module__)
    return copy


def with_tuples(value: Any, name: str = '') -> Any:
    """A copy with a tuple wherever a model or a transform takes one. JSON and YAML have none."""
    if isinstance(value, list | tuple):
        return type(value)(with_tuples(item) for item in value)
    if not isinstance(value, Mapping):
        return value
    copy = {key: with_tuples(item, key) for key, item in value.items()}
    if name == 'test_cfg':  # it has no class to ask
        return {k: _pair(v) if k in ('crop_size', 'stride', 'size') else v for k, v in copy.items()}
    transform = _look_up(TRANSFORMS, copy.get('type'))
    cls = transform or _look_up(MODELS, copy.get('type'))
    for key, item in copy.items() if cls else ():
        parameter = find_parameter(cls, key)
        hint = str(parameter.annotation) if parameter else ''
        is_pair = bool(_PAIR_NAME.search(str(key)))
        takes_tuple = _TUPLE.search(hint) or isinstance(getattr(parameter, 'default', 0), tuple)
        if isinstance(item, list) and item and all(isinstance(one, int | float) for one in item):
            if (transform and is_pair) or (takes_tuple and 'list' not in hint.lower()):
                copy[key] = tuple(item)
        elif isinstance(item, list) and transform and key in ('scale', 'scales'):
            copy[key] = [tuple(one) if isinstance(one, list) else one for one in item]
        elif is_pair and _TUPLE.search(hint) and _needs_pair(item, _TUPLE.sub('', hint)):
            copy[key] = item, item
    return copy


def find_parameter(cls: Any, name: str) -> inspect.Parameter | None:
    """An argument of the class's constructor, or of that of a base."""
    for base in getattr(cls, '__mro__', ())[:-1]:
        if parameter := inspect.signature(base.__init__).parameters.get(name):
            return parameter
    return None


def _needs_pair(value: Any, other_types: str) -> bool:
    """Whether it is a lone number of a type that the argument doesn't take."""
    if type(value) is float:  # mmcv takes a lone one for a factor, whatever the hints say
        return False
    return type(value) is int and not re.search(r'\b(int|Number)\b', other_types)


def _pair(value: Any) -> Any:
    return (value, value) if type(value) is int else value


def _look_up(registry: Any, kind: Any) -> Any:
    with suppress(Exception):  # building it will tell what is wrong
        cls = registry.get(kind)
        # Any registry finds any class by its path.
        is_model = hasattr(cls, 'state_dict')
        return cls if inspect.isclass(cls) and is_model == (registry is MODELS) else None
    return None
