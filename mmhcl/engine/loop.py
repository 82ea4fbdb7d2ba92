"""The training loop."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from mmengine import Config
from mmengine.dist import all_gather_object, all_reduce, get_dist_info
from mmengine.hooks import EarlyStoppingHook
from mmengine.logging import print_log
from mmengine.model import is_model_wrapper
from mmengine.registry import LOOPS
from mmengine.runner import BaseLoop, Runner
from torch import Tensor

from mmhcl import compat
from mmhcl.errors import InputError, building
from mmhcl.hooks.adabn import FinalStatisticsHook
from mmhcl.hooks.checkpoint import RunStateHook, save_run
from mmhcl.io.changes import ChangedInput
from mmhcl.io.paths import real_path
from mmhcl.norms import batch_norms
from mmhcl.seg.configs.reading import image_pipeline
from mmhcl.seg.data.datasets import TargetImages
from mmhcl.seg.models.adaptive import AdaptiveSegmentor
from mmhcl.state import RunState
from mmhcl.views import TargetSample

from .interrupts import deferred_signals

MAX_NON_FINITE_IN_A_ROW = 50


@LOOPS.register_module()
class AdaptLoop(BaseLoop):
    """Iteration-based training of an :class:`AdaptiveSegmentor`.

    Every random draw is a function of the seed and the position in the run, so a resumed run
    goes on exactly, and without replaying its data.

    Args:
        max_iters: How many batches to train on. With 0, only the hooks act.
        val_interval: Run the config's validation this often, for curves only. By default it is
            dropped, because an inherited validation set is source data.
    """

    def __init__(
        self, runner: Runner, dataloader: dict, max_iters: int, val_interval: int | None = None
    ) -> None:
        model = runner.model.module if is_model_wrapper(runner.model) else runner.model
        _check_setup(runner, model, max_iters)
        self.model: AdaptiveSegmentor = model
        dataset = dataloader['dataset']
        if isinstance(dataset, dict):
            dataset = build_dataset(runner.cfg, self.model.view.crop_size)
        fixed = dict(
            dataset=dataset,
            sampler=dict(type='ResumableSampler'),
            worker_init_fn=dict(type='leave_signals_to_main_process'),
            persistent_workers=False,  # there is only one pass
        )
        with building('train_dataloader'):
            super().__init__(runner, {**dataloader, **fixed})
        self.max_iters, self.max_epochs = max_iters, 1
        self.val_interval = val_interval
        self._iter = self._epoch = 0  # the Runner writes these on resume
        dataset, device = self.dataloader.dataset, next(self.model.parameters()).device
        batch = (self.dataloader.batch_size or 1) * runner.world_size
        sample = TargetSample(dataset, self.model.view, batch, runner.seed, device)
        self.state = RunState(self.model, sample, max_iters, batch)
        self._non_finite = 0
        if val_interval is None:
            compat.drop_validation(runner)
        runner.register_hook(RunStateHook())
        if self.model.method.batch_statistics:
            runner.register_hook(FinalStatisticsHook())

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

    def run(self) -> Any:
        runner = self.runner
        self.model.eval()
        self.model.dense.probe(next(self.state.sample.batches(1, size=1)).images)
        runner.call_hook('before_train')
        runner.call_hook('before_train_epoch')

        self.dataloader.sampler.indices = self.state.windows
        self.dataloader.sampler.seed = runner.seed
        self.dataloader.sampler.start = self._iter * self.state.batch_size
        if not self.state.moves_statistics:
            self.model.dense.frozen_norms.update(batch_norms(self.model))
        runner.model.train()
        with deferred_signals() as signals, compat.iterating(self.dataloader) as batches:
            while self._iter < self.max_iters and not self.stop_training:
                self.run_iter(self._next_batch(batches))
                if self.val_interval and self._iter % self.val_interval == 0:
                    runner.val_loop.run()
                    runner.model.train()
                if self.state.stepped:  # accumulated gradients are not part of a checkpoint
                    self._exit_if_asked(signals)

        runner.model.eval()
        runner.call_hook('after_train_epoch')
        runner.call_hook('after_train')
        return runner.model

    def run_iter(self, data_batch: dict) -> None:
        runner, (rank, world_size) = self.runner, get_dist_info()
        runner.call_hook('before_train_iter', batch_idx=self._iter, data_batch=data_batch)
        first = self._iter * self.state.batch_size + rank
        seeds = [(runner.seed, first + i * world_size, 0) for i in range(len(data_batch['index']))]
        torch.manual_seed(int(np.random.SeedSequence(seeds[0]).generate_state(1)[0]))  # dropout

        supervision = self.state.supervision
        with runner.optim_wrapper.optim_context(runner.model):
            data = self.model.data_preprocessor(data_batch, True)
            terms = runner.model(**data, seeds=seeds, supervision=supervision, mode='loss')
        if not any('loss' in key for key in terms):
            raise InputError('This method has no loss to train with. Give it 0 iterations.')
        loss, outputs = self.model.parse_losses(terms)
        self._update(loss)
        runner.call_hook(
            'after_train_iter', batch_idx=self._iter, data_batch=data_batch, outputs=outputs
        )
        self._iter += 1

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

    def _update(self, loss: Tensor) -> None:
        """``update_params``, except that non-finite gradients are dropped."""
        wrapper = self.runner.optim_wrapper
        # The factor is 1, or NaN: a non-finite loss must spoil its gradients to be noticed.
        wrapper.backward(wrapper.scale_loss(loss * (1 + 0 * loss.detach())))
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


def build_dataset(cfg: Config, crop_size: Sequence[int]) -> TargetImages:
    """The run's images, read as the user's config reads its test images."""
    settings = dict(cfg.train_dataloader.dataset)
    if settings.pop('type', None) != 'TargetImages':
        raise InputError(
            'train_dataloader.dataset must be TargetImages, which reads no labels. '
            'Give train_dataloader _delete_=True to drop the source data.'
        )
    if 'pipeline' not in settings:
        settings['pipeline'] = image_pipeline(cfg)
    # An even split of a larger image must still leave room for a crop.
    settings.setdefault('window_size', [max(2 * side, 640) for side in crop_size])
    with building('train_dataloader.dataset'):
        return TargetImages(**settings)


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
    source = real_path(model.source_checkpoint)
    is_an_output = source.match('iter_*.pth') or source.name == 'adapted.pth'
    if is_an_output and source.parent == real_path(runner.work_dir):
        raise InputError(f'The run could overwrite its source {source}. Use another work_dir.')
    labels_are_read = runner.cfg.get('train_cfg', {}).get('val_interval') is not None
    for hook in runner.hooks if labels_are_read else ():
        if getattr(hook, 'save_best', None) or isinstance(hook, EarlyStoppingHook):
            raise InputError(
                f'{type(hook).__name__} would let labels choose the checkpoint. '
                'Remove save_best and early stopping.'
            )
