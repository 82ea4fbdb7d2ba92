"""What a step of a pipeline acts on, found by running it on a made-up sample."""

import copy
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmengine import DefaultScope
from mmseg.registry import TRANSFORMS
from PIL import Image

from mmhcl.errors import InputError
from mmhcl.io.wording import cause

_STOCK = (
    *('LoadImageFromFile', 'LoadAnnotations', 'Pad'),
    *('Resize', 'ResizeToMultiple', 'ResizeShortestEdge', 'RandomResize', 'RandomChoiceResize'),
)
_LABEL_KEYS = ('gt_seg_map', 'seg_map_path', 'label_map', 'reduce_zero_label')
_STEP_KEYS = ('scale', 'scale_factor', 'pad_shape', 'flip', 'gt_bboxes', 'gt_keypoints')
# The last resort, for a step that can't be built or that fails before it shows anything.
_LABEL_NAME = re.compile(r'Annotation|Label|SegMap|GT|Gt|Load(?!Im).*(Mask|Seg)')
_PACKING_NAME = re.compile(r'^Pack|^Collect$|FormatBundle|ToTensor$')


class Role(NamedTuple):
    """Whether a step makes or changes the image, and whether it gives labels their values."""

    image: bool
    labels: bool


def type_name(step: Mapping) -> str:
    """The class name in a config's ``type``, which may be scoped, or the class itself."""
    kind = step.get('type', '')
    return str(getattr(kind, '__name__', kind)).rpartition('.')[2]


def build_step(step: Mapping) -> Any:
    try:
        with DefaultScope.overwrite_default_scope('mmseg'), warnings.catch_warnings():
            warnings.simplefilter('ignore')  # of deprecations, and each step is built often
            return TRANSFORMS.build(copy.deepcopy(dict(step)))
    except Exception as error:
        raise InputError(
            f"Cannot build {step.get('type')} of the config's pipeline: {cause(error)}"
        ) from error


def is_stock(transform: Callable) -> bool:
    """Whether it is one of the few common steps that are known without a trial."""
    # Forks add their classes to these packages, so the name counts as well.
    kind = type(transform)
    return kind.__module__.startswith(('mmseg.', 'mmcv.')) and kind.__name__ in _STOCK


def with_blank_label(sample: dict) -> dict:
    """A sample for a step that handles the image and its label together."""
    blank = np.zeros(np.shape(sample['img'])[:2], np.uint8)
    return {**sample, 'gt_seg_map': blank, 'seg_fields': ['gt_seg_map']}


@contextmanager
def made_up_sample(label: np.ndarray) -> Iterator[dict]:
    """What a dataset gives its pipeline, for a noisy image with this label."""
    with tempfile.TemporaryDirectory(prefix='mmhcl-') as folder:
        image_path, label_path = Path(folder, 'image.png'), Path(folder, 'label.png')
        noise = np.random.default_rng(0).integers(1, 255, (*label.shape, 3), np.uint8)
        Image.fromarray(noise).save(image_path)
        Image.fromarray(label).save(label_path)
        yield dict(img_path=str(image_path), seg_map_path=str(label_path), seg_fields=[])


def find_role(step: Mapping) -> Role:
    """Packing has neither role, and neither has a step that only resizes or outlines labels."""
    if _PACKING_NAME.search(type_name(step)):
        return Role(image=False, labels=False)
    is_named_for_labels = bool(_LABEL_NAME.search(type_name(step)))
    try:
        transform = build_step(step)
    except InputError:  # whoever needs the step will say so
        return Role(not is_named_for_labels, is_named_for_labels)
    return try_role(transform)


def try_role(transform: Callable) -> Role:
    """:func:`find_role`, for a step that is built."""
    name = type(transform).__name__
    is_named_for_labels = bool(_LABEL_NAME.search(name))
    if is_stock(transform):
        return Role(not is_named_for_labels, is_named_for_labels)

    with _trial_sample(transform) as given:
        label = given['gt_seg_map']
        sample = _Recorder(copy.deepcopy(given))
        try:
            result: dict[str, Any] = dict(transform(sample))
        except Exception:  # it needs other data, but has shown what it reaches for
            wants_labels = not sample.read.isdisjoint(_LABEL_KEYS)
            for_labels = wants_labels or (is_named_for_labels and 'img' not in sample.read)
            loads_image = wants_labels and 'img_path' in sample.read and 'Im' in name
            return Role(loads_image or not for_labels, for_labels)
    if 'inputs' in result and 'img' not in result:
        return Role(image=False, labels=False)

    changed = {key for key in given if not np.array_equal(given[key], result.get(key, given[key]))}
    sets_image = 'img' in changed or 'img' in sample.written
    if 'seg_map_path' in sample.read and 'gt_seg_map' in changed | sample.written:
        return Role(image=sets_image, labels=True)
    labels = np.asarray(result.get('gt_seg_map', label))
    if 'gt_edge_map' in result or not (sets_image or labels.shape[:2] == label.shape):
        return Role(image=sets_image, labels=False)
    if sets_image:
        moved = labels.shape[:2] != label.shape or np.array_equal(
            np.sort(labels, None), label.ravel()
        )
        return Role(image=True, labels=not moved)
    # A step that looks at the image and leaves this one alone may still change others.
    sets_labels = not (changed | sample.written).isdisjoint(_LABEL_KEYS)
    reads_labels = not sample.read.isdisjoint(_LABEL_KEYS)
    for_labels = sets_labels or (reads_labels and 'img' not in sample.read)
    return Role(not for_labels, for_labels)


def wants_more(step: Mapping) -> bool:
    """Whether a step asks for a key that neither mmseg's datasets nor its stock steps give."""
    transform = build_step(step)
    if type(transform).__module__.startswith(('mmseg.', 'mmcv.', 'mmhcl.')):
        return False
    with _trial_sample(transform) as given:
        sample = _Recorder(copy.deepcopy(given))
        try:
            transform(sample)
        except KeyError:
            return True
        except Exception:  # it needs other data, but has shown what it reaches for
            pass
    return bool((sample.read | sample.asked) - {*given, *sample.written, *_STEP_KEYS})


@contextmanager
def _trial_sample(transform: Callable) -> Iterator[dict]:
    # Every value, each a different number of times, so that any renumbering shows in their counts.
    label = np.repeat(np.arange(256, dtype=np.uint8), range(1, 257)).reshape(128, 257)
    with made_up_sample(label) as paths:
        image = np.asarray(Image.open(paths['img_path']))
        given = {**paths, 'img': image, 'gt_seg_map': label, 'seg_fields': ['gt_seg_map']}
        given.update(img_shape=label.shape, ori_shape=label.shape)
        reduces = getattr(transform, 'reduce_zero_label', None) or False
        yield dict(given, reduce_zero_label=reduces, label_map=None)


class _Recorder(dict):
    """A sample that notes which of its keys are used."""

    def __init__(self, sample: dict) -> None:
        super().__init__(sample)
        self.read: set[str] = set()
        self.asked: set[object] = set()  # only whether they are there
        self.written: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        self.asked.add(key)
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.read.add(key)
        return super().get(key, default)

    def __setitem__(self, key: str, value: Any) -> None:
        self.written.add(key)
        super().__setitem__(key, value)
