"""Choosing teachers, or none, before training, and having them label the target."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import Any

import torch
from mmengine.dist import all_gather_object, broadcast_object_list
from mmengine.registry import HOOKS, MODELS
from mmengine.runner import Runner

from mmhcl.teachers import PseudoLabels, SourceTeacher
from mmhcl.teachers.evidence import Behaviour, supported
from mmhcl.teachers.labels import View, label_window, share_views
from mmhcl.teachers.screening import is_blank
from mmhcl.views import RandomCropView

from .base import StatefulHook

FIT_PIXELS = 2 * 512 * 512
TEACHERS = (
    dict(restore='norms', norm_amount=0.0),
    dict(restore='norms', norm_amount=1.0),
    dict(restore='inputs', norm_amount=0.0),
    dict(restore='inputs', norm_amount=1.0),
)


@HOOKS.register_module()
class TeacherHook(StatefulHook):
    """Labels the target for :class:`TaughtHCL`, or ends the run if no teacher beats the source.

    Args:
        teachers: Configs of the candidates, each a :class:`SourceTeacher` by default.
        min_support: The points of steadiness and certainty, together, that a candidate must gain
            over the source. With None, every candidate teaches.
        scales: The scales that labels are averaged over, mirrored too if the model's view flips.
        balance: Probabilities are divided by their class's share to this power, which keeps
            rare and thin classes alive.
        num_batches: How many batches of four crops the candidates are fitted and judged on.
        view: Settings of the :class:`RandomCropView` that cuts those crops; by default the
            model's. They should be the source's in training, or a change of scale or of framing
            passes for a shift.
    """

    priority = 'HIGH'  # while the model is still the source

    def __init__(
        self,
        teachers: Sequence[dict] = TEACHERS,
        min_support: float | None = 3.0,
        scales: Sequence[float] = (1.0, 1.4),
        balance: float = 0.4,
        num_batches: int = 12,
        view: dict | None = None,
    ) -> None:
        super().__init__()
        self.teachers = teachers
        self.min_support = min_support
        self.scales = scales
        self.balance = balance
        self.num_batches = num_batches
        self.view = view
        self.labels: PseudoLabels | None = None
        self.example: SourceTeacher | None = None  # for an ImitationHook

    def start(self, runner: Runner) -> None:
        loop = runner.train_loop
        loop.sample.keep([w.index for w in loop.sample.windows() if not is_blank(w)])
        teachers, shares = self._choose(runner)
        if teachers:
            # The best of those whose statistics are the target's, as the student's will be.
            self.example = max(teachers, key=lambda teacher: teacher.norm_amount)
            views = share_views(teachers, self.scales, loop.model.view.flip)
            self.labels = PseudoLabels(shares, self._label(runner, views, shares))
        self._hand_over(loop)

    def resume(self, runner: Runner, state: dict) -> None:
        if state:
            maps = {index: data.cpu() for index, data in state['maps'].items()}
            self.labels = PseudoLabels(state['shares'].to(runner.train_loop.sample.device), maps)
        self._hand_over(runner.train_loop)

    def state(self, runner: Runner) -> dict:
        return dict(shares=self.labels.shares.cpu(), maps=self.labels.maps) if self.labels else {}

    def _hand_over(self, loop: Any) -> None:
        if self.labels is None or not self.labels.maps:
            loop.stop_training = True
            return
        loop.model.method.labels = self.labels
        loop.dataloader.sampler.indices = sorted(self.labels.maps)
        loop.sample.keep(self.labels.maps)

    def _choose(self, runner: Runner) -> tuple[list[SourceTeacher], torch.Tensor]:
        """The candidates that the evidence supports, and the class shares that they see."""
        loop = runner.train_loop
        # Fitting a curve keeps a whole graph in fp32, so large crops come in smaller batches.
        view = RandomCropView(**self.view) if self.view else loop.model.view
        size = min(max(FIT_PIXELS // math.prod(view.crop_size), 1), 4)
        source = loop.model.dense
        batches = list(loop.sample.cut(view, 4 * self.num_batches, size))
        candidates = [MODELS.build({'type': 'SourceTeacher', **one}) for one in self.teachers]
        candidates = [teacher for teacher in candidates if teacher.suits(source)]
        runner.logger.info(f'Trying {len(candidates)} teachers against the source.')
        curves: dict = {}
        behaviours = [
            Behaviour.of(teacher.fit(source, batches, curves), batches)
            for teacher in [SourceTeacher(), *candidates]
        ]
        broadcast_object_list(behaviours)  # GPUs may round differently, but must decide alike
        baseline, *behaviours = behaviours

        gains = [behaviour.gains_over(baseline) for behaviour in behaviours]
        chosen = list(range(len(gains)))
        if self.min_support is not None:
            chosen = supported(gains, self.min_support)
        for index, (teacher, gain) in enumerate(zip(candidates, gains, strict=True)):
            row = dict(teacher=str(teacher), **gain, chosen=index in chosen)
            loop.findings['teachers'].append(row)
            runner.logger.info(_describe(row))
        if not chosen:
            loop.note(
                f"None of {len(gains)} ways of correcting the images' look made the source clearly "
                'steadier or surer. Nothing suggests that training would help, '
                'so the source is kept.'
            )
            return [], baseline.shares
        best = _describe(loop.findings['teachers'][chosen[0]])
        loop.note(f'{len(chosen)} of {len(gains)} teachers were chosen. {best}')
        shares = torch.stack([behaviours[index].shares for index in chosen]).mean(0)
        # They will label whole windows at the test scale, so their statistics are taken there.
        teachers = [candidates[index] for index in chosen]
        at_least = min(self.num_batches, 8) * 4 // size
        for teacher in teachers:
            teacher.fit_statistics(source, loop.sample.covering_batches(at_least, size))
        return teachers, shares.to(loop.sample.device)

    def _label(self, runner: Runner, views: list[View], shares: torch.Tensor) -> dict:
        """Label as many windows as costs at most as much as training, shared out over the ranks."""
        loop = runner.train_loop
        dataset, crop = loop.dataloader.dataset, math.prod(loop.model.view.crop_size)
        trained = 3 * crop * loop.max_iters * loop.dataloader.batch_size * runner.world_size
        budget = trained / sum(scale**2 for _, scale, _ in views)
        pool: list[int] = []
        for index in loop.sample.order():
            budget -= math.prod(dataset.window_shape(index))
            if budget < 0 and len(pool) >= 16:
                break
            pool.append(index)

        runner.logger.info(f'Labelling {len(pool)} of {len(dataset)} windows.')
        log_prior = self.balance * shares.clamp_min(1e-4).log()
        mine, maps, last_told = pool[runner.rank :: runner.world_size], {}, time.monotonic()
        for done, index in enumerate(mine, 1):
            window = loop.sample.read(index)
            if not is_blank(window):
                maps[index] = PseudoLabels.compress(label_window(window, views, log_prior))
            if time.monotonic() - last_told > 20:
                last_told = time.monotonic()
                runner.logger.info(f'Labelled {done / len(mine):.0%}.')
        maps = {index: data for part in all_gather_object(maps) for index, data in part.items()}
        if blank := len(pool) - len(maps):
            loop.note(f'{blank} of {len(pool)} windows were blank or noise, and were left out.')
        return maps


def _describe(row: dict) -> str:
    return (
        f'With {row["teacher"]}, the source gains {row["steadiness"]:+.1f} points of steadiness '
        f'and {row["certainty"]:+.1f} of certainty.'
    )
