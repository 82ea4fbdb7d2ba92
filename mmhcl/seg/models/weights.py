"""Loading a checkpoint that may leave its frozen weights to the config's pretrained file."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from mmengine import DefaultScope
from mmengine.runner import CheckpointLoader
from torch import Tensor, nn

from mmhcl.errors import InputError
from mmhcl.io.checkpoint import load_strictly, read_file
from mmhcl.io.wording import cause
from mmhcl.norms import batch_norms

from .segmentors import build_segmentor, build_stock, expose_weights, names_pretrained
from .widening import AddedClasses


def load_segmentor(
    model_cfg: Mapping, path: str | os.PathLike, added: AddedClasses | None = None
) -> tuple[Any, dict]:
    """The config's model with all of its weights, and the checkpoint's meta.

    The checkpoint may lack the ``added`` classes, which it then never predicts.
    """
    segmentor = build_segmentor(model_cfg)
    return segmentor, load_weights(segmentor, model_cfg, path, added)


def load_weights(
    segmentor: nn.Module,
    model_cfg: Mapping,
    path: str | os.PathLike,
    added: AddedClasses | None = None,
) -> dict:
    """Load a model that was built from ``model_cfg``, and return the checkpoint's meta."""
    convert = added.widen if added else None
    return load_strictly(expose_weights(segmentor), path, partial(base_weights, model_cfg), convert)


def base_weights(model_cfg: Mapping, keys: Sequence[str]) -> dict[str, Tensor]:
    """These weights as the source's training began with them, if it can't have changed them.

    Those that it drew at random are lost, and so are left out.
    """
    if not set(keys) <= _untrained_keys(model_cfg):
        return {}
    first, second = (_initial_weights(model_cfg, keys, seed) for seed in (0, 1))
    return {key: first[key] for key in keys if torch.equal(first[key], second[key])}


@contextmanager
def unlogged() -> Iterator[None]:
    """mmengine logs a line for each weight that it initialises or gives a rate."""
    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(previous)


def _untrained_keys(model_cfg: Mapping) -> set[str]:
    """What the model doesn't save, and what it freezes after reading a pretrained file."""
    model = build_stock(model_cfg)
    model.train()  # some freeze only here
    saved = set(model.state_dict())
    state = expose_weights(model).state_dict(keep_vars=True)
    if not names_pretrained(model_cfg):
        return set(state) - saved
    moving = {id(weight) for weight in model.parameters() if weight.requires_grad}
    moving |= {id(one) for norm in batch_norms(model) if norm.training for one in norm.buffers()}
    return {key for key, value in state.items() if key not in saved or id(value) not in moving}


def _initial_weights(model_cfg: Mapping, keys: Sequence[str], seed: int) -> dict[str, Tensor]:
    try:
        with (
            torch.random.fork_rng([]),
            unlogged(),
            patch.object(CheckpointLoader, 'load_checkpoint', _read_offline),
            DefaultScope.overwrite_default_scope('mmseg'),
        ):
            torch.default_generator.manual_seed(seed)
            model: Any = build_stock(model_cfg, pretrained=True)
            model.init_weights()
    except Exception as error:  # each backbone reads its file in a way of its own
        raise InputError(
            f"The config's pretrained weights can't be read. {cause(error.__cause__ or error)}"
        ) from error
    state = expose_weights(model).state_dict()
    return {key: state[key] for key in keys}


def _read_offline(address: str, *args: Any, **kwargs: Any) -> Any:
    """In place of mmengine's reader, which downloads, and on old torch runs code from the file."""
    downloaded = Path(torch.hub.get_dir(), 'checkpoints', Path(address).name)
    return read_file(downloaded if '://' in str(address) and downloaded.is_file() else address)
