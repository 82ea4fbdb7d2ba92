"""Every workaround for the OpenMMLab stack, each under the condition that needs it."""

import importlib.util
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from functools import wraps
from types import MethodType, SimpleNamespace
from typing import Any, NoReturn
from unittest.mock import patch

from mmhcl.errors import InputError, building


def patch_stack() -> None:
    """Make mmseg importable. Call it before importing ``mmseg.models``."""
    _allow_mmcv_lite()
    _resolve_packages_without_pkg_resources()


def _allow_mmcv_lite() -> None:
    """mmseg imports ``mmcv.ops``, which fails without the compiled extension."""
    if importlib.util.find_spec('mmcv._ext') is not None:
        return
    from mmcv.utils import ext_loader

    def missing(name: str) -> Callable[..., NoReturn]:
        def operator(*args: Any, **kwargs: Any) -> NoReturn:
            raise NotImplementedError(
                f'This model needs the compiled operator {name}, which mmcv-lite lacks. '
                'Install the full mmcv.'
            )

        return operator

    def load_ext(module: str, names: Sequence[str]) -> SimpleNamespace:
        return SimpleNamespace(**{name: missing(name) for name in names})

    ext_loader.load_ext = load_ext
    # Mask2Former's attention has a version in plain torch, which mmcv keeps for the CPU.
    from mmcv.ops import multi_scale_deform_attn

    multi_scale_deform_attn.IS_CUDA_AVAILABLE = False


def _resolve_packages_without_pkg_resources() -> None:
    """``mmseg::`` bases are found through pkg_resources, which new setuptools lacks."""
    if importlib.util.find_spec('pkg_resources') is not None:
        return
    from mmengine.config import config, utils

    def find(package: str) -> str | None:
        modules = {name: module for module, name in utils.MODULE2PACKAGE.items()}
        spec = importlib.util.find_spec(modules.get(package, package))
        return os.path.dirname(spec.origin) if spec and spec.origin else None

    config.get_installed_path = find
    config.is_installed = utils.is_installed = lambda package: find(package) is not None


def drop_validation(runner: Any) -> None:
    """The Runner builds an inherited validation set, which is source data, before training."""
    runner._val_loop = None


def config_files(cfg: Any) -> list[str]:
    """The files that a config was read from, its own last. Only its text records the bases."""
    lines = cfg.text.splitlines() if cfg.filename else []
    return [line for line in lines if os.path.isabs(line) and os.path.isfile(line)]


def set_training_set(runner: Any, dataset: Any) -> None:
    """``Runner.from_cfg`` can't take a built dataset: it copies and prints the config."""
    runner._train_dataloader = {**runner._train_dataloader, 'dataset': dataset}


def name_faulty_parts(runner: Any) -> None:
    """The Runner builds these as it starts to train or test, and says nothing of the config."""
    parts = dict(
        build_train_loop='train_cfg',
        build_val_loop='val_cfg, val_dataloader or val_evaluator',
        build_test_loop='test_cfg, test_dataloader or test_evaluator',
        build_param_scheduler='param_scheduler',
        scale_lr='auto_scale_lr',
    )
    for name, keys in parts.items():
        setattr(runner, name, building(keys)(getattr(runner, name)))


def drop_unset_hooks(cfg: Any) -> None:
    """mmengine lets None turn off only its own default hooks."""
    stock = 'runtime_info', 'timer', 'sampler_seed', 'logger', 'param_scheduler', 'checkpoint'
    for name, hook in list((cfg.get('default_hooks') or {}).items()):
        if hook is None and name not in stock:
            del cfg.default_hooks[name]


def keep_printable(cfg: Any) -> None:
    """Skip the Runner's four yapf passes over its config. They take seconds, or fail on a class."""
    object.__setattr__(cfg, '_format_python_code', False)


def is_resuming(runner: Any) -> bool:
    """Hooks aren't told whether a checkpoint is being resumed or only loaded."""
    return bool(runner._resume)


def fuse_adam(optimizer: Any) -> None:
    """Have Adam update each weight in one pass. On the CPU, torch can from 2.4 on."""
    import torch

    if type(optimizer) not in (torch.optim.Adam, torch.optim.AdamW):
        return
    for group in optimizer.param_groups:
        if torch.__version__ < (2, 4):  # type: ignore[operator]
            if not all(one.is_cuda for one in group['params']):
                group['fused'] = None  # which a checkpoint from a later torch has set
        elif not optimizer.state and group['fused'] is None and group['foreach'] is None:
            group['fused'] = True


def accumulate(optim_wrapper: Any, loss: Any) -> None:
    """A backward pass that the wrapper doesn't count as an iteration."""
    optim_wrapper.backward(loss)
    optim_wrapper._inner_count -= 1


def has_backends(visualizer: Any) -> bool:
    """mmengine has no public way to ask."""
    return bool(visualizer._vis_backends)


def add_picture(visualizer: Any, name: str, rgb: Any, step: int) -> None:
    """MLflow's back end takes the name for a file's, whose suffix it needs, and drops the step."""
    from mmengine.visualization import MLflowVisBackend

    for backend in visualizer._vis_backends.values():
        is_file = isinstance(backend, MLflowVisBackend)
        backend.add_image(f'{name}_{step}.png' if is_file else name, rgb, step)


def make_loadable(checkpoint: dict) -> None:
    """Keep only plain values of the message hub, since ``weights_only`` refuses the rest."""
    info = checkpoint['message_hub']['runtime_info']
    plain = {key: value for key, value in info.items() if type(value) in (int, float, str)}
    checkpoint['message_hub'] = dict(
        log_scalars={}, runtime_info=plain, resumed_keys=dict.fromkeys(plain, True)
    )


@contextmanager
def default_device(kind: str) -> Iterator[None]:
    """mmengine picks its device once, at import, and the Runner has no option for it."""
    from mmengine.device import utils

    previous, utils.DEVICE = utils.DEVICE, kind
    try:
        yield
    finally:
        utils.DEVICE = previous


def cpu_has_bfloat16() -> bool:
    """Other CPUs emulate it, slowly. Old torch can't tell."""
    import torch

    return getattr(torch.cpu, '_is_avx512_bf16_supported', bool)()


@contextmanager
def tracing_on_meta() -> Iterator[None]:
    """torch refuses the meta device to autocast, even to turn it off, and in 2.1 to checkpoint."""
    import torch

    def autocast(device_type: str, *args: Any, **kwargs: Any) -> Any:
        return nullcontext() if device_type == 'meta' else stock(device_type, *args, **kwargs)

    stock = torch.autocast
    with (
        patch('torch.autocast', autocast),
        patch('torch.utils.checkpoint._infer_device_type', lambda *_: 'cpu'),
    ):
        yield


def after_each_step(optimizer: Any, call: Callable[[], None]) -> None:
    """In torch 2.1, compiling anything silently turns off the optimisers' own step hooks."""
    step = optimizer.step

    @wraps(step)
    def step_and_call(_: Any, *args: Any, **kwargs: Any) -> Any:
        result = step(*args, **kwargs)
        call()
        return result

    optimizer.step = MethodType(step_and_call, optimizer)


@contextmanager
def iterating(dataloader: Any) -> Iterator[Any]:
    """Yield a loader's iterator, and end its workers even if they ignore SIGTERM."""
    iterator = iter(dataloader)
    try:
        yield iterator
    finally:
        getattr(iterator, '_shutdown_workers', lambda: None)()


def start_cpu_process_group(launcher: str, dist_cfg: Mapping[str, Any]) -> None:
    """mmengine's launchers select a GPU, but leave alone a group that is made beforehand."""
    import torch.distributed as dist

    if dist.is_initialized():
        return
    if launcher != 'pytorch':
        raise InputError(f'Without a GPU, use torchrun and --launcher pytorch, not {launcher}.')
    settings = {**dist_cfg, 'backend': 'gloo'}  # mmseg's configs all name nccl
    if 'timeout' in settings:
        settings['timeout'] = timedelta(seconds=settings['timeout'])
    dist.init_process_group(**settings)
