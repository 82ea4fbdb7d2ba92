"""``--max-memory``: fitting a run to its device, at the start and whenever memory runs out."""

import copy
import gc
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from mmengine import Config
from mmengine.dist import all_gather_object, get_world_size, is_main_process

from mmhcl.engine.launch import OUT_OF_MEMORY, running
from mmhcl.errors import InputError, building_later
from mmhcl.hooks.checkpoint import last_saved_run, saved_at
from mmhcl.io.wording import cause, say
from mmhcl.limits import PREPARATION, Limits, PassTooLarge
from mmhcl.seg.data.datasets import TargetImages

from .configuring import crop_size
from .memory import Estimate
from .run_folder import RunFolder

GIB = 2**30
USABLE = 0.85  # of a budget; the rest is for kernels' work space and the allocator's gaps
T = TypeVar('T')


def plan_memory(
    cfg: Config,
    targets: TargetImages,
    device: torch.device,
    max_memory: float | None,
    resumed: RunFolder | None = None,
) -> None:
    """Add to ``cfg`` the limits that its run needs.

    The budget is ``max_memory``, or what is free on a GPU. A run on the CPU, or one that is
    ``resumed``, is planned only if it is given a budget.
    """
    if max_memory is None and (device.type == 'cpu' or resumed):
        return
    budget = (max_memory or math.inf) * GIB
    if device.type == 'cuda':
        torch.cuda.empty_cache()
        budget = min(budget, torch.cuda.mem_get_info(_index(device))[0])
    budget = min(all_gather_object(budget))  # the ranks must plan alike

    begin, present = _position(cfg, resumed)
    say(f'Planning for {budget / GIB:.3g} GiB of memory.')
    try:
        estimate = Estimate(cfg, targets, device)
        limits = estimate.fit(USABLE * budget, present)
        peak = estimate(limits)
    except Exception as error:  # compiled operators, and code that reads values, need real tensors
        say(f"The run's memory can't be estimated ({cause(error)}). It starts as it is.")
        return
    if peak > budget:
        raise InputError(
            f'The run needs about {peak / GIB:.3g} GiB even at its smallest, and has '
            f'{budget / GIB:.3g}. Free some memory, or raise --max-memory.'
        )
    say(f'The run {limits}, and should take about {peak / GIB:.3g} GiB.')
    if limits != present:
        cfg.train_cfg.memory = limits.added_to(cfg.train_cfg.get('memory', ()), begin)


def train(
    cfg: Config,
    targets: TargetImages,
    device: torch.device,
    max_memory: float | None,
    folder: RunFolder,
) -> None:
    """Train. Whenever memory runs out, go on from the last checkpoint under tighter limits."""

    def attempt() -> None:
        if is_main_process() and (schedule := cfg.train_cfg.get('memory')):
            stored = folder.read_config()  # without what this machine has added
            stored.train_cfg.memory = schedule
            folder.write_config(stored)
        own = copy.deepcopy(cfg)
        own.resume = cfg.resume or folder.is_started
        with running(own, device, quiet=True, dataset=targets) as runner:
            # They were compared with config.py, which an upgrade may have rewritten since.
            runner.train_loop.state_hook.compares_settings = False
            runner.train()

    shrinking(attempt, cfg, device, max_memory, folder)


def shrinking(
    attempt: Callable[[], T],
    cfg: Config,
    device: torch.device,
    max_memory: float | None,
    folder: RunFolder | None = None,
) -> T:
    """Call ``attempt`` until it fits, and tighten the limits in ``cfg`` each time it doesn't."""
    while True:
        try:
            with _capped(device, max_memory), building_later():
                return attempt()
        except (InputError, torch.cuda.OutOfMemoryError) as error:
            fault = error.__cause__ if isinstance(error, InputError) else error
            if not isinstance(fault, torch.cuda.OutOfMemoryError):
                raise
            if get_world_size() > 1:  # the others are waiting for this one's gradients
                raise InputError(OUT_OF_MEMORY) from fault
            begin, limits = _position(cfg, folder)
            crop = crop_size(cfg)
            if isinstance(fault, PassTooLarge):
                tighter = limits.smaller_pass(fault.pixels, crop)
            else:
                tighter = limits.smaller_graph(cfg.train_dataloader.batch_size, crop)
            del fault  # its traceback holds the failed run's tensors
            if tighter is None:
                raise InputError(
                    f'The GPU ran out of memory, although the run {limits}. Earlier checkpoints '
                    'are whole. Free the GPU, or raise --max-memory, and resume.'
                ) from error
        cfg.train_cfg.memory = tighter.added_to(cfg.train_cfg.get('memory', ()), begin)
        say(f'The GPU ran out of memory. From now on the run {tighter}.')
        gc.collect()
        torch.cuda.empty_cache()


def _position(cfg: Config, folder: RunFolder | None) -> tuple[int, Limits]:
    """The iteration that the run would go on from, and the latest limits that it has."""
    last = last_saved_run(folder.work_dir) if folder else None
    begin = saved_at(last) if last else PREPARATION
    return begin, Limits.at(cfg.train_cfg.get('memory', ()), math.inf)


@contextmanager
def _capped(device: torch.device, max_memory: float | None) -> Iterator[None]:
    """Have torch run out of memory at the budget, and not take what others may need."""
    if device.type != 'cuda' or max_memory is None:
        yield
        return
    total = torch.cuda.get_device_properties(_index(device)).total_memory
    torch.cuda.set_per_process_memory_fraction(min(max_memory * GIB / total, 1.0), _index(device))
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, _index(device))


def _index(device: torch.device) -> int:
    return torch.cuda.current_device() if device.index is None else device.index
