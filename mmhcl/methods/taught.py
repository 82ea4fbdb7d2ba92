"""HCL on the labels of teachers: a model learns little from its own."""

from typing import Any

from mmhcl.registry import METHODS
from mmhcl.views import Batch

from .base import Method


@METHODS.register_module()
class TaughtHCL(Method):
    """HCL with :class:`TeacherLabels`, which are HisST's history too.

    HisNCE contrasts with the models of the history hooks on one crop of a batch, which holds
    enough places at a fraction of the cost.

    Args:
        mix: Config of a view that mixes the crops and their labels, or None.
        dice: As for :class:`Method`.
        hisnce_probability: The part of the batches that HisNCE runs on. Each costs a forward
            pass of history.
    """

    def __init__(
        self,
        mix: dict | None = None,
        dice: dict | None = None,
        hisnce_probability: float = 1.0,
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault('labels', dict(type='TeacherLabels', mix=mix))
        kwargs.setdefault('hisst_reference', dict(type='LabelReference'))
        super().__init__(dice=dice, **kwargs)
        self.hisnce_probability = hisnce_probability

    def count_contrasted(self, batch: Batch) -> int:
        return int(batch.rngs[0].random() < self.hisnce_probability)
