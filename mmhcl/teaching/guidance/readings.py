"""What each teacher says at a sample of the pixels of the user's labelled images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmhcl.evaluation.scores import class_areas
from mmhcl.labels.label_space import NO_CLASS
from mmhcl.teaching.candidates.teacher import SourceTeacher
from mmhcl.teaching.evidence.features import Features
from mmhcl.views import Window


@dataclass(frozen=True)
class Describer:
    """Describes the places of a window by a teacher's last features, and by the prior's."""

    teacher: SourceTeacher
    prior: Features | None

    def __call__(self, window: Window) -> list[Tensor]:
        """(1, D, h, w) maps, each at its own resolution."""
        # In the logits' place, the features are fitted to sizes and slid over as those would be.
        with self.teacher.model.register_forward_hook(
            lambda _, __, prediction: prediction._replace(logits=prediction.features.float())
        ):
            maps = [self.teacher(window.image[None].float())]
        return [*maps, self.prior.of(window)[None]] if self.prior else maps


@dataclass(frozen=True)
class Readings:
    """P pixels of one image, in random order. Of a pixel's C scores, the highest wins."""

    labels: Tensor  # (P,) classes of the user's; NO_CLASS where they painted none
    weights: Tensor  # (P,) how many of the image's pixels each stands for
    source: Tensor  # (P, C) scores of the source as it is deployed
    teachers: Tensor  # (P, T, C); the first are those that would teach without labels
    features: Tensor  # (P, D)

    @classmethod
    def sample(
        cls,
        labels: Tensor,
        valid: Tensor,
        maps: Sequence[Tensor],
        features: Sequence[Tensor],
        count: int,
        rng: np.random.Generator,
    ) -> Readings:
        """From a window's (H, W) labels, and (1, ·, h, w) maps, of which the source's is first.

        Painted and unpainted pixels are drawn apart, so that a few strokes aren't missed.
        """
        places, weights = [], []
        for part in (labels != NO_CLASS, (labels == NO_CLASS) & valid):
            found = part.flatten().nonzero()[:, 0]
            wanted = max(round(count * len(found) / int(valid.sum())), count // 4)
            places.append(found[rng.choice(len(found), min(wanted, len(found)), replace=False)])
            weights.append(torch.full((len(places[-1]),), len(found) / max(len(places[-1]), 1)))
        order = rng.permutation(sum(map(len, places)))
        chosen, (height, width) = torch.cat(places)[order], labels.shape
        grid = torch.stack([(chosen % width + 0.5) / width, (chosen // width + 0.5) / height], 1)

        def pick(one: Tensor) -> Tensor:
            points = 2 * grid[None, None].to(one.device) - 1
            return F.grid_sample(one.float(), points, 'bilinear', 'border', False)[0, :, 0].T.cpu()

        source, *teachers = map(pick, maps)
        return cls(
            labels.flatten()[chosen],
            torch.cat(weights)[order],
            source,
            torch.stack(teachers, 1),
            torch.cat([pick(one) for one in features], 1),
        )

    @classmethod
    def join(cls, parts: Sequence[Readings]) -> Readings:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(torch.cat, columns))

    @property
    def is_whole(self) -> bool:
        """Whether most is painted. Strokes are no fair sample: they go where a model is wrong."""
        return bool(self.weights[self.labels != NO_CLASS].sum() > self.weights.sum() / 2)

    def thinned(self, step: int) -> Readings:
        """Every ``step``-th pixel."""
        return Readings(*(column[::step] for column in vars(self).values()))

    def confusion(self, scores: Tensor, members: Tensor) -> np.ndarray:
        """The ``confusion_matrix`` of (P, C) scores on the painted pixels."""
        painted, count = self.labels != NO_CLASS, len(members)
        from_model = torch.where(members.any(0), members.int().argmax(0), count)
        cells = self.labels * (count + 1) + from_model[scores.argmax(1)]
        table = torch.bincount(cells[painted], self.weights[painted], count * (count + 1))
        return table.view(count, -1).double().numpy()

    def areas(self, scores: Tensor, members: Tensor) -> np.ndarray:
        """The ``class_areas`` of (P, C) scores on the painted pixels."""
        return class_areas(self.confusion(scores, members))
