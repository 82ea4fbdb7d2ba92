"""Source-free domain adaptation for MMSegmentation."""

import importlib
import importlib.util
import sys
from typing import TYPE_CHECKING, Any

from .errors import InputError
from .version import __version__

if TYPE_CHECKING:
    from .apis.adapt import adapt
    from .apis.check import check
    from .apis.evaluate import evaluate
    from .apis.predict import predict
    from .apis.profile import profile

__all__ = [
    'InputError',
    '__version__',
    'adapt',
    'check',
    'evaluate',
    'predict',
    'profile',
    'register_all_modules',
]


def register_all_modules() -> None:
    """Put mmhcl's classes in the registries of mmengine and mmseg."""
    seg = ('seg.benchmarks', 'seg.data.datasets', 'seg.inference.metrics')
    hooked = ('apis.profile_hook', 'estimation.metric')
    for name in (*seg, 'student', 'methods', 'hooks', 'engine', *hooked):
        importlib.import_module(f'{__name__}.{name}')


def __getattr__(name: str) -> Any:
    if name in ('adapt', 'check', 'evaluate', 'predict', 'profile'):
        register_all_modules()
        return getattr(importlib.import_module(f'{__name__}.apis.{name}'), name)
    raise AttributeError(f'module {__name__!r} has no attribute {name!r}')


# A config's custom_imports expects everything registered. The command can't wait for torch before
# `--help`, so it registers once it has something to run.
if '_mmhcl_command' not in sys.modules and importlib.util.find_spec('mmseg'):
    register_all_modules()
