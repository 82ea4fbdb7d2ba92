"""The training loop."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from mmengine import Config
from mmengine.dist import all_gather_object, all_reduce, get_dist_info
from mmengine.logging import print_log
from mmengine.model import is_model_wrapper
from mmengine.optim import AmpOptimWrapper
from mmengine.registry import LOOPS
from mmengine.runner import BaseLoop, Runner
from torch import Tensor

from mmhcl import compat
from mmhcl.errors import InputError, building
from mmhcl.hooks.checkpoint import LABELLED_FILE, RunStateHook, SaveLabelsHook, save_run
from mmhcl.hooks.student import StudentBeginsHook, StudentStepsHook
from mmhcl.io.changes import ChangedInput
from mmhcl.io.paths import PathLike, real_path
from mmhcl.io.progress import above_bars, track
from mmhcl.io.stopping import stopping_cleanly
from mmhcl.limits import LABELLED, PREPARATION, Limits
from mmhcl.norms import batch_norms
from mmhcl.seg.configs.overrides import check_placement
from mmhcl.seg.configs.reading import image_pipeline
from mmhcl.seg.data.datasets import TargetImages, window_size_for
from mmhcl.seg.models.freezing import at_rate_zero
from mmhcl.seg.models.recomputing import building_graph
from mmhcl.student import Student
from mmhcl.student.segmentor import AdaptiveSegmentor
from mmhcl.student.state import RunState
from mmhcl.views import TargetSample

from .inheritance import follow_source
from .interrupts import deferred_signals
from .speedups import Speedups
from .validation import check_validation
from .workers import collate_windows
from .wrappers import BFloat16OptimWrapper

MAX_NON_FINITE_IN_A_ROW = 50


@LOOPS.register_module()
class AdaptLoop(BaseLoop):
    """Iteration-based training of an :class:`AdaptiveSegmentor`.

    Every random draw is a function of the seed and the position in the run, so a resumed run
    goes on exactly, and without replaying its data.

    Args:
        max_iters: How many batches to train on. With 0, only the hooks act.
        val_interval: Run the config's validation this often, for curves only. By default it is
            dropped, and the source's own validation set is refused.
        memory: Settings of :class:`Limits`. The first hold from the start, and each later one
            from the iteration that it names as ``begin``.
        compile: Whether steps run the backbone through ``torch.compile``, or its arguments.
        history_amp: Whether historical models run in bfloat16 on a CPU that is built for it,
            though the model that is trained doesn't.
    """

    @stopping_cleanly()
    def __init__(
        self,
        runner: Runner,
        dataloader: dict,
        max_iters: int,
        val_interval: int | None = None,
        memory: Sequence[dict] = (),
        compile: bool | dict = False,
        history_amp: bool = False,
    ) -> None:
        model = runner.model.module if is_model_wrapper(runner.model) else runner.model
        _check_setup(runner, model, max_iters)
        if val_interval is None:
            compat.drop_validation(runner)
        else:
            check_validation(runner, val_interval)
        self.model: AdaptiveSegmentor = model
        follow_source(runner.cfg, model)
        for weight in at_rate_zero(model, runner.cfg.get('optim_wrapper')):
            weight.requires_grad_(False)  # hooks train too, with optimisers of their own
        dataset = dataloader['dataset']
        if isinstance(dataset, dict):
            resumed = runner.cfg.get('load_from') if compat.is_resuming(runner) else None
            dataset = build_dataset(runner.cfg, self.model.view.crop_size, resumed)
        fixed = dict(
            dataset=dataset,
            sampler=dict(type='ResumableSampler'),
            worker_init_fn=dict(type='leave_signals_to_main_process'),
            collate_fn=collate_windows,
            persistent_workers=False,  # there is only one pass
        )
        with building('train_dataloader'):
            super().__init__(runner, {**dataloader, **fixed})
        self.max_iters, self.max_epochs = max_iters, 1
        self.val_interval = val_interval
        self._iter = self._epoch = 0  # the Runner writes these on resume
        batch = (self.dataloader.batch_size or 1) * runner.world_size
        self.state = RunState(self.model, self._draw_sample(batch), max_iters, batch)
        self.student = Student(self.state)
        self._non_finite = 0
        self.memory, self.compile, self.history_amp = memory, compile, history_amp
        self._full_crop = self.model.view.crop_size
        self.speedups = Speedups(self.model, runner)
        self.state_hook = RunStateHook()
        runner.register_hook(self.state_hook)
        runner.register_hook(SaveLabelsHook())
        runner.register_hook(StudentBeginsHook())
        runner.register_hook(StudentStepsHook())

    @property
    def iter(self) -> int:
        return self._iter

    @property
    def epoch(self) -> int:
        return self._epoch

    @property
    def stop_training(self) -> bool:
        """mmengine's name for the flag that ends a run."""
        return self.state.stopped

    @stop_training.setter
    def stop_training(self, stopped: bool) -> None:
        self.state.stopped = stopped

    @stopping_cleanly()
    def run(self) -> Any:
        runner = self.runner
        self.state.optimizer = runner.optim_wrapper
        if runner.seed != self.state.sample.seed:  # resuming has brought back the run's own
            self.state.sample = self._draw_sample(self.state.batch_size)
        self.limit(self._beginning())
        self.model.eval()
        self.model.dense.probe(next(self.state.sample.batches(1, size=1)).images)
        if runner.distributed:  # DDP has laid out its buckets of gradients already
            self.model.dense.lay_out_kernels(torch.contiguous_format)
        runner.call_hook('before_train')
        self.limit(self._iter)
        if (limits := self.model.dense.limits) != Limits():
            self.state.findings.note(f'To save memory, the run {limits}.')
        runner.call_hook('before_train_epoch')

        self.dataloader.sampler.indices = self.state.windows
        self.dataloader.sampler.seed = runner.seed
        self.dataloader.sampler.start = self._iter * self.state.batch_size
        if not self.state.moves_statistics:
            self.model.dense.frozen_norms.update(batch_norms(self.model))
        runner.model.train()
        has_steps = self._iter < self.max_iters and not self.stop_training
        if has_steps:
            self._try_speedups()
        with deferred_signals() as signals:  # until the last checkpoint is written
            if has_steps:
                self._train(signals)
            runner.model.eval()
            self.limit(self._iter)
            runner.call_hook('after_train_epoch')
            self._exit_if_asked(signals)
        runner.call_hook('after_train')
        return runner.model

    def _draw_sample(self, batch_size: int) -> TargetSample:
        dataset, device = self.dataloader.dataset, next(self.model.parameters()).device
        return TargetSample(dataset, self.model.view, batch_size, self.runner.seed, device)

    def _beginning(self) -> int:
        if not compat.is_resuming(self.runner):
            return PREPARATION
        is_preparing = str(self.runner.cfg.get('load_from')).endswith(LABELLED_FILE)
        return LABELLED if is_preparing else self._iter

    def _train(self, signals: list[int]) -> None:
        runner = self.runner
        with compat.iterating(self.dataloader) as batches, above_bars(runner.logger):
            for _ in track(range(self._iter, self.max_iters), 'Training'):
                self.run_iter(self._next_batch(batches))
                if self.val_interval and self._iter % self.val_interval == 0:
                    runner.val_loop.run()
                    runner.model.train()
                if self.state.stepped:  # accumulated gradients are not part of a checkpoint
                    self._exit_if_asked(signals)
                if self.stop_training:
                    break

    def run_iter(self, data_batch: dict) -> None:
        runner, dense, (rank, world_size) = self.runner, self.model.dense, get_dist_info()
        self.limit(self._iter)
        runner.call_hook('before_train_iter', batch_idx=self._iter, data_batch=data_batch)
        first = self._iter * self.state.batch_size + rank
        seeds = [(runner.seed, first + i * world_size, 0) for i in range(len(data_batch['index']))]
        torch.manual_seed(int(np.random.SeedSequence(seeds[0]).generate_state(1)[0]))  # dropout

        outputs: dict[str, Any] = {}
        size = dense.limits.crops or len(seeds)
        with building_graph(dense, dense.recomputes):
            for start in range(0, len(seeds), size):
                part = slice(start, start + size)
                piece = {key: values[part] for key, values in data_batch.items()}
                share, is_last = len(seeds[part]) / len(seeds), part.stop >= len(seeds)
                for key, value in self._learn(piece, seeds[part], share, is_last).items():
                    outputs[key] = outputs.get(key, 0) + share * value.detach()
            self._update()
        # mmengine would wait for the device once for each term that it logs.
        outputs = dict(zip(outputs, torch.stack([*outputs.values()]).cpu(), strict=True))
        runner.call_hook(
            'after_train_iter', batch_idx=self._iter, data_batch=data_batch, outputs=outputs
        )
        self._iter += 1

    def _learn(self, piece: dict, seeds: list, share: float, is_last: bool) -> dict[str, Tensor]:
        """Add the gradients of some crops, which are ``share`` of a batch. Returns their terms."""
        wrapper, supervision = self.runner.optim_wrapper, self.state.supervision
        with self.speedups():
            data = self.model.data_preprocessor(piece, True)
            terms = self.runner.model(**data, seeds=seeds, supervision=supervision, mode='loss')
        if not any('loss' in key for key in terms):
            raise InputError('This method has no loss to train with. Give it 0 iterations.')
        loss, outputs = self.model.parse_losses(terms)
        # The factor is the share, or NaN: a non-finite loss must spoil its gradients to be noticed.
        loss = wrapper.scale_loss(loss * (share + 0 * loss.detach()))
        if is_last:
            wrapper.backward(loss)
        else:
            compat.accumulate(wrapper, loss)
        return outputs

    def limit(self, iteration: int) -> None:
        """Impose the limits that ``memory`` has for this iteration."""
        with building('train_cfg.memory'):
            limits = Limits.at(self.memory, iteration)
        if limits != self.model.dense.limits:
            self.model.view.crop_size = self._full_crop
            impose(limits, self.model, self.state.sample)

    def _try_speedups(self) -> None:
        mixed = isinstance(self.runner.optim_wrapper, AmpOptimWrapper | BFloat16OptimWrapper)
        size = min(self.dataloader.batch_size or 1, self.model.dense.limits.crops or 2**31)
        images = next(self.state.sample.batches(1, size)).images
        for note in self.speedups.try_out(images, mixed, self.compile, self.history_amp):
            self.state.findings.note(note)
        optimizer = self.runner.optim_wrapper.optimizer
        compat.fuse_adam(optimizer)
        # A fused optimiser needs its state to lie as the weights do, which a stored one may not.
        for parameter, state in optimizer.state.items():
            for key, value in state.items():
                if torch.is_tensor(value) and value.ndim == 4 and value.shape == parameter.shape:
                    state[key] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)

    def _next_batch(self, batches: Iterator[dict]) -> dict:
        """If any rank has lost an image, all save the run and stop."""
        batch, fault = {}, ''
        try:
            batch = next(batches)
        except ChangedInput as error:  # a worker puts its traceback before the message
            fault = str(error).rpartition('ChangedInput: ')[2].strip()
        failed = torch.tensor(int(bool(fault)), device='cpu')
        all_reduce(failed, 'max')
        if failed:
            if self.state.stepped or not self._iter:
                save_run(self.runner, self._iter)
            raise ChangedInput(max(all_gather_object(fault)))
        return batch

    def _update(self) -> None:
        """Step the optimiser if it is time to, but drop gradients that are not finite."""
        wrapper = self.runner.optim_wrapper
        self.state.stepped = False
        if not wrapper.should_update():
            return
        # DDP has averaged the gradients, so all ranks decide alike.
        grads = [p.grad for p in self.model.parameters() if p.grad is not None]
        self.state.stepped = bool(torch.stack(torch._foreach_norm(grads)).isfinite().all())
        if self.state.stepped or hasattr(wrapper, 'loss_scaler'):  # a scaler skips, and backs off
            wrapper.step()
        wrapper.zero_grad()
        self.state.steps += self.state.stepped
        self._non_finite = 0 if self.state.stepped else self._non_finite + 1
        if self._non_finite == 1:
            message = f'Skipped iteration {self._iter + 1}: its gradients are not finite.'
            print_log(message, 'current', logging.WARNING)
        if self._non_finite == MAX_NON_FINITE_IN_A_ROW:
            raise InputError(
                f'{self._non_finite} steps in a row had non-finite gradients. Lower the learning '
                'rate, train without mixed precision, or mark NaN pixels with nodata.'
            )

    def _exit_if_asked(self, signals: list[int]) -> None:
        number = torch.tensor(max(signals, default=0), device='cpu')
        all_reduce(number, 'max')
        if number:
            path = save_run(self.runner, self._iter)
            print_log(f'Interrupted. Saved {path}; go on with --resume.', 'current')
            raise SystemExit(128 + int(number))


def impose(limits: Limits, model: AdaptiveSegmentor, sample: TargetSample) -> None:
    """Have the model, its crops and the sample keep to ``limits``."""
    model.dense.limits = sample.limits = limits
    model.dense.crop_size = model.view.crop_size = limits.crop(model.view.crop_size)


def build_dataset(
    cfg: Config, crop_size: Sequence[int], resumed: PathLike | None = None
) -> TargetImages:
    """The run's images, read as the user's config reads its test images.

    ``resumed`` is the run's last checkpoint. A run that began without rasterio goes on without,
    since a GeoTIFF's own nodata would change the windows that its labels belong to.
    """
    settings = dict(cfg.train_dataloader.dataset)
    if settings.pop('type', None) != 'TargetImages':
        raise InputError(
            'train_dataloader.dataset must be TargetImages, which reads no labels. '
            'Give train_dataloader _delete_=True to drop the source data.'
        )
    if 'pipeline' not in settings:
        settings['pipeline'] = image_pipeline(cfg)
    settings.setdefault('window_size', window_size_for(crop_size))
    with building('train_dataloader.dataset'):
        dataset = TargetImages(**settings)
        if resumed and dataset.is_marked and _stored_fingerprint(resumed) != dataset.fingerprint:
            with suppress(InputError):  # the images have changed, which the resuming tells
                return TargetImages(**{**settings, 'use_rasterio': False})
    return dataset


def _stored_fingerprint(path: PathLike) -> str | None:
    with suppress(Exception):  # the launch tells of a damaged checkpoint
        saved = torch.load(path, 'meta', weights_only=True)
        if 'mmhcl' in saved:
            return saved['mmhcl']['hooks']['run']['identity']['images']
        return saved['meta']['mmhcl']['images_fingerprint']
    return None


def _check_setup(runner: Runner, model: Any, max_iters: int) -> None:
    if not isinstance(model, AdaptiveSegmentor):
        raise InputError(f'AdaptLoop trains an AdaptiveSegmentor, not {type(model).__name__}.')
    if not isinstance(max_iters, int) or max_iters < 0:
        raise InputError(f'max_iters must be a whole number from 0 up, not {max_iters!r}.')
    if runner.cfg.get('load_from') and not compat.is_resuming(runner):
        raise InputError(
            f'load_from={runner.cfg.load_from!r} would overwrite model.source_checkpoint. '
            'Set load_from = None.'
        )
    check_placement(runner.cfg)
    source = real_path(model.source_checkpoint)
    is_an_output = source.match('iter_*.pth') or source.name in ('adapted.pth', LABELLED_FILE)
    if is_an_output and source.parent == real_path(runner.work_dir):
        raise InputError(f'The run could overwrite its source {source}. Use another work_dir.')
