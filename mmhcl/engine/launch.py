"""Running a config: the one path that every command trains by."""

import copy
import inspect
import io
import itertools
import logging
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from pathlib import Path

import torch
from mmengine import Config
from mmengine.dist import init_dist, is_distributed
from mmengine.hooks import CheckpointHook
from mmengine.registry import RUNNERS
from mmengine.runner import Runner
from torch.utils.data import Dataset

from mmhcl import compat
from mmhcl.errors import InputError, building, building_later, came_through
from mmhcl.hooks.checkpoint import last_saved_run
from mmhcl.io.outputs import locked, mark_as_results
from mmhcl.io.paths import real_path, user_path
from mmhcl.io.stopping import stopping_cleanly
from mmhcl.io.wording import cause

from .run_config import upgrade

_RUN_NUMBERS = itertools.count()
OUT_OF_MEMORY = (
    'The GPU ran out of memory. Earlier checkpoints are whole. Free the GPU and resume, or resume '
    'with less: mmhcl adapt takes --max-memory GIB, and a config '
    'train_cfg.memory=[dict(recompute=True, crops=1)]. A new run may lower its batch_size.'
)


def choose_device(name: str | torch.device | None, training: bool = True) -> torch.device:
    """The named device, or a CUDA GPU where there is one.

    Training needs the CPU or CUDA. Prediction takes any device that works, such as mps.
    """
    if name is None or name == '':
        name = 'cuda' if torch.cuda.is_available() else 'cpu'
    try:
        device = torch.device(name)
        if device.type != 'cuda':  # on CUDA, every rank would take memory on the first GPU
            torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"The device {name!r} can't be used ({cause(error)}). Use cpu, cuda or cuda:N."
        ) from error
    if training and device.type not in ('cpu', 'cuda'):
        raise InputError(f'Device {name!r} is not supported. Use cpu, cuda or cuda:N.')
    if device.type == 'cuda' and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f'No device {name!r}: torch sees {torch.cuda.device_count()} CUDA GPUs.')
    return device


def enable_amp(cfg: Config, device: torch.device) -> None:
    """Use bfloat16, or float16 with loss scaling on GPUs that lack it."""
    if device.type == 'cpu' or torch.cuda.get_device_capability(device)[0] >= 8:
        cfg.optim_wrapper.type = 'BFloat16OptimWrapper'
        for key in ('loss_scale', 'dtype', 'use_fsdp'):  # of an inherited AmpOptimWrapper
            cfg.optim_wrapper.pop(key, None)
    else:
        cfg.optim_wrapper.update(type='AmpOptimWrapper', loss_scale='dynamic')


def find_launcher() -> str:
    """``'pytorch'`` under torchrun with several processes, and else ``'none'``."""
    is_alone = int(os.environ.get('WORLD_SIZE', 1)) == 1 or 'LOCAL_RANK' not in os.environ
    return 'none' if is_alone else 'pytorch'


def join_ranks(device: torch.device, dist_cfg: Mapping | None = None) -> str:
    """Under torchrun, join the other processes. Returns the name of the launcher."""
    if (launcher := find_launcher()) != 'none':
        with building('env_cfg.dist_cfg'):
            if device.type == 'cpu':
                compat.start_cpu_process_group(launcher, dist_cfg or {})
            elif not is_distributed():
                init_dist(launcher, **(dist_cfg or {}))
    return launcher


def dist_settings(cfg: Config, options: Mapping | None = None) -> dict:
    """A config's ``env_cfg.dist_cfg``, as changed by options with dotted keys."""
    merged = Config(dict(env_cfg=copy.deepcopy(cfg.get('env_cfg') or {})))
    merged.merge_from_dict({k: v for k, v in (options or {}).items() if k.startswith('env_cfg')})
    return dict(merged.env_cfg.get('dist_cfg') or {})


def holding(folder: Path, launcher: str) -> AbstractContextManager:
    """Lock a folder for all of a run's processes, which may not have joined yet."""
    return locked(folder) if _is_first_rank(launcher) else nullcontext()


@contextmanager
def running(
    cfg: Config, device: torch.device, quiet: bool = False, dataset: Dataset | None = None
) -> Iterator[Runner]:
    """Yield the config's Runner, set up for ``device`` and the config's launcher.

    With ``quiet``, the Runner's opening pages go to the log file only. ``dataset`` is the
    config's training set, if it has been built already.
    """
    upgrade(cfg)
    # Runners that start in the same second would otherwise share their logs.
    cfg.setdefault('experiment_name', f'{Path(cfg.filename or "run").stem}_{next(_RUN_NUMBERS)}')
    cfg.work_dir = str(user_path(cfg.work_dir))
    if cfg.filename and real_path(cfg.filename).parent == real_path(cfg.work_dir):
        raise InputError(
            f'The run would write its config over {cfg.filename}. Use another work_dir.'
        )
    if cfg.get('launcher', 'none') != 'none':
        cfg.setdefault('model_wrapper_cfg', dict(type='AnyDeviceDDP'))
        if device.type == 'cpu':
            compat.start_cpu_process_group(cfg.launcher, dist_settings(cfg))
    elif device.index is not None and device.type == 'cuda':
        torch.cuda.set_device(device)
    if cfg.get('resume') and not cfg.get('load_from'):
        last = last_saved_run(cfg.work_dir)
        cfg.load_from, cfg.resume = (str(last), True) if last else (None, False)
    if cfg.get('resume'):
        _check_resumable(cfg.load_from)

    launcher = cfg.get('launcher', 'none')
    compat.keep_printable(cfg)
    compat.drop_unset_hooks(cfg)
    with (
        stopping_cleanly(),
        holding(Path(cfg.work_dir), launcher),
        compat.default_device(device.type),
    ):
        if _is_first_rank(launcher):  # the visualiser draws pictures here
            mark_as_results(Path(cfg.work_dir))
        try:
            runner = _build_quietly(cfg) if quiet else _build(cfg)
            if dataset is not None:
                compat.set_training_set(runner, dataset)
            with building_later():
                yield runner
        except torch.cuda.OutOfMemoryError as error:
            raise InputError(OUT_OF_MEMORY) from error


def _is_first_rank(launcher: str) -> bool:
    variable = dict(pytorch='RANK', slurm='SLURM_PROCID', mpi='OMPI_COMM_WORLD_RANK').get(launcher)
    return variable is None or os.environ.get(variable, '0') == '0'


def _build(cfg: Config) -> Runner:
    with building('the run'), _naming_backends():
        runner = RUNNERS.build(cfg) if 'runner_type' in cfg else Runner.from_cfg(cfg)
    compat.name_faulty_parts(runner)
    if cfg.get('optim_wrapper'):
        with building(f'optim_wrapper={cfg.optim_wrapper}'):
            runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
    _check_passed_on(runner)
    return runner


def _check_passed_on(runner: Runner) -> None:
    """These parts take any key, and pass it to a function in the middle of the run."""
    if settings := getattr(runner.optim_wrapper, 'clip_grad_kwargs', None):
        with building('optim_wrapper.clip_grad'):
            inspect.signature(runner.optim_wrapper.clip_func).bind([], **settings)
    if isinstance(settings := (runner.cfg.get('train_cfg') or {}).get('compile'), dict):
        with building('train_cfg.compile'):
            inspect.signature(torch.compile).bind_partial(**settings)
    for hook in runner.hooks:
        if type(hook) is CheckpointHook:
            with building('CheckpointHook'):
                inspect.signature(runner.save_checkpoint).bind_partial(**hook.args)


@contextmanager
def _naming_backends() -> Iterator[None]:
    """A tracker's client fails with errors of its own, such as for a missing login."""
    try:
        yield
    except Exception as error:
        if not came_through(error, 'build_visualizer', 'add_config'):
            raise
        raise InputError(
            f"The config's visualizer can't start: {cause(error)}. Mend that, or do without its "
            'back ends: --cfg-options visualizer.vis_backends=[]'
        ) from error


def _build_quietly(cfg: Config) -> Runner:
    with redirect_stdout(io.StringIO()) as muted:
        runner = _build(cfg)
    for handler in runner.logger.handlers:
        if isinstance(handler, logging.StreamHandler) and handler.stream is muted:
            handler.setStream(sys.stdout)
    return runner


def _check_resumable(path: str) -> None:
    """mmengine would give a traceback, or on old torch run code from the file."""
    try:
        torch.load(path, map_location='meta', weights_only=True)
    except Exception as error:
        raise InputError(
            f'Cannot resume from {path}: it is missing, damaged or not from an adaptation run '
            f'({cause(error)}). Start afresh in another folder.'
        ) from error
