"""Checkpoints that a run resumes from."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.dist import barrier, is_main_process
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmhcl import compat
from mmhcl.errors import InputError
from mmhcl.io.atomic import atomic_path, write_text
from mmhcl.io.settings import find_change, flatten
from mmhcl.io.stopping import finishing
from mmhcl.limits import LABELLED
from mmhcl.seg.configs.classes import class_info
from mmhcl.seg.configs.reading import image_pipeline
from mmhcl.student.state import RunState
from mmhcl.teaching.findings import Findings

from .base import StatefulHook

LABELLED_FILE = 'labelled.pth'
#: The parts of a config that decide the weights.
TRAINING = ('model', 'train_dataloader', 'train_cfg', 'optim_wrapper', 'param_scheduler')


class RunStateHook(StatefulHook):
    """Ties checkpoints to their source model, images and settings. ``AdaptLoop`` registers it."""

    priority = 'HIGHEST'

    def __init__(self) -> None:
        super().__init__('run')
        self.compares_settings = True
        self._settings: dict[str, str] = {}

    def start(self, runner: Runner) -> None:
        run = RunState.of(runner)
        model = run.model
        # Only the classes of the training set, since building it again would read every image.
        known = dict(dataset=dict(metainfo=run.sample.dataset.metainfo))
        cfg = Config({**runner.cfg, 'train_dataloader': known})
        model.class_info = class_info(cfg, model.source_meta, model.dense.segmentor)
        runner.visualizer.dataset_meta = run.model.class_info
        self._settings = _settings(runner)

    def resume(self, runner: Runner, state: dict) -> None:
        self.start(runner)
        for key, value in self._identity(runner).items():
            if state['identity'][key] != value:
                raise InputError(
                    f'Cannot resume the run in {runner.work_dir}: its {key} differed. '
                    'Restore that, or start afresh in another folder.'
                )
        before = state.get('settings', self._settings)
        if self.compares_settings and (change := find_change(before, self._settings)):
            raise InputError(
                f'Cannot resume the run in {runner.work_dir}: {change}. '
                'Give the same settings, or start afresh in another folder.'
            )
        run = RunState.of(runner)
        run.steps, run.stopped = state['steps'], state['stop_training']
        run.findings = Findings(**state['findings'])
        run.model.method.load_state_dict(state['method'])

    def state(self, runner: Runner) -> dict:
        run = RunState.of(runner)
        return dict(
            identity=self._identity(runner),
            settings=self._settings,
            steps=run.steps,
            stop_training=run.stopped,
            findings=asdict(run.findings),
            method=run.model.method.state_dict(),
        )

    def _identity(self, runner: Runner) -> dict:
        run = RunState.of(runner)
        return {
            'source checkpoint': run.model.source_sha256,
            'images': run.sample.dataset.fingerprint,
            'method': type(run.model.method).__name__,
            'number of iterations': run.max_iters,
            'total batch size': run.batch_size,
        }

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        super().before_save_checkpoint(runner, checkpoint)
        checkpoint['meta']['dataset_meta'] = RunState.of(runner).model.class_info
        compat.make_loadable(checkpoint)


def _settings(runner: Runner) -> dict[str, str]:
    cfg = runner.cfg
    settings = {key: cfg.get(key) for key in (*TRAINING, 'custom_hooks', 'auto_scale_lr')}
    # Without one in the config, the Runner has drawn a seed, or taken the checkpoint's.
    seed = (cfg.get('randomness') or {}).get('seed')
    settings['randomness'] = dict(seed=runner.seed if seed is None else seed)
    if 'pipeline' not in cfg.train_dataloader.dataset:
        settings['test_pipeline'] = image_pipeline(cfg)
    return flatten(settings)


class SaveLabelsHook(Hook):
    """Saves the run as soon as it has labels, which are dear. ``AdaptLoop`` registers it."""

    priority = 20  # after the teachers, before the student is prepared

    def before_train(self, runner: Runner) -> None:
        supervision = RunState.of(runner).supervision
        if compat.is_resuming(runner) or not supervision:
            return
        runner.train_loop.limit(LABELLED)
        is_wanted = any(isinstance(hook, AtomicCheckpointHook) for hook in runner.hooks)
        if is_wanted and supervision.can_be_saved:
            save_run(runner, LABELLED)


@HOOKS.register_module()
class AtomicCheckpointHook(StatefulHook):
    """Writes ``iter_N.pth`` so that a kill at any moment leaves a whole run to resume.

    Args:
        interval: Iterations between checkpoints. The last iteration is always saved, and so is
            the start of a run with teachers.
        max_keep_ckpts: How many checkpoints to keep; -1 keeps all.
    """

    priority = 'VERY_LOW'

    def __init__(self, interval: int = 100, max_keep_ckpts: int = 1) -> None:
        super().__init__('checkpoints')
        if interval < 1:
            raise ValueError(f'interval must be positive, not {interval}')
        self.interval = interval
        self.max_keep_ckpts = max_keep_ckpts
        self._saved_at = -1
        self._kept: list[Path] = []  # only this run's own files are ever removed

    def resume(self, runner: Runner, state: dict) -> None:
        self._saved_at = runner.iter
        names = dict.fromkeys([*state['kept'], f'iter_{runner.iter}.pth'])
        self._kept = [Path(runner.work_dir) / Path(name).name for name in names]

    def state(self, runner: Runner) -> dict:
        return dict(kept=[path.name for path in self._kept])

    def before_train_epoch(self, runner: Runner) -> None:
        if self._saved_at < 0 and RunState.of(runner).supervision:  # it was long in preparing
            self._save(runner, 0)

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        # Accumulated gradients aren't saved, so a checkpoint waits for an optimiser step.
        due = (runner.iter + 1) // self.interval > max(self._saved_at, 0) // self.interval
        if due and RunState.of(runner).stepped:
            self._save(runner, runner.iter + 1)

    def after_train_epoch(self, runner: Runner) -> None:
        if self._saved_at != runner.iter:
            self._save(runner, runner.iter)

    def _save(self, runner: Runner, iteration: int) -> None:
        self._kept.append(save_run(runner, iteration))
        self._saved_at = iteration
        while is_main_process() and 0 < self.max_keep_ckpts < len(self._kept):
            self._kept.pop(0).unlink(missing_ok=True)
        if is_main_process():
            Path(runner.work_dir, LABELLED_FILE).unlink(missing_ok=True)


def save_run(runner: Runner, iteration: int) -> Path:
    """Save the run as it is after ``iteration`` iterations, then point ``--resume`` at it."""
    path = Path(runner.work_dir, LABELLED_FILE if iteration < 0 else f'iter_{iteration}.pth')
    if is_main_process():
        with finishing():
            with atomic_path(path) as scratch:
                meta = dict(iter=max(iteration, 0))
                runner.save_checkpoint(runner.work_dir, scratch.name, meta=meta, by_epoch=False)
            write_text(path.with_name('last_checkpoint'), str(path))
    barrier()
    return path


def last_saved_run(work_dir: str | Path) -> Path | None:
    """The checkpoint to resume from, even if the folder has moved since."""
    pointer = Path(work_dir) / 'last_checkpoint'
    if not pointer.is_file():
        return None
    return pointer.with_name(Path(pointer.read_text(encoding='utf-8').strip()).name)


def saved_at(path: Path) -> int:
    """The iteration at which :func:`save_run` wrote this file."""
    return LABELLED if path.name == LABELLED_FILE else int(path.stem.removeprefix('iter_'))
