"""mmhcl's own registry. Losses, hooks and other parts go in mmengine's root ones."""

from collections.abc import Mapping
from typing import Any

from mmengine.registry import Registry


def _build(cfg: Mapping, registry: Registry) -> Any:
    """mmengine's builder would look for the default scope under this registry, and warn."""
    settings = {key: value for key, value in cfg.items() if key != '_scope_'}
    name = settings.pop('type', None)
    kind = registry.get(name) if isinstance(name, str) else name
    if kind is None:
        raise ValueError(f'the type {name!r} is not one of {", ".join(registry.module_dict)}')
    return kind(**settings)


METHODS = Registry('adaptation method', _build, scope='mmhcl')
