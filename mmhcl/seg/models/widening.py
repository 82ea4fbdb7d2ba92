"""A checkpoint under a head with further classes, where it predicts just as it did."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from mmhcl.errors import InputError
from mmhcl.io.checkpoint import Checkpoint
from mmhcl.seg.adapters import final_head

#: A new class's logit lies this far below the mean of the others, so that it never wins.
SILENCE = 20.0
_OF_THE_NARROW_MODEL = ('cfg', 'config', 'CLASSES', 'PALETTE')  # in a checkpoint's meta


@dataclass(frozen=True)
class AddedClasses:
    """What ``--add-class`` makes of a model's classes. Configs hold it as ``added_classes``."""

    classes: Sequence[str]  # all of them
    palette: Sequence[Sequence[int]]
    known: int  # the first so many are the source's
    threshold: float | None = None  # of a source with one channel

    @classmethod
    def of(cls, settings: Mapping) -> AddedClasses | None:
        """Those that a stock config, or the model of a run, has."""
        found = settings.get('added_classes')
        return cls(**found) if isinstance(found, Mapping) else None

    @property
    def names(self) -> Sequence[str]:
        return self.classes[self.known :]

    def widen(self, checkpoint: Checkpoint, own: Mapping[str, Tensor]) -> Checkpoint:
        """Fit a checkpoint with the source's classes to a model that has the weights ``own``."""
        heights = {self.known, 1} if self.known == 2 else {self.known}
        wider = {
            key: self._with_rows(rows.float())
            for key, rows in checkpoint.state_dict.items()
            if key in own and rows.ndim and len(rows) in heights
            if own[key].shape == (len(self.classes), *rows.shape[1:])
        }
        if not wider:
            return checkpoint
        meta = {k: v for k, v in checkpoint.meta.items() if k not in _OF_THE_NARROW_MODEL}
        info = meta['dataset_meta'] if isinstance(meta.get('dataset_meta'), dict) else {}
        old = list(info.get('classes') or ())  # another checkpoint may order them otherwise
        classes = [*old, *self.names] if len(old) == self.known else list(self.classes)
        meta['dataset_meta'] = info | dict(classes=classes, palette=[*map(list, self.palette)])
        return Checkpoint(checkpoint.state_dict | wider, meta)

    def _with_rows(self, rows: Tensor) -> Tensor:
        is_bias = rows.ndim == 1
        if len(rows) == 1:  # a sigmoid over its threshold is a softmax against a constant
            threshold = min(max(0.5 if self.threshold is None else self.threshold, 1e-6), 1 - 1e-6)
            margin = math.log(threshold / (1 - threshold))
            rows = torch.cat([torch.full_like(rows, margin * is_bias), rows])
        silent = rows.mean(0, keepdim=True) - SILENCE * is_bias
        return torch.cat([rows, *[silent] * len(self.names)])


def check_widenable(segmentor: Any) -> None:
    """Refuse a model whose classes are more than the rows of its last layer."""
    last = segmentor.decode_head
    last = last[-1] if isinstance(last, nn.ModuleList) else last
    layer = getattr(last, 'conv_seg', None)
    is_linear = isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1)
    if last is not final_head(segmentor) or not is_linear or last.conv_seg.bias is None:
        raise unwidenable(last)


def unwidenable(head: nn.Module) -> InputError:
    return InputError(
        f'--add-class needs a head whose logits are the output of its 1x1 conv_seg, and '
        f'{type(head).__name__} has none such. Give it the class in its config, and train it '
        'with mmseg.'
    )
