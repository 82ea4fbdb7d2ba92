"""A stock segmentor, as the methods see it: raw images in, dense predictions out."""

import itertools
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
import torch.nn.functional as F
from mmseg.structures import SegDataSample
from torch import Tensor, nn

from mmhcl.errors import InputError
from mmhcl.io.wording import tell
from mmhcl.limits import Limits, PassTooLarge
from mmhcl.losses.utils import class_logits
from mmhcl.norms import evaluating, watching_norms
from mmhcl.prediction import Prediction
from mmhcl.seg.adapters import dense_forward, final_head

from .recomputing import take_over_with_cp
from .segmentors import check_adaptable

LAYOUT_TOLERANCE = 0.02  # of the logits' size; a GPU's TF32 kernels round by far less


class DenseModel(nn.Module):
    """Wraps a segmentor and its data preprocessor. It has no weights of its own."""

    def __init__(self, segmentor: Any) -> None:
        super().__init__()
        self.segmentor = segmentor
        head = final_head(segmentor)
        self.align_corners: bool = head.align_corners
        # A one-channel head's class 1 wins where its logit passes this.
        self.margin = 0.0
        if head.out_channels == 1:
            threshold = min(max(head.threshold, 1e-6), 1 - 1e-6)
            self.margin = math.log(threshold / (1 - threshold))
        self.frozen_norms: set[nn.Module] = set()  # their statistics never move
        self.pooled_norms: set[nn.Module] = set()  # they see one value an image, too few to measure
        self.memory_format = torch.contiguous_format
        self.input_multiple: int | None = 1
        self.crop_size: tuple[int, ...] = ()
        self.smallest_side = math.inf  # known to run, however large the crop is
        self.limits = Limits()
        self._had_with_cp = take_over_with_cp(segmentor)

    @property
    def recomputes(self) -> bool:
        """Whether activations are to be checkpointed, for the limits or for the user's config."""
        return self.limits.recompute or self._had_with_cp

    def forward(self, images: Tensor) -> Prediction:
        """Predict on (N, C, H, W) images as the user's loader gives them."""
        try:
            inputs = self.normalise(images).contiguous(memory_format=self.memory_format)
            logits, features = dense_forward(self.segmentor, inputs)
        except torch.cuda.OutOfMemoryError as error:
            if torch.is_grad_enabled():
                raise
            raise PassTooLarge(images[:, 0].numel()) from error
        return Prediction(class_logits(logits), features)

    def normalise(self, images: Tensor) -> Tensor:
        """Run the user's data preprocessor, less its padding."""
        samples = [SegDataSample() for _ in images]
        data = self.segmentor.data_preprocessor(dict(inputs=list(images), data_samples=samples))
        return data['inputs'][..., : images.shape[2], : images.shape[3]]

    def infer(self, images: Tensor, scale: float = 1.0, flip: bool = False) -> Tensor:
        """Logits of images of any size, from a view that is rescaled and mirrored back again."""
        multiple = self.input_multiple or 1
        size = [max(round(side * scale / multiple), 1) * multiple for side in images.shape[2:]]
        if size != list(images.shape[2:]):
            images = F.interpolate(images, size, mode='bilinear', antialias=scale < 1)
        images = images.flip(3) if flip else images
        logits = self(images).logits if self.takes_whole(size) else self._slide(images)
        return logits.flip(3) if flip else logits

    def takes_whole(self, size: Sequence[int]) -> bool:
        """A model may need its crop's size, or fail on an image that is far smaller."""
        least = [min(side / 2, self.smallest_side) for side in self.crop_size]
        is_small = any(side < limit for side, limit in zip(size, least, strict=True))
        most = min(max(16 * math.prod(self.crop_size), 2**22), self.limits.pixels or math.inf)
        return bool(self.input_multiple) and not is_small and math.prod(size) <= most

    def _slide(self, images: Tensor) -> Tensor:
        """Mean logits of the fewest crop-sized windows that cover the images.

        They stay at about the head's resolution, since full size takes gigabytes at 150 classes.
        """
        size, (rows, columns) = images.shape[2:], self.crop_size
        padding = 0, max(columns - size[1], 0), 0, max(rows - size[0], 0)
        images = F.pad(images, padding, mode='replicate')
        total = counts = None
        for top, left in itertools.product(*map(_starts, images.shape[2:], self.crop_size)):
            logits = self(images[..., top : top + rows, left : left + columns]).logits
            zoom = logits.shape[2] / rows, logits.shape[3] / columns
            if total is None or counts is None:
                counts = logits.new_zeros(_zoomed(images.shape[2:], zoom))
                total = logits.new_zeros(*logits.shape[:2], *counts.shape)
            y, x = _zoomed((top, left), zoom)
            area = ..., slice(y, y + logits.shape[2]), slice(x, x + logits.shape[3])
            total[area] += logits
            counts[area] += 1
        assert total is not None and counts is not None
        height, width = _zoomed(size, zoom)
        return total.div_(counts.clamp_min(1))[..., : max(height, 1), : max(width, 1)]

    def decide(self, logits: Tensor) -> Tensor:
        """The classes that the stock model picks from logits along axis 1."""
        if logits.shape[1] == 2:
            return (logits[:, 1] - logits[:, 0] > self.margin).long()
        return logits.max(1).indices

    def resize(self, maps: Tensor, size: Sequence[int]) -> Tensor:
        """Resize (N, C, h, w) maps as the stock model resizes its logits."""
        if tuple(maps.shape[2:]) == tuple(size):
            return maps
        return F.interpolate(maps, tuple(size), mode='bilinear', align_corners=self.align_corners)

    @property
    def classifier(self) -> nn.Module:
        """The last linear layer, or the whole head where it has none."""
        head = final_head(self.segmentor)
        return getattr(head, 'conv_seg', None) or head

    @torch.no_grad()
    def probe(self, crop: Tensor) -> None:
        """Find out, on one (1, C, H, W) crop, which layouts and sizes the model takes."""
        self.crop_size = tuple(crop.shape[2:])
        self.lay_out(torch.contiguous_format)
        if error := self._failure(crop):
            raise InputError(
                f'The model does not run on a {crop.shape[1]}-band crop of {self.crop_size}: '
                f"{error}\nCheck the config's loader, or set model.view.crop_size."
            ) from error
        self._try_channels_last(crop.expand(self.limits.count(2, self.crop_size), -1, -1, -1))
        if any(_trains_channels_first(layer, crop.device) for layer in self.modules()):
            self.lay_out(torch.contiguous_format)
        with self.noting_pooled_norms():
            check_adaptable(self.segmentor, self.normalise(crop))

        self.input_multiple = None  # only windows of the crop's size are known to work
        if (self.segmentor.test_cfg or {}).get('mode') != 'slide':
            for multiple in (4, 8, 16, 32, 64):
                size = [math.ceil(side / 64) * 64 + multiple for side in self.crop_size]
                if not self._failure(F.interpolate(crop, size)):
                    self.input_multiple = multiple
                    break
        if self.input_multiple:
            sides = (side for side in (16, 32, 64, 128, 256) if side >= self.input_multiple)
            working = (side for side in sides if not self._failure(F.interpolate(crop, side)))
            self.smallest_side = next(working, math.inf)

    def lay_out(self, memory_format: torch.memory_format) -> None:
        """Have the inputs and the kernels lie alike, which spares a conversion in every call."""
        self.memory_format = memory_format
        self.lay_out_kernels(memory_format)

    def lay_out_kernels(self, memory_format: torch.memory_format) -> None:
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(memory_format=memory_format)  # type: ignore[call-overload]

    def noting_pooled_norms(self) -> AbstractContextManager:
        """A forward pass within this context fills ``pooled_norms``."""

        def note(layer: nn.Module, inputs: Tensor) -> None:
            if inputs[0, 0].numel() == 1:
                self.pooled_norms.add(layer)

        return watching_norms(self, note)

    def _try_channels_last(self, images: Tensor) -> None:
        """Its convolutions are faster. But some heads fail on it, and PSANet's misreads it."""
        with evaluating(self), same_draws(images.device):
            plain = self(images[:1]).logits
        self.lay_out(torch.channels_last)
        if not self._failure(images):
            with evaluating(self), same_draws(images.device):
                error = deviation(self(images[:1]).logits, plain)
            if error <= LAYOUT_TOLERANCE:
                return
            tell(f'Channels-last is not used, since it changed the logits by {error:.0%}.')
        self.lay_out(torch.contiguous_format)

    def _failure(self, images: Tensor) -> Exception | None:
        try:
            with evaluating(self):
                self(images)
        except (InputError, torch.cuda.OutOfMemoryError):
            raise
        except (RuntimeError, AssertionError, ValueError) as error:
            return error
        return None


def same_draws(device: torch.device) -> AbstractContextManager:
    """Leave the random state as it was. Some models draw numbers even at test time."""
    return torch.random.fork_rng([device] if device.type == 'cuda' else [])


def deviation(logits: Tensor, reference: Tensor) -> float:
    """How far logits are from a reference, as a share of its size, where that is finite."""
    known = reference.isfinite()
    error, size = (one.where(known, 0).norm() for one in (logits - reference, reference))
    return float((error / size.clamp_min(1e-12)).nan_to_num(math.inf, math.inf))


def _trains_channels_first(layer: nn.Module, device: torch.device) -> bool:
    if isinstance(layer, nn.Conv2d):  # on the CPU, a dilated one's backward pass is slower
        return device.type == 'cpu' and max(layer.dilation) > 1
    # torch 2.1 crashes in the backward pass of a GroupNorm that follows frozen layers.
    return isinstance(layer, nn.GroupNorm)


def _starts(length: int, window: int) -> list[int]:
    count = math.ceil(length / window)
    return [step * (length - window) // max(count - 1, 1) for step in range(count)]


def _zoomed(point: Sequence[int], zoom: Sequence[float]) -> list[int]:
    return [math.floor(a * b + 0.5) for a, b in zip(point, zoom, strict=True)]
