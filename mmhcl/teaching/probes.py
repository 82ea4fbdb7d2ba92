"""Linear classifiers on the prior's features, and how their opinions join a teacher's."""

import torch
import torch.nn.functional as F
from torch import Tensor

FLOOR = 1e-3  # a teacher's probabilities mean nothing below this


def fit_probe(inputs: Tensor, targets: Tensor, decay: float, steps: int) -> tuple[Tensor, Tensor]:
    """The weight and bias of a logistic regression from (P, D) inputs to (P, C) shares."""
    weight = inputs.new_zeros(targets.shape[1], inputs.shape[1]).requires_grad_()
    bias = targets.mean(0).nan_to_num(1).clamp_min(1e-4).log().requires_grad_()
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=steps, line_search_fn='strong_wolfe')
    # A softmax over a few classes is several times faster along the first axis.
    columns, wanted = inputs.T.contiguous(), targets.T.contiguous()

    def objective() -> Tensor:
        optimizer.zero_grad()
        logarithms = (weight @ columns + bias[:, None]).log_softmax(0)
        loss = decay * weight.square().sum() - (wanted * logarithms).sum() / len(inputs)
        loss.backward()
        return loss

    if len(inputs):
        optimizer.step(objective)
    return weight.detach(), bias.detach()


def say(opinions: Tensor, targets: Tensor, low: float, high: float) -> Tensor:
    """(C,) from 0 to 1, as the explained share of a class's variance goes from low to high."""
    missed, total = (one.square().sum(0) for one in (opinions - targets, targets - targets.mean(0)))
    explained = (1 - missed / total).nan_to_num(0)
    return ((explained - low) / (high - low)).clamp(0, 1)


def patch_odds(logits: Tensor, probabilities: Tensor) -> Tensor:
    """log(q / √m), for a probe's opinion q of a patch and a teacher's mean m over it.

    Both are (N, C, h, w), and the teacher's grid is the finer. Dividing keeps a patch from being
    counted twice, which would wear away the thin classes that only the teacher can see.
    """
    means = F.adaptive_avg_pool2d(probabilities, (logits.shape[2], logits.shape[3]))
    logits, means = (
        F.interpolate(maps, probabilities.shape[2:], mode='bilinear') for maps in (logits, means)
    )
    return logits.log_softmax(1) - means.clamp_min(FLOOR).log() / 2


def limited(odds: Tensor, probabilities: Tensor, says: Tensor) -> Tensor:
    """Odds under which a class without a say keeps its probability. The others share the rest."""
    says = says[:, None, None]
    weights = probabilities * says + 1e-9
    neutral = (weights.log() + odds).logsumexp(1, True) - weights.sum(1, True).log()
    return says * (odds - neutral)
