"""Making one model of two: the source, which knows the old sites, and the adapted one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mmhcl.history import HistoricalModel
from mmhcl.io.progress import track
from mmhcl.seg.models.dense import DenseModel
from mmhcl.seg.models.recomputing import building_graph
from mmhcl.views import RandomCropView

from .rehearsal import Rehearsal
from .sites import Site

WARM_UP = 0.1  # of the steps
CHECKS = 4  # batches of each lesson, on which the outcome is judged


class Lesson(NamedTuple):
    """A frozen model, the sites that it knows, and what ties the pupil to it there."""

    teacher: HistoricalModel
    sites: Sequence[Site]
    loss: Rehearsal
    known: int | None = None  # the teacher's classes, if the pupil has more


@dataclass
class Merger:
    """Each step takes one batch of ``size`` crops from every lesson, whose sites take turns."""

    lessons: Sequence[Lesson]
    view: RandomCropView
    size: int
    seed: int

    def __call__(self, model: DenseModel, steps: int, rate: float) -> bool:
        """Train under frozen norm statistics. That is undone, with False, unless it has helped."""
        start = {key: value.to('cpu', copy=True) for key, value in model.state_dict().items()}
        before = self._check(model, steps)
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        optimizer = torch.optim.Adam(parameters, rate, betas=(0.9, 0.99))
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / (WARM_UP * steps), 1) * (1 - step / steps)
        )
        for step in track(range(steps), 'Rehearsing both sites'):
            optimizer.zero_grad()
            for lesson in self.lessons:  # one graph at a time, which bounds the memory
                with building_graph(model, model.recomputes):
                    self._loss(model, lesson, step).backward()
            if nn.utils.clip_grad_norm_(parameters, 1).isfinite():
                optimizer.step()
            schedule.step()
        if self._check(model, steps) < before:
            return True
        model.load_state_dict(start)
        return False

    @torch.no_grad()
    def _check(self, model: DenseModel, steps: int) -> float:
        """The loss on crops that no step takes."""
        later = range(steps, steps + CHECKS)
        return sum(float(self._loss(model, one, step)) for one in self.lessons for step in later)

    def _loss(self, model: DenseModel, lesson: Lesson, step: int) -> Tensor:
        site = lesson.sites[step % len(lesson.sites)]
        rng = np.random.default_rng((self.seed, step, self.lessons.index(lesson), 3))
        picks = rng.integers(2**31, size=self.size).tolist()
        batch = site.cut(self.view, picks, [(pick,) for pick in picks])
        if lesson.known and site.curve:  # stand-ins show the new classes, which it would deny
            return lesson.loss(model, lesson.teacher, batch, lesson.known)
        return lesson.loss(model, lesson.teacher, batch)


@torch.no_grad()
def average(model: DenseModel, source: DenseModel, share: float) -> None:
    """Move weights and norm statistics ``share`` of the way back to the source's."""
    for now, then in zip(model.state_dict().values(), source.state_dict().values(), strict=True):
        if now.is_floating_point() and not torch.equal(now, then):  # masks hold infinities
            now.lerp_(then, share)
