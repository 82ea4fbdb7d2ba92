"""Cutting a pipeline's config down to what it does to an image at test time."""

import re
from collections.abc import Iterator, Mapping, Sequence

from mmengine import Config

from mmhcl.errors import InputError
from mmhcl.seg.configs.dataloaders import dataset_configs, has_own_listing
from mmhcl.seg.configs.spelling import with_type_names
from mmhcl.seg.configs.steps import find_role, type_name, wants_more

_RANDOM_MOVES = ('RandomFlip', 'RandomCrop', 'RandomRotate', 'RandomRotFlip')
_AUGMENTATION = re.compile(r'Rand|Distortion|Jitter|Albu|Aug|Flip|Crop|Cut|Mix|Noise|Blur|Pad')


def for_images_only(pipeline: Sequence[Mapping]) -> list[dict]:
    """A plain copy of one view of the pipeline, without label transforms or packing."""
    steps = with_type_names(list(single_view(pipeline)), [])
    loader, *rest = [step for step in steps if find_role(step).image] or steps[:1]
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
    return [loader, *rest]


def with_look_up(steps: list[dict], cfg: Config) -> list[dict]:
    """Led by the config's dataset, if they need what its class says of each image."""
    _, dataset = next(dataset_configs(cfg), ('', {}))
    if not (has_own_listing(dataset) and any(map(wants_more, steps))):
        return steps
    settings = {key: value for key, value in dataset.items() if key != 'pipeline'}
    return [dict(type='LookUpInDataset', dataset=with_type_names(settings, [])), *steps]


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


def single_view(pipeline: Sequence[Mapping]) -> Iterator[Mapping]:
    """Replace test-time augmentation by its unflipped view at the middle scale.

    Random moves are left out, so that the whole image is seen, the same way each time.
    """
    for step in pipeline:
        name = type_name(step)
        if name == 'TestTimeAug':
            for choices in step['transforms']:
                unscaled = [choice for choice in choices if choice.get('scale_factor') == 1]
                is_resize = 'Resize' in type_name(choices[0])
                if not unscaled and type_name(choices[0]) != 'RandomFlip':
                    yield from single_view([choices[len(choices) // 2 if is_resize else 0]])
        elif name == 'MultiScaleFlipAug':
            if scales := step.get('scales'):
                scale = scales[len(scales) // 2] if isinstance(scales, list) else scales
                yield {
                    **step.get('resize_cfg', dict(type='Resize', keep_ratio=True)),
                    'scale': scale,
                }
            yield from single_view(step['transforms'])
        elif name == 'Compose':
            yield from single_view(step['transforms'])
        elif name not in _RANDOM_MOVES or _always_flips(step):
            yield step


def _always_flips(step: Mapping) -> bool:
    has_one_way = isinstance(step.get('direction', 'horizontal'), str)
    return type_name(step) == 'RandomFlip' and step.get('prob') == 1 and has_one_way
