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
from mmhcl.teachers.agreement import kappa
from mmhcl.teachers.evidence import Stability
from mmhcl.teachers.labels import View, label_window, share_views
from mmhcl.teachers.screening import is_blank

from .base import StatefulHook

TEACHERS = (
    dict(restore='norms', norm_amount=0.0),
    dict(restore='norms', norm_amount=1.0),
    dict(restore=None, norm_amount=0.5),
    dict(restore='inputs', norm_amount=0.0),
)


@HOOKS.register_module()
class TeacherHook(StatefulHook):
    """Labels the target for :class:`TaughtHCL`, or ends the run if no teacher beats the source.

    Args:
        teachers: Configs of the candidates, each a :class:`SourceTeacher` by default.
        min_gain: The points of stability that a candidate must gain over the source, in both
            kappa and mIoU. With None, every candidate teaches.
        scales: The scales that labels are averaged over, mirrored too if the model's view flips.
        balance: Probabilities are divided by their class's share to this power, which keeps
            rare and thin classes alive.
        num_batches: How many batches of four crops the candidates are fitted and judged on.
    """

    priority = 'HIGH'  # while the model is still the source

    def __init__(
        self,
        teachers: Sequence[dict] = TEACHERS,
        min_gain: float | None = 1.25,
        scales: Sequence[float] = (1.0, 1.25),
        balance: float = 0.3,
        num_batches: int = 12,
    ) -> None:
        super().__init__()
        self.teachers = teachers
        self.min_gain = min_gain
        self.scales = scales
        self.balance = balance
        self.num_batches = num_batches
        self.labels: PseudoLabels | None = None

    def start(self, runner: Runner) -> None:
        loop = runner.train_loop
        loop.sample.keep([w.index for w in loop.sample.windows() if not is_blank(w)])
        teachers, shares = self._choose(runner)
        if teachers:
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
        source, curves = loop.model.dense, {}  # type: Any, dict
        batches = list(loop.sample.batches(self.num_batches))
        baseline = Stability.of(SourceTeacher().fit(source, batches, curves), batches)
        fitted, shares, evidence = [], [], []
        for settings in self.teachers:
            teacher = MODELS.build({'type': 'SourceTeacher', **settings})
            if teacher.suits(source):
                stability = Stability.of(teacher.fit(source, batches, curves), batches)
                by_pixel, by_class = stability.gains_over(baseline)
                runner.logger.info(
                    f'Teacher with {teacher}: stability {by_pixel:+.1f} by pixel and '
                    f"{by_class:+.1f} by class, over the source's {kappa(baseline.table):.1f}."
                )
                fitted.append(teacher)
                shares.append(stability.shares)
                evidence.append(dict(teacher=str(teacher), by_pixel=by_pixel, by_class=by_class))

        shared = [evidence, shares, baseline.shares]
        broadcast_object_list(shared)  # GPUs may round differently, but must decide alike
        evidence, shares, _ = shared  # type: ignore[assignment]
        chosen = self._supported(evidence)
        loop.findings['teachers'] = [{**e, 'chosen': i in chosen} for i, e in enumerate(evidence)]
        loop.note(self._reason(evidence, chosen))
        if not chosen:
            return [], baseline.shares
        mean_shares = torch.stack([shares[i].to(loop.sample.device) for i in chosen]).mean(0)
        return [fitted[i] for i in chosen], mean_shares

    def _supported(self, evidence: list[dict]) -> list[int]:
        if self.min_gain is None:
            return list(range(len(evidence)))
        passed = {
            index: gains['by_pixel'] + gains['by_class']
            for index, gains in enumerate(evidence)
            if min(gains['by_pixel'], gains['by_class']) >= self.min_gain
        }
        # A teacher far behind the best would only dilute it.
        ranked = sorted(passed, key=passed.__getitem__, reverse=True)
        return [index for index in ranked if passed[index] >= 0.6 * passed[ranked[0]]]

    def _reason(self, evidence: list[dict], chosen: list[int]) -> str:
        if not chosen:
            return (
                f"None of {len(evidence)} ways of correcting the images' look made the source's "
                'predictions clearly steadier under mirroring and rescaling. Nothing suggests '
                'that training would help, so the source is kept.'
            )
        best = evidence[chosen[0]]
        return (
            f'{len(chosen)} of {len(evidence)} teachers were chosen. With {best["teacher"]}, the '
            f"source's predictions are steadier under mirroring and rescaling by "
            f'{best["by_pixel"]:.1f} points by pixel and {best["by_class"]:.1f} by class.'
        )

    def _label(self, runner: Runner, views: list[View], shares: torch.Tensor) -> dict:
        """Label as many windows as costs about half of training, shared out over the ranks."""
        loop = runner.train_loop
        dataset, crop = loop.dataloader.dataset, math.prod(loop.model.view.crop_size)
        trained = 3 * crop * loop.max_iters * loop.dataloader.batch_size * runner.world_size
        budget = 0.5 * trained / sum(scale**2 for _, scale, _ in views)
        pool = []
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
