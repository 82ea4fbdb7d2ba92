"""Moving the student's norm statistics to the target's."""

from collections.abc import Iterable
from dataclasses import dataclass

from mmengine.dist import broadcast
from torch import nn

from mmhcl.norms import estimate_statistics
from mmhcl.seg.models.dense import DenseModel
from mmhcl.views import Batch, TargetSample


@dataclass
class Renormalisation:
    """The settings are those of ``AdaBNHook``, which documents them."""

    amount: float
    num_batches: int

    def __call__(self, model: DenseModel, sample: TargetSample) -> None:
        move_statistics(model, self.batches(model, sample), self.amount)

    def batches(self, model: DenseModel, sample: TargetSample) -> Iterable[Batch]:
        """What the deployed model will see: whole images, unless it slides over them."""
        if model.input_multiple:
            return sample.whole_batches(8 * self.num_batches, model.input_multiple)
        return sample.batches(self.num_batches, size=8)


def move_statistics(model: nn.Module, batches: Iterable[Batch], amount: float) -> None:
    estimate_statistics(model, ((batch.images, batch.valid) for batch in batches), amount)
    for buffer in model.buffers():  # ranks compute the same, but GPUs need not round alike
        broadcast(buffer)
