"""Repairing the teachers' labels with the prior's second opinion."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor

from mmhcl.teaching.candidates.teacher import SourceTeacher
from mmhcl.teaching.evidence.features import Features
from mmhcl.teaching.evidence.signals import Glance
from mmhcl.views import Batch, Window

# Over this range of a class's variance explained, the probe's say on it goes from none to full.
EXPLAINED = 0.3, 0.6


@MODELS.register_module()
class ProbeRefiner:
    """Fits a logistic probe from the prior's features to the teachers' probabilities.

    The probe is too small to learn their noise, so it repairs regions. Their probabilities p are
    multiplied by ``(q² / m) ** strength``, where q is the probe's opinion of a patch and m the
    mean of p over it. Dividing by m keeps a patch from being counted twice, which would wear
    away the thin classes that only the teachers can see. A class that the probe can't learn, as
    it is too thin or too rare, keeps its probability, and the others share the rest.

    Args:
        strength: How much the probe counts.
        decay: The penalty on its squared weights.
    """

    def __init__(self, strength: float = 0.5, decay: float = 0.01) -> None:
        self.strength, self.decay = strength, decay

    def fit(
        self, features: Features, teachers: Sequence[SourceTeacher], crops: Sequence[Batch]
    ) -> None:
        glances = (Glance(teachers[i % len(teachers)], b, features) for i, b in enumerate(crops))
        pairs = [(glance.patch_features, glance.patch_probabilities) for glance in glances]
        inputs, targets = map(torch.cat, zip(*pairs, strict=True))
        weight = inputs.new_zeros(targets.shape[1], inputs.shape[1]).requires_grad_()
        bias = targets.mean(0).nan_to_num(1).clamp_min(1e-4).log().requires_grad_()
        optimizer = torch.optim.LBFGS([weight, bias], max_iter=30, line_search_fn='strong_wolfe')

        def objective() -> Tensor:
            optimizer.zero_grad()
            loss = F.cross_entropy(F.linear(inputs, weight, bias), targets)
            loss = loss + self.decay * weight.square().sum()
            loss.backward()
            return loss

        if len(inputs):
            optimizer.step(objective)
        self.features, self.weight, self.bias = features, weight.detach(), bias.detach()
        missed = (F.linear(inputs, self.weight, self.bias).softmax(1) - targets).square().sum(0)
        explained = (1 - missed / (targets - targets.mean(0)).square().sum(0)).nan_to_num(0)
        low, high = EXPLAINED
        self.say = ((explained - low) / (high - low)).clamp(0, 1)[:, None, None]

    def __call__(self, window: Window, probabilities: Tensor) -> Tensor:
        """What to add to the logarithms of a window's (1, C, h, w) probabilities."""
        logits = F.conv2d(self.features.of(window)[None], self.weight[..., None, None], self.bias)
        means = F.adaptive_avg_pool2d(probabilities, (logits.shape[2], logits.shape[3]))
        logits, means = (
            F.interpolate(maps, probabilities.shape[2:], mode='bilinear')
            for maps in (logits, means)
        )
        odds = self.strength * (2 * logits.log_softmax(1) - means.clamp_min(1e-3).log())
        weights = probabilities * self.say + 1e-9
        neutral = (weights.log() + odds).logsumexp(1, True) - weights.sum(1, True).log()
        return self.say * (odds - neutral)
