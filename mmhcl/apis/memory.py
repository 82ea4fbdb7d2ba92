"""How much memory a run will take, and the limits under which it fits a budget.

The model runs on the meta device, in fp32: teachers always do, and a step does if mixed precision
fails its trial.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch
from mmengine import Config, DefaultScope
from mmengine.registry import HOOKS, MODELS

from mmhcl import compat
from mmhcl.engine.loop import impose
from mmhcl.engine.tracing import MemoryTrace
from mmhcl.errors import building
from mmhcl.history import HistoricalModel
from mmhcl.hooks import AdaBNHook, GuardHook, RememberHook, TeacherHook, WeightAverageHook
from mmhcl.hooks.history import HistoryHook
from mmhcl.limits import Limits
from mmhcl.norms import batch_norms, moments, watching_norms
from mmhcl.seg.data.datasets import TargetImages
from mmhcl.seg.models.recomputing import building_graph
from mmhcl.teaching.candidates.teacher import frozen_copy
from mmhcl.teaching.candidates.tone import fit_batch_size, norm_mismatch
from mmhcl.teaching.labelling.labeller import MAX_SCORES, batch_size
from mmhcl.views import Batch, RandomCropView, TargetSample, Window

META = torch.device('meta')
PRIOR_BYTES = 150e6  # DINOv2-small and its activations


class Estimate:
    """The peak bytes of tensors in a run of ``cfg`` on ``device``, under any limits."""

    def __init__(self, cfg: Config, targets: TargetImages, device: torch.device) -> None:
        with DefaultScope.overwrite_default_scope(cfg.default_scope), building('the run'):
            self.model = MODELS.build(cfg.model).to(META).eval()
            self.hooks = [HOOKS.build(hook) for hook in cfg.custom_hooks or ()]
        self.device, self.trains = device, bool(cfg.train_cfg.max_iters)
        self.batch, self.crop = cfg.train_dataloader.batch_size, self.model.view.crop_size
        self.sample = _ShapesOnly(targets, self.model.view, self.batch, 0, META)
        self.teaching = next((hook.teaching for hook in self._hooks(TeacherHook)), None)
        self.dense = self.model.dense
        slides = (self.dense.segmentor.test_cfg or {}).get('mode') == 'slide'
        self.dense.input_multiple = None if slides else 32
        self.weights = _bytes(self.dense.state_dict().values())
        self.trained = _bytes(p for p in self.dense.parameters() if p.requires_grad)
        # Each trace takes seconds for a large model, and most limits bear on only some.
        self._step, self._fit = cache(self._trace_step), cache(self._trace_fit)
        self._pass = cache(self._trace_pass)

    def __call__(self, limits: Limits) -> int:
        return max(self.graphs(limits), self.passes(limits)[0])

    def fit(self, budget: float, limits: Limits) -> Limits:
        """Tighten ``limits`` until the run fits into ``budget`` bytes, or can shrink no more."""
        while True:
            if self.graphs(limits) > budget:
                tighter = limits.smaller_graph(self.batch, self.crop)
            elif (largest := self.passes(limits))[0] > budget:
                tighter = limits.smaller_pass(largest[1], self.crop)
            else:
                return limits
            if tighter is None:
                return limits
            limits = tighter

    @compat.tracing_on_meta()
    def graphs(self, limits: Limits) -> int:
        """The most that a training step or the fit of a tone curve takes."""
        self._impose(limits)
        if not self.trains:
            return self.weights
        crops, recompute = min(limits.crops or self.batch, self.batch), self.dense.recomputes
        step = self._step(crops, self.dense.crop_size, recompute)
        # Gradients outlast a piece of a batch, and the optimiser copies them.
        step = max(step + self.trained * (crops < self.batch), 2 * self.trained)
        peak = self._held_in_training() + self.batch * self.sample.window_bytes + step
        if self.teaching and batch_norms(self.dense):
            crop = self._teachers_crop()
            crops = fit_batch_size(crop, min(limits.crops or 4, 4))
            peak = max(peak, self._held_in_teaching() + self._fit(crops, crop, recompute))
        return peak

    @compat.tracing_on_meta()
    def passes(self, limits: Limits) -> tuple[int, int]:
        """The most that a pass without a graph takes, and its pixels."""
        self._impose(limits)
        sample, crop = self.sample, self.dense.crop_size
        found = [self._predicting(1, 1, self._held_in_training() + self.weights)]  # the report
        if self.trains:
            found.append(self._measuring(next(sample.batches(1)), self._held_in_training()))
        for hook in self._hooks(AdaBNHook):
            batches = iter(hook.renormalisation.batches(self.dense, sample))
            found.append(self._measuring(next(batches), self.weights))
        if self.teaching and self.trains:
            scale = max(self.teaching.scales) * (self.teaching.scale or 1)
            shape = [round(side * scale) for side in sample.shape]
            count = min(batch_size(shape, limits, self.device), len(sample.indices))
            found.append(self._predicting(count, scale, self._held_in_teaching()))
        largest = max(found)
        return largest[0], max(largest[1], math.prod(crop))

    def _measuring(self, batch: Batch, held: int) -> tuple[int, int]:
        count, size = len(batch.images), tuple(batch.valid.shape[1:])
        peak = self._pass(count, size, True)[0] + count * self.sample.window_bytes
        return held + peak, count * math.prod(size)

    def _predicting(self, count: int, scale: float, held: int) -> tuple[int, int]:
        whole = tuple(math.ceil(side * scale / 32) * 32 for side in self.sample.shape)
        size = whole if self.dense.takes_whole(whole) else self.dense.crop_size
        peak, classes, density = self._pass(count, size, False)
        logits = 4 * classes * density * math.prod(whole)  # of one view of one window
        scores = 4 * min(classes * math.prod(self.sample.shape), MAX_SCORES) + 4 * count * logits
        waiting = count * (3 * logits + 8 * self.sample.window_bytes)  # other views, and copies
        return held + round(max(peak, scores) + waiting), count * math.prod(size)

    def _held_in_training(self) -> int:
        copies = 1 + sum(hook.count for hook in self._hooks(HistoryHook))
        copies += 2 * len(self._hooks(RememberHook))
        if self.device.type == 'cpu':  # where these keep their copies
            copies += len(self._hooks(GuardHook | WeightAverageHook))
        return copies * self.weights + 2 * self.trained * self.trains  # Adam's two moments

    def _held_in_teaching(self) -> int:
        """The model, each candidate's copy of it, the prior, and the crops with their windows."""
        assert self.teaching is not None
        crop = (4 * self.sample.dataset.channels + 1) * math.prod(self._teachers_crop())
        crops = 4 * self.teaching.num_batches * (crop + self.sample.window_bytes)
        prior = PRIOR_BYTES * ((self.teaching.prior or {}).get('type', 'NoPrior') != 'NoPrior')
        return round((2 + len(self.teaching.teachers)) * self.weights + crops + prior)

    def _trace_step(self, crops: int, size: tuple[int, ...], recompute: bool) -> int:
        model, classes = self.model, self._pass(1, size, False)[1]
        history = {'past': HistoricalModel(self.dense)}

        def step() -> None:
            batch = self.sample.crops(crops, size)
            batch.labels = torch.zeros_like(batch.valid, dtype=torch.long)
            batch.shares = torch.empty(classes, device=META)
            with building_graph(self.dense, recompute):
                terms = model.train().method(self.dense, history, batch)
                model.parse_losses(terms)[0].backward()
            model.eval().zero_grad()

        return _peak(step)

    def _trace_fit(self, crops: int, size: tuple[int, ...], recompute: bool) -> int:
        batch, source = self.sample.crops(crops, size), frozen_copy(self.dense)

        def step() -> None:
            with norm_mismatch(source, batch.images.requires_grad_(), batch.valid) as distance:
                distance.backward()

        return _peak(step) + 8 * _bytes([batch.images])  # the curve's own graph

    @torch.no_grad()
    def _trace_pass(
        self, count: int, size: tuple[int, ...], measures: bool
    ) -> tuple[int, int, float]:
        """Its peak, the number of classes, and the logits' places for each pixel."""
        batch = self.sample.crops(count, size)

        def measure(_: Any, inputs: torch.Tensor) -> None:
            if measures:
                moments(inputs, batch.valid)

        with (
            MemoryTrace() as trace,
            self.dense.noting_pooled_norms(),
            watching_norms(self.dense, measure),
        ):
            logits = self.dense(batch.images).logits
        density = math.prod(logits.shape[2:]) / math.prod(size)
        return trace.peak + _bytes([batch.images]), logits.shape[1], density

    def _teachers_crop(self) -> tuple[int, ...]:
        assert self.teaching is not None
        return self.dense.limits.crop((self.teaching.view or self.model.view).crop_size)

    def _impose(self, limits: Limits) -> None:
        self.model.view.crop_size = self.crop
        impose(limits, self.model, self.sample)

    def _hooks(self, kind: Any) -> list:
        return [hook for hook in self.hooks if isinstance(hook, kind)]


class _ShapesOnly(TargetSample):
    """Every window is as large as the sample's largest, and none is read."""

    def __init__(self, dataset: TargetImages, *args: Any) -> None:
        super().__init__(dataset, *args)
        self.shape = max(map(dataset.window_shape, self.indices), key=math.prod)
        self.window_bytes = (dataset.pixel_bytes + 1) * math.prod(self.shape)

    def crops(self, count: int, size: tuple[int, ...]) -> Batch:
        view = RandomCropView(size)
        return view(list(self._windows([0] * count)), [[0]] * count)

    def _windows(self, indices: list[int]) -> Iterator[Window]:
        image = torch.empty(self.dataset.channels, *self.shape, dtype=torch.uint8, device=META)
        return (Window(image, image[0].bool(), index) for index in indices)


def _peak(work: Callable[[], None]) -> int:
    with MemoryTrace() as trace, torch.enable_grad():
        work()
    return trace.peak


def _bytes(tensors: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)
