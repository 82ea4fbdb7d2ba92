"""Which of a run's settings must stay as they are when it is resumed."""

from collections.abc import Iterator, Mapping
from typing import Any

from mmhcl.errors import InputError

from .config_text import config_text

# These may change: files move (their content is checked), and so do machines.
MOVABLE = {'source_checkpoint', 'images', 'ignore_mask', 'cache_dir', 'out_dir'}
MOVABLE |= {'batch_size', 'num_workers', 'pin_memory', 'loss_scale', 'compile', 'history_amp'}
MOVABLE_LABELS = ('.labelled.labels', '.labelled.label_map', '.labelled.config', '.profile')
RUNTIME = ('default_hooks', 'log_', 'visualizer', 'env_cfg', 'model_wrapper')
RUNTIME_IN_PARTS = (
    *('optim_wrapper.type', 'optim_wrapper.dtype', 'train_dataloader.prefetch_factor'),
    *('train_cfg.memory', 'train_cfg.val_interval'),
)


def flatten(settings: Mapping[str, Any]) -> dict[str, str]:
    """Each value as text, by its dotted key."""
    return {key: _text(value) for key, value in leaves(settings)}


def find_change(before: Mapping[str, str], now: Mapping[str, str]) -> str | None:
    """Words for the first difference that matters between two flattened configs."""
    for key in {**before, **now}:
        is_free = key.startswith(RUNTIME + RUNTIME_IN_PARTS) or key.split('.')[-1] in MOVABLE
        if before.get(key) != now.get(key) and not (is_free or key.endswith(MOVABLE_LABELS)):
            return f'its {key} was {before.get(key, "unset")}, not {now.get(key, "unset")}'
    return None


def leaves(settings: Mapping, prefix: str = '') -> Iterator[tuple[str, Any]]:
    """Each value that holds no dict, by its dotted key."""
    for key, value in settings.items():
        if isinstance(value, list | tuple) and any(isinstance(item, Mapping) for item in value):
            value = dict(enumerate(value))
        if isinstance(value, Mapping) and value:
            yield from leaves(value, f'{prefix}{key}.')
        else:
            yield f'{prefix}{key}', value


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):  # as an option, either stands for the other
        return f'[{", ".join(map(_text, value))}]'
    try:
        return config_text(dict(value=value)).removeprefix('value = ').strip()
    except InputError:  # an object, which only a program can put in a config
        return type(value).__name__
