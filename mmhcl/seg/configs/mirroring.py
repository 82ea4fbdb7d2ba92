"""Whether a model was trained on mirrored images. One that wasn't may tell left from right."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mmhcl.seg.configs.steps import type_name


def training_mirror(pipeline: Sequence[Mapping]) -> dict[str, Any]:
    """The settings of a ``RandomCropView`` that mirrors as a training pipeline does."""
    for step in filter(_flips_sideways, _steps(pipeline)):
        swaps = [list(pair) for pair in step.get('swap_seg_labels') or ()]
        return dict(flip=True, swap_seg_labels=swaps or None)
    return dict(flip=False, swap_seg_labels=None)


def _steps(value: Any) -> Iterator[Mapping]:
    """Also those inside wrappers, such as ``RandomChoice`` and ``Albu``."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _steps(item)
    elif isinstance(value, Mapping) and 'type' in value and value.get('prob') != 0:
        yield value
        if isinstance(inner := value.get('transforms'), list | tuple | Mapping):
            yield from _steps(inner)


def _flips_sideways(step: Mapping) -> bool:
    """Now and then: a model that saw every image flipped knows only that one way."""
    name = type_name(step)
    if name == 'RandomRotFlip':
        return step.get('flip_prob', 0.5) > 0
    if name in ('HorizontalFlip', 'Flip', 'RandomHorizontalFlip'):  # of other libraries
        return 0 < step.get('p', 0.5) < 1
    if name != 'RandomFlip':
        return False
    ways, chances = step.get('direction', 'horizontal'), step.get('prob') or 0
    ways = [ways] if isinstance(ways, str) else list(ways)
    if not isinstance(chances, list | tuple):
        chances = [chances / len(ways)] * len(ways)
    return 0 < dict(zip(ways, chances, strict=False)).get('horizontal', 0) < 1
