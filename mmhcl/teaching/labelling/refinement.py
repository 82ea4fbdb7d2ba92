"""Repairing the teachers' labels with the prior's second opinion."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor

from mmhcl.teaching.candidates.teacher import SourceTeacher
from mmhcl.teaching.evidence.features import Features
from mmhcl.teaching.evidence.signals import Glance
from mmhcl.teaching.probes import fit_probe, limited, patch_odds, say
from mmhcl.views import Batch, Window

# Over this range of a class's variance explained, the probe's say on it goes from none to full.
EXPLAINED = 0.3, 0.6
ANCHOR = 0.25  # how much the teachers count in the targets of a later round
MAX_PATCHES, STEPS = 8192, 15


@MODELS.register_module()
class ProbeRefiner:
    """Fits a logistic probe from the prior's features to the teachers' probabilities.

    The probe is too small to learn their noise, so it repairs regions. Their probabilities p are
    multiplied by ``(q² / m) ** strength``, where q is the probe's opinion of a patch and m the
    mean of p over it. A class that the probe can't learn, as it is too thin or too rare, keeps
    its probability.

    Args:
        strength: How much the probe counts; half of that where a profile has spoken first.
        decay: The penalty on its squared weights.
        rounds: How often it is fitted. Each later round learns what the last one has repaired.
    """

    def __init__(self, strength: float = 0.5, decay: float = 0.01, rounds: int = 4) -> None:
        if rounds < 1:
            raise ValueError(f'rounds must be 1 or more, not {rounds}')
        self.strength, self.decay, self.rounds = strength, decay, rounds

    def fit(
        self, features: Features, teachers: Sequence[SourceTeacher], crops: Sequence[Batch]
    ) -> None:
        glances = (Glance(teachers[i % len(teachers)], b, features) for i, b in enumerate(crops))
        pairs = [(glance.patch_features, glance.advised_probabilities) for glance in glances]
        inputs, taught = map(torch.cat, zip(*pairs, strict=True))
        stride = max(math.ceil(len(inputs) / MAX_PATCHES), 1)
        inputs, taught = inputs[::stride], taught[::stride]
        anchor = ANCHOR * (taught.clamp_min(1e-6) / taught.mean(0).clamp_min(1e-4)).log()
        self.features, targets = features, taught
        for done in range(self.rounds):
            self.weight, self.bias = fit_probe(inputs, targets, self.decay, STEPS)
            logits = F.linear(inputs, self.weight, self.bias)
            if not done:
                self.say = say(logits.softmax(1), taught, *EXPLAINED)
            targets = F.normalize(taught.lerp((logits + anchor).softmax(1), self.say), 1, dim=1)

    def __call__(self, window: Window, probabilities: Tensor) -> Tensor:
        """What to add to the logarithms of a window's (1, C, h, w) probabilities."""
        logits = F.conv2d(self.features.of(window)[None], self.weight[..., None, None], self.bias)
        power = self.strength * (1 if self.features.profile else 2)
        return limited(power * patch_odds(logits, probabilities), probabilities, self.say)
