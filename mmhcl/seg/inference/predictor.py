"""A checkpoint's predictions, as stock mmseg makes them."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

import cv2
import numpy as np
import torch
from mmengine import Config, ConfigDict
from mmseg.structures import SegDataSample
from torch import Tensor
from torch.nn import functional as F

from mmhcl.errors import InputError
from mmhcl.images.bit_depth import torch_type
from mmhcl.images.finding import ImageFile
from mmhcl.images.masks import NoData
from mmhcl.io.wording import cause, tell, warn
from mmhcl.seg.adapters import final_head, is_query_head
from mmhcl.seg.configs.classes import class_info
from mmhcl.seg.configs.reading import image_pipeline, load_config, training_crop
from mmhcl.seg.data.reader import ImageReader, LoadedImage
from mmhcl.seg.inference.windows import slide, with_room
from mmhcl.seg.models.segmentors import (
    check_gives_class_map,
    check_normalises,
    class_map,
    has_own_decision,
)
from mmhcl.seg.models.weights import load_segmentor
from mmhcl.seg.models.widening import AddedClasses

#: The most logits (classes x pixels; 1 GB) of an image that is predicted in one piece.
MAX_WHOLE_LOGITS = 1 << 28
#: The least side of the windows of a model that has none of its own.
MIN_WINDOW = 512


def load_stock_config(path: str | os.PathLike, cfg_options: Mapping | None = None) -> Config:
    """A config of the stock model, or an adaptation config that extends one."""
    cfg = load_config(path, cfg_options)
    if 'segmentor' in cfg.model:
        images = (cfg.pop('train_dataloader', None) or {}).get('dataset') or {}
        tests = any(map(cfg.get, ('test_dataloader', 'val_dataloader', 'test_pipeline')))
        if images.get('pipeline') and not tests:  # as the config.py that `adapt` writes
            raise InputError(
                f"{path} describes a run, and lacks the model's test pipeline and the meaning of "
                "its labels. Give the model's own config."
            )
        preprocessor, cfg.model = cfg.model.get('data_preprocessor'), cfg.model.segmentor
        if preprocessor and not cfg.model.get('data_preprocessor'):
            cfg.model.data_preprocessor = preprocessor
    return cfg


class Predictor:
    """Predicts images with the user's config, test pipeline and checkpoint."""

    def __init__(
        self,
        cfg: Config,
        checkpoint: str | os.PathLike,
        device: str | torch.device = 'cpu',
        ignore_mask: str | os.PathLike | None = None,
        nodata: NoData | None = None,
        tiles: bool | None = None,
    ):
        self.model, self.meta = load_segmentor(cfg.model, checkpoint, AddedClasses.of(cfg))
        check_normalises(self.model)
        info = class_info(cfg, self.meta, self.model)
        self.model.to(device).eval()
        self.model.test_cfg = ConfigDict({'mode': 'whole', **(cfg.model.get('test_cfg') or {})})
        self.classes: list[str] = info['classes']
        self.palette: list[list[int]] = info['palette']
        self.reader = ImageReader(image_pipeline(cfg), ignore_mask, nodata, tiles)
        self._checkpoint, self._device = checkpoint, device
        self._training_crop = training_crop(cfg) or (0, 0)
        self._is_checked = False
        self._dtype = np.min_scalar_type(len(self.classes) - 1)

    def predict(self, file: ImageFile) -> np.ndarray:
        """The HxW class indices of an image, at its original size.

        Where the pipeline crops, they cover only ``placement.region`` of the loaded image.
        """
        return self.segment(self.reader.read(file, by_windows=True))

    def segment(self, image: LoadedImage) -> np.ndarray:
        """:meth:`predict`, for an image that ``reader`` has already read."""
        if image.placement.is_cropped:
            _announce_crop()
        with _blaming_the_model(image):
            return image.placement.turn_back(with_room(self._segment, image, self._training_crop))

    @torch.no_grad()
    def segment_with_confidence(self, image: LoadedImage) -> tuple[np.ndarray, np.ndarray]:
        """:meth:`segment` in one piece, and the probability of each pixel's class."""
        with _blaming_the_model(image):
            result = self._whole(image)
        scores = result.seg_logits.data
        # Mask2Former's and MaskFormer's scores are sums of probabilities, not logits.
        is_sum = is_query_head(final_head(self.model))
        probabilities = F.normalize(scores, p=1, dim=0) if is_sum else scores.softmax(0)
        turn_back = image.placement.turn_back
        classes = self._to_mask(class_map(self.model, result))
        return turn_back(classes), turn_back(probabilities.amax(0).cpu().numpy())

    @torch.no_grad()
    def _segment(self, image: LoadedImage) -> np.ndarray:
        """The classes of the image without its padding, the way up that the model sees it."""
        pixels, window = image.pixels, image.placement.window
        channels, (height, width) = self.model.out_channels, image.placement.turned_size
        if image.is_tile or channels * pixels.shape[0] * pixels.shape[1] > MAX_WHOLE_LOGITS:
            return _resized(self._segment_in_windows(pixels, image.valid)[window], (height, width))
        if channels > 1 and channels * height * width > MAX_WHOLE_LOGITS:
            logits = self._logits(pixels, image.valid)[:, window[0], window[1]]
            if has_own_decision(self.model):  # which needs all classes at once
                return _resized(self._decide(logits), (height, width))
            return self._enlarge_by_class(logits, (height, width))
        return self._to_mask(class_map(self.model, self._whole(image)))

    def _whole(self, image: LoadedImage) -> SegDataSample:
        pixels, window, size = image.pixels, image.placement.window, image.placement.turned_size
        if image.placement.is_padded:
            logits = self._logits(pixels, image.valid)[None, :, window[0], window[1]]
            sample = SegDataSample(metainfo=dict(ori_shape=size))
            result = self.model.postprocess_result(logits, [sample])[0]
        else:
            result = self.model.test_step(_batch(pixels, image.meta, ori_shape=size))[0]
        self._refuse_nan(result.seg_logits.data)
        return result

    def _logits(self, pixels: np.ndarray, valid: np.ndarray | None = None) -> Tensor:
        """The logits that ``test_step`` would resize, without the preprocessor's padding."""
        height, width = pixels.shape[:2]
        preprocessor = self.model.data_preprocessor
        batch = preprocessor(_batch(pixels, {}, ori_shape=(height, width)), False)
        if valid is not None:
            # Black padding becomes the preprocessor's, which is what training showed the model.
            padding = torch.from_numpy(~valid & ~pixels.any(2)).to(batch['inputs'].device)
            batch['inputs'][..., :height, :width].masked_fill_(
                padding, getattr(preprocessor, 'pad_val', 0)
            )
        if not self._is_checked:  # logits alone don't tell what the model would make of them
            check_gives_class_map(self.model, batch['inputs'])
            self._is_checked = True
        logits = self.model.inference(batch['inputs'], [batch['data_samples'][0].metainfo])
        self._refuse_nan(logits)
        return logits[0, :, :height, :width]

    def _refuse_nan(self, logits: Tensor) -> None:
        if logits.amax().isnan():  # argmax would quietly call these pixels class 0
            raise InputError(
                f"{self._checkpoint} predicts NaN: its weights, or an image's pixels, are not "
                'all finite.'
            )

    def _segment_in_windows(self, pixels: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
        if self.model.test_cfg.mode == 'slide':
            crop, stride = self.model.test_cfg.crop_size, self.model.test_cfg.stride
        else:
            crop = tuple(max(side, MIN_WINDOW) for side in self._training_crop)
            stride = tuple(side * 3 // 4 for side in crop)
            _announce_windows(crop)
        mask = np.empty(pixels.shape[:2], self._dtype)
        shape = (self.model.out_channels, *pixels.shape[:2])

        def window_logits(*window: slice) -> Tensor:
            if valid is not None and not valid[window].any():  # most of a map may be empty
                return torch.zeros(shape[0], *valid[window].shape)
            return self._logits(pixels[window], None if valid is None else valid[window])

        for rows, columns, logits in slide(window_logits, shape, crop, stride):
            mask[rows, columns] = self._decide(logits)
        return mask

    def _decide(self, logits: Tensor) -> np.ndarray:
        if has_own_decision(self.model):
            sample = SegDataSample(metainfo=dict(ori_shape=logits.shape[1:]))
            result = self.model.postprocess_result(logits[None].to(self._device), [sample])[0]
            return self._to_mask(class_map(self.model, result))
        if len(logits) == 1:
            return self._to_mask(logits[0].sigmoid() > self.model.decode_head.threshold)
        return self._to_mask(logits.max(0).indices)  # argmax is several times slower on the CPU

    def _enlarge_by_class(self, logits: Tensor, size: tuple[int, int]) -> np.ndarray:
        """mmseg's resize and argmax, with one class enlarged at a time."""
        best = logits.new_full(size, -torch.inf)
        classes = torch.zeros_like(best, dtype=torch.int16)
        for index, plane in enumerate(logits):
            plane = F.interpolate(
                plane[None, None], size, mode='bilinear', align_corners=self.model.align_corners
            )[0, 0]
            classes.masked_fill_(plane > best, index)
            torch.maximum(best, plane, out=best)
        return self._to_mask(classes)

    def _to_mask(self, classes: Tensor) -> np.ndarray:
        return classes.cpu().numpy().astype(self._dtype)


@contextmanager
def _blaming_the_model(image: LoadedImage) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, AssertionError) as error:  # wrong bands or size, memory, an operator
        height, width, bands = image.pixels.shape
        raise InputError(
            f"The config's model fails on {image.meta.get('img_path', 'an image')}, an input of "
            f'{width}x{height} with {bands} band(s): {cause(error)}'
        ) from error


def _resized(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if mask.shape == size:
        return mask
    return cv2.resize(mask, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def _batch(pixels: np.ndarray, meta: dict, ori_shape: tuple[int, int]) -> dict:
    """What a dataloader makes of ``PackSegInputs``' result."""
    inputs = torch.from_numpy(pixels.transpose(2, 0, 1).astype(torch_type(pixels.dtype), order='C'))
    sample = SegDataSample(metainfo={'img_shape': pixels.shape[:2], **meta, 'ori_shape': ori_shape})
    return dict(inputs=[inputs], data_samples=[sample])


@cache
def _announce_crop() -> None:
    warn("The config's test pipeline crops the images. The rest is neither predicted nor scored.")


@cache  # said once, not for each image
def _announce_windows(crop: tuple[int, ...]) -> None:
    tell(f'Large images are predicted in {crop[1]}x{crop[0]} windows.')
