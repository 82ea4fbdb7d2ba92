"""The original source of a chain of runs, which each run's checkpoint hands to the next."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from mmhcl.errors import InputError
from mmhcl.estimation.reading import teaching_of
from mmhcl.io.checkpoint import read_file
from mmhcl.teaching.profile.profile import weights_digest

from .segmentor import AdaptiveSegmentor

KEY, FORMAT_VERSION = 'mmhcl_origin', 1


@dataclass(frozen=True)
class Origin:
    """The last checkpoint of a chain that labels have taught."""

    weights: Mapping[str, Tensor]  # all of them, on the CPU
    teaching: str | None  # as ``teaching_of`` gives it

    @classmethod
    def at(cls, model: AdaptiveSegmentor) -> Origin:
        """A model that has its source's weights, as the start of a chain."""
        weights = {key: one.to('cpu', copy=True) for key, one in model.state_dict().items()}
        return cls(weights, teaching_of(model.source_meta))

    @classmethod
    def behind(cls, model: AdaptiveSegmentor) -> Origin | None:
        """That which such a model's checkpoint holds, unless its weights were edited since."""
        path = model.source_checkpoint
        if 'mmhcl' not in model.source_meta or (record := read_file(path).get(KEY)) is None:
            return None
        damaged = InputError(f"The history in {path}, ['{KEY}'], is damaged. Pass --no-history.")
        try:
            if record['format_version'] > FORMAT_VERSION:
                raise InputError(f'The history in {path} is from a newer mmhcl. Upgrade it.')
            if record['beside'] != weights_digest(model.dense.segmentor):
                return None
            own, stored = cls.at(model).weights, record['weights']
            if all(one.shape == own[key].shape for key, one in stored.items()):
                return cls({**own, **stored}, record['teaching'])
        except (KeyError, TypeError, AttributeError) as error:
            raise damaged from error
        raise damaged

    def spares_frozen(self, model: AdaptiveSegmentor) -> bool:
        """Whether going back to it would leave the model's frozen weights as they are."""
        frozen = {k: v for k, v in model.dense.segmentor.named_parameters() if not v.requires_grad}
        return all(torch.equal(v.cpu(), self.weights.get(k, v.cpu())) for k, v in frozen.items())

    def record(self, model: AdaptiveSegmentor) -> dict | None:
        """What goes beside the model's weights: those that differ, or None if none does."""
        own = model.state_dict()
        differing = {k: v for k, v in self.weights.items() if not torch.equal(v, own[k].cpu())}
        if not differing:
            return None
        return dict(
            format_version=FORMAT_VERSION,
            beside=weights_digest(model.dense.segmentor),
            teaching=self.teaching,
            weights=differing,
        )
