"""HCL on the labels of teachers: a model learns little from its own."""

from typing import Any

from mmhcl.recipes import TAUGHT
from mmhcl.registry import METHODS
from mmhcl.views import Batch

from .base import Method
from .targets import LABEL_REFERENCE, TEACHER_LABELS


@METHODS.register_module()
class TaughtHCL(Method):
    """HCL with :class:`TeacherLabels`, which are HisST's history too.

    HisNCE, which needs a history hook and so is off unless given, runs on one crop of a batch.
    That holds enough places at a fraction of the cost.

    Args:
        mix: Config of a view that mixes the crops and their labels, or None.
        dice, labels, hisst_reference, hisst, augment: As for :class:`Method`.
        hisnce_probability: The part of the batches that HisNCE runs on. Each costs a forward
            pass of history.
    """

    def __init__(
        self,
        mix: dict | None = TAUGHT['mix'],
        dice: dict | None = TAUGHT['dice'],
        hisnce_probability: float = TAUGHT['hisnce_probability'],
        labels: dict | None = TEACHER_LABELS,
        hisst_reference: dict | None = LABEL_REFERENCE,
        hisst: dict | None = TAUGHT['hisst'],
        augment: dict | None = TAUGHT['augment'],
        **kwargs: Any,
    ) -> None:
        if mix is not None:
            if labels is None or labels.get('type') == 'OwnLabels':
                raise ValueError("mix needs teachers' labels. Set mix=None too.")
            labels = {**labels, 'mix': labels.get('mix') or mix}
        kwargs.update(hisst=hisst, augment=augment, dice=dice)
        super().__init__(labels=labels, hisst_reference=hisst_reference, **kwargs)
        self.hisnce_probability = hisnce_probability

    def count_contrasted(self, batch: Batch) -> int:
        return int(batch.rngs[0].random() < self.hisnce_probability)
