"""Datasets, transforms and models such as users add to mmseg."""

import cv2
import numpy as np
from mmseg.datasets import BaseSegDataset, LoadAnnotations
from mmseg.models import EncoderDecoder, ResNet
from mmseg.registry import DATASETS, MODELS, TRANSFORMS
from PIL import Image


@DATASETS.register_module()
class OneBased(BaseSegDataset):
    def __init__(self, **settings):
        super().__init__(reduce_zero_label=True, **settings)
        assert self.data_prefix['img_path'] != 'elsewhere'  # as mmseg's own check their folders


@DATASETS.register_module()
class FiveKinds(BaseSegDataset):
    METAINFO = dict(classes=('c', 'x', 'a', 'y', 'b'), palette=[[i, 0, 0] for i in range(5)])


@DATASETS.register_module()
class AddsStep(BaseSegDataset):
    def __init__(self, pipeline, **settings):
        shuffle = dict(type='Shuffle', order=[0, 2, 1])
        super().__init__(pipeline=[*pipeline[:-1], shuffle, *pipeline[-1:]], **settings)


@DATASETS.register_module()
class Reverses(BaseSegDataset):
    def __getitem__(self, index):
        sample = super().__getitem__(index)
        label = sample['data_samples'].gt_sem_seg.data
        label[label < 3] = 2 - label[label < 3]
        return sample


TENS = {0: 255, 1: 255, 2: 255, 10: 0, 20: 1, 30: 2}


@DATASETS.register_module()
class Tens(BaseSegDataset):
    def load_data_list(self):
        return [dict(item, label_map=TENS) for item in super().load_data_list()]


@TRANSFORMS.register_module()
class Shuffle:
    def __init__(self, order):
        self.order = order

    def __call__(self, results):
        table = np.arange(256, dtype=np.uint8)
        table[: len(self.order)] = self.order
        return dict(results, gt_seg_map=table[results['gt_seg_map']])


@TRANSFORMS.register_module()
class Cut:
    def __call__(self, results):
        results['gt_seg_map'] = np.digitize(results['gt_seg_map'], [85, 170]).astype(np.uint8)
        return results


@TRANSFORMS.register_module()
class Trim:
    """Ignores the top rows."""

    def __call__(self, results):
        results['gt_seg_map'][: results['ori_shape'][0] // 40 + 2] = 255
        return results


@TRANSFORMS.register_module()
class FromRed(LoadAnnotations):
    def _load_seg_map(self, results):
        results['gt_seg_map'] = np.asarray(Image.open(results['seg_map_path']))[..., 0] // 100
        results['seg_fields'].append('gt_seg_map')


@TRANSFORMS.register_module()
class GTCurve:
    """Changes the image, whatever its name suggests."""

    def __call__(self, results):
        results['img'] = 255 - results['img']
        return results


@TRANSFORMS.register_module()
class Rearrange:
    """Any function of the image's pixels."""

    def __init__(self, how):
        self.how = how

    def __call__(self, results):
        results['img'] = np.ascontiguousarray(MOVES[self.how](results['img']))
        results['img_shape'] = results['img'].shape[:2]
        return results


def _letterbox(image):
    canvas = np.full((2 * image.shape[0] + 9, 2 * image.shape[1] + 4, 3), 114, np.uint8)
    canvas[4:-5, 3:-1] = cv2.resize(image, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    return canvas


MOVES = dict(
    mirror=lambda image: image[:, ::-1],
    upend=lambda image: image[::-1, ::-1],
    turn=np.rot90,
    transpose=lambda image: image.swapaxes(0, 1),
    frame=lambda image: np.pad(image, [(5, 2), (3, 7), (0, 0)]),
    reflect=lambda image: np.pad(image, [(5, 2), (3, 7), (0, 0)], 'reflect'),
    edge=lambda image: np.pad(image, [(5, 2), (3, 7), (0, 0)], 'edge'),
    crop=lambda image: image[2:-3, 4:-1],
    letterbox=_letterbox,
    pillow=lambda image: np.asarray(Image.fromarray(image).rotate(270, expand=True)),
    skew=lambda image: cv2.warpAffine(
        image, cv2.getRotationMatrix2D((9, 9), 20, 1), image.shape[1::-1]
    ),
)


def _without(state, prefix):
    for key in [key for key in state if key.startswith(prefix)]:
        del state[key]
    return state


@MODELS.register_module()
class ShyBackbone(ResNet):
    def __init__(self, by_hook=False, activation=None, **settings):
        super().__init__(**settings)
        assert activation is None or isinstance(activation, type)
        if by_hook:
            self._register_state_dict_hook(lambda _, state, prefix, meta: _without(state, prefix))

    def state_dict(self, destination=None, prefix='', keep_vars=False):
        state = super().state_dict(destination=destination, prefix=prefix, keep_vars=keep_vars)
        return _without(state, f'{prefix}conv1')


@MODELS.register_module()
class ShySegmentor(EncoderDecoder):
    def state_dict(self, *args, **kwargs):
        return _without(super().state_dict(*args, **kwargs), 'backbone.layer2')
