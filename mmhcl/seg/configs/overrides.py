"""Settings that mmengine would take, though nothing reads them."""

import ast
import difflib
import inspect
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.runner import Runner

from mmhcl import compat
from mmhcl.errors import InputError
from mmhcl.io.settings import flatten
from mmhcl.seg.configs.dataloaders import dataloader_pipeline, dataset_configs
from mmhcl.seg.configs.steps import type_name

#: The top-level keys that are read. All others are variables, whose values were copied already.
READ = {
    *inspect.signature(Runner).parameters,
    *('model_wrapper_cfg', 'runner_type', 'compile', 'sync_bn', 'find_unused_parameters'),
    *('activation_checkpointing', 'efficient_conv_bn_eval'),
    *('custom_imports', 'import_folders', 'tta_model', 'tta_pipeline'),
} - {'cfg'}
#: Where the settings belong that are most often put at the top.
HOMES = dict(
    method='model',
    view='model',
    source_checkpoint='model',
    optimizer='optim_wrapper',
    max_iters='train_cfg',
    val_interval='train_cfg',
    seed='randomness',
)
SLIDING = ('mode', 'crop_size', 'stride')
#: Dicts that take any key, and the ones that mmengine and mmseg read there.
OPEN_DICTS = dict(
    test_cfg=SLIDING,
    env_cfg=('cudnn_benchmark', 'mp_cfg', 'dist_cfg', 'resource_limit'),
    paramwise_cfg=(
        *('custom_keys', 'bias_lr_mult', 'bias_decay_mult', 'norm_decay_mult', 'flat_decay_mult'),
        *('dwconv_decay_mult', 'dcn_offset_lr_mult', 'bypass_duplicate', 'force_default_settings'),
    ),
)
SET_BY_THE_LOOP = ('sampler', 'worker_init_fn', 'collate_fn', 'persistent_workers')


def check_options(cfg: Config, options: Mapping[str, Any]) -> None:
    """Stop at an option, merged into ``cfg`` already, that sets nothing."""
    for key, value in options.items():
        # mmengine lets `a=dict(b=1)` stand for `a.b=1`.
        for full in flatten({key: value}) if isinstance(value, Mapping) else [key]:
            if reason := _why_unread(cfg, full) or _why_idle(cfg, full, value):
                raise InputError(f'--cfg-options {full} sets nothing. {reason}')


def check_placement(cfg: Config) -> None:
    """Stop at a variable of a child config, such as ``method``, that was meant for a setting."""
    if len(compat.config_files(cfg)) < 2 or not cfg.filename.endswith('.py'):
        return
    tree = ast.parse(Path(cfg.filename).read_bytes())
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    used = {node.id for node in names if isinstance(node.ctx, ast.Load)}
    for name in sorted({node.id for node in names} - used & HOMES.keys() & set(cfg)):
        home = cfg.get(HOMES[name]) or {}
        if not flatten({name: cfg[name]}).items() <= flatten({name: home.get(name)}).items():
            raise InputError(
                f'In {cfg.filename}, {name} sets nothing. Put it in {HOMES[name]} = dict(...).'
            )


def _why_unread(cfg: Config, key: str) -> str | None:
    top, name, *_ = [*key.split('.'), '']
    if top == 'test_cfg' and name in SLIDING:
        return f'Give {_stock_key(cfg)}.{key}.'
    for owner, part in itertools.pairwise(key.split('.')):
        close = difflib.get_close_matches(part, OPEN_DICTS.get(owner, ()), 1, 0.74)
        if close not in ([], [part]) and abs(len(close[0]) - len(part)) < 2:  # a slip of the hand
            return f'Did you mean {key.replace(f"{owner}.{part}", f"{owner}.{close[0]}")}?'
    stock = cfg.model.get('segmentor') or cfg.model
    if key.removeprefix('model.' if stock is not cfg.model else '').startswith('data_preprocessor'):
        is_ignored = stock.get('data_preprocessor') not in (None, cfg.get('data_preprocessor'))
        if is_ignored or (top == 'model' and stock.get('data_preprocessor')):
            return f'Give {_stock_key(cfg)}.{key.removeprefix("model.")}.'
    if top in READ or _stands_in(cfg, top):
        return None
    if top.endswith('_pipeline'):
        return f'Give {top.split("_")[0]}_dataloader.dataset.pipeline{key.removeprefix(top)}.'
    homes = (full.partition(f'.{top}.') for full in (f'{k}.' for k in flatten(cfg.to_dict())))
    home = HOMES.get(top) or next((start for start, found, _ in homes if found), None)
    known = ', '.join(name for name in cfg if name in READ)
    return f'Did you mean {home}.{key}?' if home else f'The config has {known}.'


def _stock_key(cfg: Config) -> str:
    return 'model.segmentor' if 'segmentor' in cfg.model else 'model'


def _stands_in(cfg: Config, name: str) -> bool:
    """Whether mmhcl reads this variable, for want of a dataloader that says the same."""
    if name in ('test_pipeline', 'val_pipeline'):
        return not (dataloader_pipeline(cfg, 'test') or dataloader_pipeline(cfg, 'val'))
    if name in ('train_pipeline', 'crop_size'):
        return not dataloader_pipeline(cfg, 'train')
    return name in ('metainfo', 'dataset_type') and not any(dataset_configs(cfg))


def _why_idle(cfg: Config, key: str, value: Any) -> str | None:
    """What ``AdaptLoop`` does in its own way."""
    loop, (top, name, *_) = cfg.get('train_cfg') or {}, [*key.split('.'), '']
    if type_name(loop) != 'AdaptLoop' or value is None:
        return None
    if top == 'train_dataloader' and name in SET_BY_THE_LOOP:
        return 'AdaptLoop has its own, by which it resumes exactly.'
    if top in ('val_dataloader', 'val_evaluator', 'val_cfg') and loop.get('val_interval') is None:
        return 'Nothing is validated without train_cfg.val_interval.'
    return 'Give train_cfg.compile.' if top == 'compile' else None
