"""The estimates of ``mmhcl check``: of a folder, of its subfolders, and of other checkpoints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from mmengine import Config
from mmengine.registry import MODELS
from mmengine.runner import set_random_seed

from mmhcl.engine.loop import impose
from mmhcl.errors import building
from mmhcl.estimation import Estimator, Reading, Survey
from mmhcl.estimation.reading import teaching_of
from mmhcl.estimation.survey import draw, windows_of
from mmhcl.limits import PREPARATION, Limits
from mmhcl.report.check_page import Doubted
from mmhcl.seg.data.datasets import TargetImages
from mmhcl.student.segmentor import AdaptiveSegmentor
from mmhcl.teaching.decision.doubts import KIN
from mmhcl.teaching.guidance.user_labels import UserLabels
from mmhcl.teaching.profile import Profile
from mmhcl.views import TargetSample


def open_model(
    cfg: Config, targets: TargetImages, device: torch.device
) -> tuple[AdaptiveSegmentor, TargetSample]:
    """The source and its images, as a run of ``cfg`` would begin with them."""
    set_random_seed(seed := cfg.randomness.seed)
    with building('the model'):
        model = MODELS.build(cfg.model)
    model.init_weights()
    sample = TargetSample(targets, model.view, cfg.train_dataloader.batch_size, seed, device)
    impose(Limits.at(cfg.train_cfg.get('memory', ()), PREPARATION), model, sample)
    model.to(device).eval().dense.probe(next(sample.batches(1, size=1)).images)
    return model, sample


@dataclass(frozen=True)
class Folder:
    """Some images, and those of them that are looked at."""

    size: int
    drawn: Sequence[str]

    @classmethod
    def of(cls, names: Sequence[str], count: int, seed: int) -> 'Folder':
        return cls(len(names), draw(names, count, seed))


@dataclass(frozen=True)
class Examined:
    """A model on a folder."""

    survey: Survey
    reading: Reading
    windows: int  # of the whole folder

    @property
    def estimator(self) -> Estimator:
        return Estimator.shipped(self.survey.basis)

    def record(self, classes: Sequence[str] = ()) -> dict[str, Any]:
        found = dict(
            self.estimator(self.reading, self.windows)._asdict(),
            basis=self.survey.basis,
            images=len(set(self.reading.names)),
            labelled=len(self.reading.checked.get('labels', ())),
        )
        if classes:
            keys, scores = ('IoU', 'low', 'high'), self.estimator.by_class(self.reading)
            found['classes'] = [
                dict(name=name, **dict(zip(keys, score or [None] * 3, strict=True)))
                for name, score in zip(classes, scores, strict=True)
            ]
        return found

    def doubted(self) -> list[Doubted]:
        """Each image by its worst window, the worst first."""
        maps = self.estimator.doubts(self.reading)
        worst: dict[str, Doubted] = {}
        errors = np.nansum(maps, (1, 2)) / np.maximum(np.isfinite(maps).sum((1, 2)), 1)
        for at in np.argsort(-errors, kind='stable'):
            seen = self.survey.windows[at], self.reading.classes[at], maps[at]
            name = self.reading.names[at]
            worst.setdefault(name, Doubted(name, round(100 * float(errors[at]), 1), *seen))
        return list(worst.values())


@dataclass(frozen=True)
class Examiner:
    """What all of a check's estimates have in common."""

    prior: dict | None
    profile: Profile | None
    count: int  # windows of a folder

    def __call__(
        self,
        model: AdaptiveSegmentor,
        sample: TargetSample,
        folder: Folder,
        labels: UserLabels | None = None,
        like: Examined | None = None,
        members: torch.Tensor | None = None,
    ) -> Examined | None:
        """None where the images are blank, or are nothing like the profile's site.

        The prior need not see the windows again if they are ``like`` another model's.
        ``members`` merge the classes as that model's labels do.
        """
        targets: TargetImages = sample.dataset
        indices = windows_of(targets, folder.drawn, self.count, sample.seed)
        survey = (
            like.survey if like else Survey.of(sample, indices, self.prior, self.profile, labels)
        )
        if survey is None:
            return None
        features = survey.features
        survey = survey if members is None else replace(survey, members=members)
        if features and features.profile and features.profile.kinship(features.mean) < KIN:
            return None
        reading = survey.read(model.dense, model.view.mirror, teaching_of(model.source_meta))
        return Examined(survey, reading, round(folder.size * len(targets) / len(targets.files)))


def rank(own: tuple[Mapping, Examined], others: Sequence[tuple[Mapping, Examined]]) -> list[dict]:
    """The best first, each after its names, and with its lead over the ``own`` checkpoint."""
    rows, first = [], replace(own[1].reading, checked={})  # labels must not favour any of them
    for names, one in (own, *others):
        reading = replace(one.reading, checked={})
        lead = one.estimator.difference(reading, first, one.windows)
        estimate = one.estimator(reading, one.windows)
        rows.append(dict(names, estimate=estimate._asdict(), difference=lead._asdict()))
    return sorted(rows, key=lambda row: -row['difference']['mIoU'])
