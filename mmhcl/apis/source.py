"""The user's model, as a command finds it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mmengine import Config

from mmhcl.errors import InputError
from mmhcl.io.paths import PathLike, absolute_path
from mmhcl.seg.configs.added_classes import add_classes, widen_config
from mmhcl.seg.configs.reading import load_config
from mmhcl.seg.models.segmentors import check_adaptable_config
from mmhcl.seg.models.weights import load_segmentor
from mmhcl.seg.models.widening import AddedClasses


@dataclass(frozen=True)
class Source:
    config: Path
    options: Mapping[str, Any]  # that the config was given
    cfg: Config
    checkpoint: Path
    meta: dict
    weight_size: float  # the root mean square of its median matrix
    added: AddedClasses | None = None  # ``cfg`` and ``meta`` have these, though the files don't

    @classmethod
    def open(
        cls,
        config: PathLike,
        checkpoint: PathLike,
        options: Mapping[str, Any],
        new_classes: Sequence[str] = (),
    ) -> Source:
        """Read both files, and stop unless they make a model that can be adapted."""
        config, checkpoint = absolute_path(config), absolute_path(checkpoint)
        cfg = load_config(config, options)
        check_adaptable_config(cfg.model)
        model, meta = load_segmentor(cfg.model, checkpoint)
        matrices = (one for one in model.state_dict().values() if getattr(one, 'ndim', 0) > 1)
        size = float(np.median([one.float().square().mean().sqrt() for one in matrices]))
        if not new_classes:
            return cls(config, options, cfg, checkpoint, meta, size)
        added = add_classes(new_classes, cfg, meta, model)
        try:
            cfg = widen_config(cfg, added)
            _, meta = load_segmentor(cfg.model, checkpoint, added)
        except InputError as error:
            raise InputError(f"--add-class can't make this model's head wider. {error}") from error
        return cls(config, options, cfg, checkpoint, meta, size, added)
