"""What a few labels can teach the teachers: which of them to follow, and a linear correction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from mmhcl.evaluation.scores import mean_iou_present
from mmhcl.labels.label_space import NO_CLASS

from .readings import Readings

HEAD_START = 3.0  # mIoU; the teachers chosen without labels had the whole folder's evidence
MAX_PIXELS = 12_000
DECAY = 0.15  # on the squared weights, divided by the number of images
BALANCE = 0.4  # as the teachers' own: pixels count by their class's share to minus this power
NEW_DECAY = 0.1  # of that penalty, for a class whose score is all the correction's


@dataclass(frozen=True)
class Correction:
    """Adds a linear function of a pixel's features to one teacher's scores."""

    teacher: int  # its position in the readings
    trust: Tensor  # the factor on its log-probabilities
    weight: Tensor  # (C, D)
    bias: Tensor  # (C,)

    @classmethod
    def fit(cls, images: Sequence[Readings], members: Tensor, added: int = 0) -> Correction:
        """Fit to labels whose classes have these (K, C) ``members`` among the model's.

        The teachers know nothing of the model's last ``added`` classes.
        """
        pixels = Readings.join(images)
        teacher = choose_teacher(images, members)
        pixels = pixels.thinned(math.ceil(len(pixels.labels) / MAX_PIXELS))
        scores = _bounded(pixels.teachers[:, teacher], 1)
        allowed, weights = _targets(pixels, scores, members, added)
        mean, spread = pixels.features.mean(0), pixels.features.std(0, correction=0)
        spread = spread + 0.1 * spread.mean() + 1e-6
        features = (pixels.features - mean) / spread
        # A class that no label shows keeps its score.
        shown = allowed[pixels.labels != NO_CLASS].any(0).float()
        is_new = torch.arange(len(shown)) >= len(shown) - added
        # A new class starts halfway up from the floor, and nothing holds it there.
        trust, bias = torch.zeros(()), 2.0 * is_new * shown
        decay, steps = torch.where(is_new, NEW_DECAY, 1.0)[:, None], 60 if added else 25
        weight = torch.zeros(len(shown), len(mean))
        parameters = [one.requires_grad_() for one in (trust, weight, bias)]
        optimizer = torch.optim.LBFGS(parameters, max_iter=steps, line_search_fn='strong_wolfe')

        def objective() -> Tensor:
            optimizer.zero_grad()
            corrected = (0.5 + trust) * scores + shown * F.linear(features, weight, bias)
            penalty = trust.square() + (decay * weight.square()).sum()
            penalty = penalty + (~is_new * bias.square()).sum() / 3
            loss = _loss(corrected, allowed, weights) + DECAY / len(images) * penalty
            loss.backward()
            return loss

        with torch.enable_grad():
            optimizer.step(objective)
        weight = weight.detach() / spread
        return cls(teacher, 0.5 + trust.detach(), weight, bias.detach() - weight @ mean)

    def weakened(self, strength: float) -> Correction:
        """Only this part of the way from its teacher's own scores."""
        trust = 1 + strength * (self.trust - 1)
        return Correction(self.teacher, trust, strength * self.weight, strength * self.bias)

    def of_pixels(self, pixels: Readings) -> Tensor:
        """Their (P, C) corrected scores."""
        scores = self.trust * _bounded(pixels.teachers[:, self.teacher], 1)
        return scores + F.linear(pixels.features, self.weight, self.bias)

    def of_maps(self, scores: Tensor, features: Sequence[Tensor]) -> Tensor:
        """The teacher's (1, C, h, w) scores, corrected by maps of features of any sizes."""
        weights = self.weight.to(scores.device).split([one.shape[1] for one in features], 1)
        scores = float(self.trust) * _bounded(scores, 1) + self.bias.to(scores)[:, None, None]
        for one, weight in zip(features, weights, strict=True):
            term = F.conv2d(one.float(), weight[..., None, None])
            scores = scores + F.interpolate(term, scores.shape[2:], mode='bilinear')
        return scores


def choose_teacher(images: Sequence[Readings], members: Tensor) -> int:
    """The one that scores best on the whole labels."""
    whole = [image for image in images if image.is_whole]
    if not whole or not can_judge(pixels := Readings.join(whole)):
        return 0
    marks = [mean_iou_present(pixels.areas(one, members)) for one in pixels.teachers.unbind(1)]
    marks[0] += HEAD_START * max(4 / len(whole), 1)  # on one image, any teacher may be lucky
    return marks.index(max(marks))


def can_judge(pixels: Readings) -> bool:
    """Labels of one class can't: they reward whoever spreads it."""
    return len(pixels.labels[pixels.labels != NO_CLASS].unique()) > 1


def _bounded(scores: Tensor, axis: int) -> Tensor:
    """Log-probabilities with a floor, so that labels can overrule a teacher that is sure."""
    return scores.log_softmax(axis).clamp_min(-8)


def _targets(
    pixels: Readings, scores: Tensor, members: Tensor, added: int
) -> tuple[Tensor, Tensor]:
    """The (P, C) classes that each pixel may have, and its weight.

    The teacher fills in what is unpainted, and so keeps the classes in proportion. Within each
    class, what the user painted counts for at least half. The teacher can't rule out an
    ``added`` class, so its word stands against one only for classes that the user never painted.
    """
    painted = (pixels.labels != NO_CLASS) & members.any(1)[pixels.labels]
    own = F.one_hot(scores.argmax(1), scores.shape[1]).bool()
    allowed = torch.where(painted[:, None], members[pixels.labels], own)
    if added:
        is_open = ~painted & allowed[painted].any(0)[scores.argmax(1)]
        allowed[is_open, -added:] = allowed[painted, -added:].any(0)
    classes = scores.masked_fill(~allowed, -math.inf).argmax(1)
    total, by_user = (
        torch.bincount(classes, weights, scores.shape[1]).clamp_min(1e-9)[classes]
        for weights in (pixels.weights, pixels.weights * painted)
    )
    part = (by_user / total).clamp_min(0.5 * (by_user > 1e-6))
    factor = torch.where(painted, part / by_user, (1 - part) / (total - by_user).clamp_min(1e-9))
    weights = pixels.weights * factor * total
    return allowed, weights / weights.sum()


def _loss(scores: Tensor, allowed: Tensor, weights: Tensor) -> Tensor:
    """Cross-entropy that favours rare classes, plus one minus a soft mIoU."""
    within = scores.masked_fill(~allowed, -math.inf)
    targets = within.detach().softmax(1) * weights[:, None]
    shares = targets.sum(0)
    emphasis = targets @ shares.clamp_min(3e-3) ** -BALANCE
    entropy = (scores.logsumexp(1) - within.logsumexp(1)) @ emphasis / emphasis.sum()
    sharpened = (2 * scores).softmax(1)
    overlap = (sharpened * targets).sum(0)
    union = (weights @ sharpened + shares - overlap).clamp_min(1e-9)
    return entropy + 1 - (overlap / union)[shares > 0].mean()
