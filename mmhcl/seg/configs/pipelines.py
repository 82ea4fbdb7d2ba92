"""Cutting a pipeline's config down to what it does to an image at test time."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mmhcl.errors import InputError

# Transforms are known by their names, so that users' own are covered too.
_FOR_LABELS = re.compile(r'Annotation|Label|SegMap|SegRescale|GenerateEdge|GT|Gt|Load.*(Mask|Seg)')
_PACKING = re.compile(r'^Pack|^Collect$|FormatBundle|ToTensor$')
_AUGMENTATION = re.compile(r'Rand|Distortion|Jitter|Albu|Aug|Flip|Crop|Cut|Mix|Noise|Blur|Pad')


def type_name(step: Mapping) -> str:
    """The class name in a config's ``type``, which may be scoped, or the class itself."""
    kind = step.get('type', '')
    return str(getattr(kind, '__name__', kind)).rpartition('.')[2]


def for_images_only(pipeline: Sequence[Mapping]) -> list[dict]:
    """A plain copy of one view of the pipeline, without label transforms or packing."""
    loader, *rest = (_plain(step) for step in _single_view(pipeline))
    if type_name(loader) == 'LoadMultipleRSImageFromFile':
        raise InputError(
            'The config loads pairs of images (LoadMultipleRSImageFromFile). '
            'Change detection is not supported.'
        )
    if type_name(loader) == 'LoadImageFromNDArray':
        loader['type'] = 'LoadImageFromFile'
    # The source data may have been in an object store, but these images are on disk.
    if type_name(loader) == 'LoadImageFromFile':
        loader.pop('backend_args', None)
        loader.pop('file_client_args', None)
    unwanted = re.compile(f'{_FOR_LABELS.pattern}|{_PACKING.pattern}')
    return [loader, *(step for step in rest if not unwanted.search(type_name(step)))]


def without_augmentation(pipeline: Sequence[Mapping]) -> list[Mapping]:
    """A training pipeline's fixed steps, with a random resize at its base scale."""
    steps = [pipeline[0]]
    for step in pipeline[1:]:
        if type_name(step) == 'RandomResize' and isinstance(step['scale'][0], int):
            keep_ratio = step.get('keep_ratio', False)
            steps.append(dict(type='Resize', scale=step['scale'], keep_ratio=keep_ratio))
        elif not _AUGMENTATION.search(type_name(step)):
            steps.append(step)
    return steps


def _single_view(pipeline: Sequence[Mapping]) -> Iterator[Mapping]:
    """Replace test-time augmentation by its unflipped view at the middle scale."""
    for step in pipeline:
        name = type_name(step)
        if name == 'TestTimeAug':
            for choices in step['transforms']:
                unscaled = [choice for choice in choices if choice.get('scale_factor') == 1]
                is_resize = 'Resize' in type_name(choices[0])
                if not unscaled:
                    yield from _single_view([choices[len(choices) // 2 if is_resize else 0]])
        elif name == 'MultiScaleFlipAug':
            if scales := step.get('scales'):
                scale = scales[len(scales) // 2] if isinstance(scales, list) else scales
                yield {
                    **step.get('resize_cfg', dict(type='Resize', keep_ratio=True)),
                    'scale': scale,
                }
            yield from _single_view(step['transforms'])
        elif name == 'Compose':
            yield from _single_view(step['transforms'])
        elif name != 'RandomFlip':
            yield step


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(value[key]) for key in value}
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    return value
