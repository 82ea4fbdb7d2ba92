"""The visualiser's back ends that a run takes over from the user's config."""

import importlib.util
import sys
from collections.abc import Mapping

from mmengine import Config, visualization

from mmhcl.io.wording import warn
from mmhcl.seg.configs.steps import type_name

#: These write to this machine alone. Their ``save_dir`` is that of the source's own training.
LOCAL = ('LocalVisBackend', 'TensorboardVisBackend')


def inherited_backends(source: Config) -> list[dict]:
    """All of the config's, with their settings, that are installed here."""
    backends = (source.get('visualizer') or {}).get('vis_backends') or []
    kept = []
    for backend in map(dict, [backends] if isinstance(backends, Mapping) else backends):
        name = type_name(backend)
        if package := _missing_package(name):
            warn(f"The config's {name} gets no logs, as {package} is not installed.")
            continue
        if name in LOCAL:
            backend.pop('save_dir', None)
        kept.append(backend)
    return kept


def are_local(backends: list[dict]) -> bool:
    return all(type_name(backend) in LOCAL for backend in backends)


def _missing_package(name: str) -> str | None:
    """Each of mmengine's back ends is named after the package that it needs."""
    package = name.removesuffix('VisBackend').lower()
    if package == 'local' or not hasattr(visualization, name) or package in sys.modules:
        return None
    return None if importlib.util.find_spec(package) else package
