"""Validation during an adaptation: on the target's labels, and for curves only."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from mmengine import Config
from mmengine.hooks import EarlyStoppingHook
from mmengine.runner import Runner

from mmhcl.errors import InputError
from mmhcl.io.checkpoint import read_checkpoint
from mmhcl.io.paths import real_path
from mmhcl.seg.configs.dataloaders import dataset_configs

from .inheritance import source_bases


def check_validation(runner: Runner, interval: Any) -> None:
    """Stop unless the run can validate this often without misleading anyone."""
    if not isinstance(interval, int) or interval < 1:
        raise InputError(
            f'val_interval must be None or a whole number from 1 up, not {interval!r}.'
        )
    for hook in runner.hooks:
        if getattr(hook, 'save_best', None) or isinstance(hook, EarlyStoppingHook):
            raise InputError(
                f'{type(hook).__name__} would let labels choose the checkpoint. '
                'Remove save_best and early stopping.'
            )
    cfg = runner.cfg
    dataset = dict(dataset_configs(cfg)).get('val')
    if dataset is None:
        raise InputError(
            'train_cfg.val_interval needs a val_dataloader with labelled target images, a '
            'val_evaluator and a val_cfg.'
        )
    for name, source in _source_configs(cfg):
        if _is_the_sources(dataset, source, cfg.train_dataloader.dataset.images):
            raise InputError(
                f"train_cfg.val_interval={interval} would validate on the source's data, since "
                f'val_dataloader is that of {name}. Point val_dataloader.dataset at labelled '
                'target images, or set train_cfg.val_interval=None.'
            )


def _source_configs(cfg: Config) -> Iterator[tuple[str, Config]]:
    yield from source_bases(cfg).items()
    checkpoint = cfg.model.source_checkpoint
    with suppress(SyntaxError, TypeError, ValueError):  # it need not hold one
        yield checkpoint, Config(_read_dump(read_checkpoint(checkpoint).meta.get('cfg', '')))


def _is_the_sources(dataset: Mapping, source: Config, images: str) -> bool:
    own = dict(dataset_configs(source))
    if not any(_place(dataset) == _place(other) for other in own.values()):
        return False
    # A benchmark's source trains on one dataset, and is validated on the target already.
    root = dataset.get('data_root')
    if not root or 'train' not in own or root == own['train'].get('data_root'):
        return True
    return not real_path(images).is_relative_to(real_path(root))


def _place(dataset: Mapping) -> tuple:
    folders = (dataset.get('data_prefix') or {}).get('img_path'), dataset.get('ann_file')
    root = real_path(dataset.get('data_root') or '.')
    return tuple(real_path(root / (folder or '')) for folder in folders)


def _read_dump(text: str) -> dict:
    """The dataloaders in a config that mmengine has printed. None of it is run."""

    def value(node: ast.expr) -> Any:
        if isinstance(node, ast.Call):
            return {word.arg: value(word.value) for word in node.keywords}
        if isinstance(node, ast.List | ast.Tuple):
            return [value(item) for item in node.elts]
        return node.value if isinstance(node, ast.Constant) else None

    lines = [line for line in ast.parse(text).body if isinstance(line, ast.Assign)]
    named = {ast.unparse(line.targets[0]): line.value for line in lines}
    return {name: value(node) for name, node in named.items() if name.endswith('_dataloader')}
