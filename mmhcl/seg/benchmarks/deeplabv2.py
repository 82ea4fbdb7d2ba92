"""DeepLabv2 as AdaptSegNet, AdvEnt and HCL build it."""

from collections.abc import Sequence
from typing import Any

from mmseg.models.backbones import ResNet
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class CeilModeResNet(ResNet):
    """A ResNet whose pooling rounds up, as Caffe's does and mmseg's can't be told to."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.maxpool.ceil_mode = True


@MODELS.register_module()
class SummedASPPHead(BaseDecodeHead):
    """The sum of 3x3 classifiers, one for each of ``dilations``."""

    def __init__(
        self, in_channels: int, dilations: Sequence[int] = (6, 12, 18, 24), **kwargs: Any
    ) -> None:
        kwargs.setdefault('init_cfg', dict(type='Normal', layer='Conv2d', std=0.01))
        super().__init__(in_channels, channels=in_channels, dropout_ratio=0, **kwargs)
        del self.conv_seg
        self.branches = nn.ModuleList(
            nn.Conv2d(in_channels, self.out_channels, 3, padding=rate, dilation=rate)
            for rate in dilations
        )

    def cls_seg(self, features: Tensor) -> Tensor:
        return sum(branch(features) for branch in self.branches)  # type: ignore[return-value]

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        return self.cls_seg(self._transform_inputs(inputs))
