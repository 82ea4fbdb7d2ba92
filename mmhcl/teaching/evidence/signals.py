"""Ways to tell, without labels, whether a teacher sees the target better than the source does.

No teacher's weights are trained, so none can have learnt to pass them.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor

from mmhcl.teaching.candidates.teacher import SourceTeacher
from mmhcl.views import Batch

from .agreement import cross_table, kappa, overlap
from .features import Features

OTHER_SCALE = 0.8
MIN_SHARE = 1e-3  # the IoU of a class that is rarer than this is noise
MAX_PATCHES = 24  # along a side of a crop
FOLDS = 4


class Glance:
    """What a teacher makes of one batch of crops, at its head's resolution."""

    def __init__(self, teacher: SourceTeacher, batch: Batch, features: Features | None) -> None:
        self.teacher, self.batch, self._features = teacher, batch, features
        self.logits = batch.swap_classes(teacher(batch.images))  # (N, C, h, w), as in the windows
        self.valid = batch.valid_at(self.logits.shape[2:])  # (N, h, w)
        height, width = (min(max(side // 8, 1), MAX_PATCHES) for side in batch.valid.shape[1:])
        self._grid = height, width
        self._patches = batch.valid_at(self._grid)

    @cached_property
    def probabilities(self) -> Tensor:
        """(N, C, h, w), and 0 where places are not valid."""
        return (self.logits.softmax(1) * self.valid[:, None]).nan_to_num(0)

    @property
    def patch_probabilities(self) -> Tensor:
        """(P, C) means over the valid patches of a coarse grid."""
        means = F.adaptive_avg_pool2d(self.logits.softmax(1).nan_to_num(0), self._grid)
        return means.movedim(1, -1)[self._patches]

    @property
    def patch_features(self) -> Tensor:
        """(P, D) features of the prior, on those patches."""
        assert self._features is not None, 'Set needs_prior = True in the signal.'
        return self._features.cut(self.batch, self._grid).movedim(1, -1)[self._patches]

    @property
    def profile_logits(self) -> Tensor:
        """(P, C) logits of a profile's probe, on those patches."""
        assert self._features is not None, 'Set needs_profile = True in the signal.'
        maps = [self._features.profile_logits(window) for window in self.batch.windows]
        return self.batch.cut(maps, self._grid).movedim(1, -1)[self._patches]

    @property
    def advised_probabilities(self) -> Tensor:
        """The ``patch_probabilities``, joined with any profile's opinion."""
        if not (self._features and self._features.profile):
            return self.patch_probabilities
        both = (one.T[None, ..., None] for one in (self.patch_probabilities, self.profile_logits))
        return self._features.profile.advise(*both)[0, ..., 0].T

    @property
    def patch_windows(self) -> Tensor:
        """(P,) indices of the windows that those patches are from."""
        indices = torch.tensor([window.index for window in self.batch.windows])
        return indices[self._patches.nonzero()[:, 0].cpu()]


class Signal:
    """One judge of teachers. A subclass sets ``name`` and writes :meth:`observe`."""

    name: str
    needs_prior = False  # then it is left out of a run without one
    needs_profile = False

    def observe(self, glance: Glance) -> Any:
        """A teacher's score on one batch, in percent, or whatever :meth:`level` takes."""
        raise NotImplementedError

    def level(self, observations: Sequence[Any]) -> float:
        """A teacher's score on all batches."""
        return float(sum(observations)) / len(observations)

    def gain(self, teacher: Sequence[Any], source: Sequence[Any]) -> float:
        """The points by which a teacher's observations beat the source's."""
        return self.level(teacher) - self.level(source)


@MODELS.register_module()
class SteadinessSignal(Signal):
    """A model that is out of its depth changes its mind when an image is rescaled.

    It is mirrored too, if the model was trained so. Agreement is the mean of kappa, for pixels, and
    mIoU, for classes.
    """

    name = 'steadiness'

    def observe(self, glance: Glance) -> Tensor:
        model, logits, batch = glance.teacher.model, glance.logits, glance.batch
        other = batch.swap_classes(glance.teacher(batch.images, OTHER_SCALE, batch.mirror))
        other = model.resize(other, logits.shape[2:])
        return cross_table(model.decide(logits), model.decide(other), glance.valid, logits.shape[1])

    def level(self, observations: Sequence[Tensor], rival: Sequence[Tensor] = ()) -> float:
        """A class that only the ``rival`` finds counts as lost."""
        tables = [torch.stack(list(one)).sum(0) for one in (observations, rival) if one]
        counted = torch.stack([table.sum(1) > MIN_SHARE * table.sum() for table in tables]).any(0)
        return (kappa(tables[0]) + overlap(tables[0], counted)) / 2

    def gain(self, teacher: Sequence[Tensor], source: Sequence[Tensor]) -> float:
        return self.level(teacher, source) - self.level(source, teacher)


@MODELS.register_module()
class CertaintySignal(Signal):
    """A model that is out of its depth hesitates: its likeliest class has a small lead."""

    name = 'certainty'

    def observe(self, glance: Glance) -> Tensor:
        first, second = glance.probabilities.topk(2, dim=1).values.unbind(1)
        return torch.stack([(first - second).sum(), glance.valid.sum()]).cpu()

    def level(self, observations: Sequence[Tensor]) -> float:
        lead, count = torch.stack(list(observations)).sum(0)
        return float(100 * lead / count.clamp_min(1))


@MODELS.register_module()
class CoherenceSignal(Signal):
    """Good labels give alike places the same class, and the prior knows which places are alike.

    The score is the share of their variance that a linear probe explains, on other windows than
    it was fitted on.
    """

    name = 'coherence'
    needs_prior = True

    def observe(self, glance: Glance) -> tuple[Tensor, ...]:
        return glance.patch_features.cpu(), glance.patch_probabilities.cpu(), glance.patch_windows

    def level(self, observations: Sequence[tuple[Tensor, ...]]) -> float:
        features, labels, windows = map(torch.cat, zip(*observations, strict=True))
        features, labels = (one.double() - one.mean(0) for one in (features, labels))
        folds, ridge = windows.unique(return_inverse=True)[1] % FOLDS, torch.eye(features.shape[1])
        missed = 0.0
        for held in (folds == fold for fold in range(FOLDS)):
            seen = features[~held]
            gram = seen.T @ seen + (0.01 * len(seen) + 1) * ridge
            weights = torch.linalg.solve(gram, seen.T @ labels[~held])
            missed += float((features[held] @ weights - labels[held]).square().sum())
        total = float(labels.square().sum())
        return 100 * max(1 - missed / total, 0) if total > 1e-9 else 0.0


@MODELS.register_module()
class AccordSignal(Signal):
    """A profile's probe owes nothing to the source, so agreeing with it is no self-praise.

    The score is the correlation of their probabilities, in the mean over classes.
    """

    name = 'accord'
    needs_prior = needs_profile = True

    def observe(self, glance: Glance) -> tuple[Tensor, ...]:
        return glance.patch_probabilities.cpu(), glance.profile_logits.softmax(1).cpu()

    def level(self, observations: Sequence[tuple[Tensor, ...]]) -> float:
        both = map(torch.cat, zip(*observations, strict=True))
        first, second = (one - one.mean(0) for one in both)
        return 100 * float(torch.cosine_similarity(first, second, 0).mean())
