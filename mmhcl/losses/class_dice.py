"""A loss to which every class matters alike, however thin."""

from mmengine.registry import MODELS
from torch import Tensor, nn

from .utils import masked_mean


@MODELS.register_module()
class ClassDiceLoss(nn.Module):
    """One minus the soft Dice score, averaged over the classes in a batch's labels.

    mmseg's ``DiceLoss`` pools the classes of an image, so that large ones outweigh the rest.
    """

    def __init__(self, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def forward(self, logits: Tensor, labels: Tensor, valid: Tensor) -> Tensor:
        """``logits`` are (N, C, H, W); ``labels`` and ``valid`` are (N, H, W)."""
        probabilities = logits.float().softmax(1) * valid[:, None]
        hits = probabilities.gather(1, labels[:, None]).flatten()
        zeros, labels = hits.new_zeros(logits.shape[1]), labels.flatten()
        overlap = zeros.scatter_add(0, labels, hits)
        area = zeros.scatter_add(0, labels, valid.flatten().float())
        dice = (2 * overlap + 1) / (probabilities.sum((0, 2, 3)) + area + 1)
        return self.loss_weight * masked_mean(1 - dice, area > 0)
