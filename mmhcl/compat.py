"""Every workaround for the OpenMMLab stack, each under the condition that needs it."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn


def patch_stack() -> None:
    """Make mmseg importable. Call it before importing ``mmseg.models``."""
    _allow_mmcv_lite()
    _resolve_packages_without_pkg_resources()


def _allow_mmcv_lite() -> None:
    """mmseg imports ``mmcv.ops``, which fails without the compiled extension."""
    if importlib.util.find_spec('mmcv._ext') is not None:
        return
    from mmcv.utils import ext_loader

    def missing(name: str) -> Callable[..., NoReturn]:
        def operator(*args: Any, **kwargs: Any) -> NoReturn:
            raise NotImplementedError(
                f'This model needs the compiled operator {name}, which mmcv-lite lacks. '
                'Install the full mmcv.'
            )

        return operator

    def load_ext(module: str, names: Sequence[str]) -> SimpleNamespace:
        return SimpleNamespace(**{name: missing(name) for name in names})

    ext_loader.load_ext = load_ext


def _resolve_packages_without_pkg_resources() -> None:
    """``mmseg::`` bases are found through pkg_resources, which new setuptools lacks."""
    if importlib.util.find_spec('pkg_resources') is not None:
        return
    from mmengine.config import config, utils

    def find(package: str) -> str | None:
        modules = {name: module for module, name in utils.MODULE2PACKAGE.items()}
        spec = importlib.util.find_spec(modules.get(package, package))
        return os.path.dirname(spec.origin) if spec and spec.origin else None

    config.get_installed_path = find
    config.is_installed = utils.is_installed = lambda package: find(package) is not None
