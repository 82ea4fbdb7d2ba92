"""Build a user's stock segmentor offline, and refuse the ones that can't be adapted."""

import inspect
from collections.abc import Iterable, Mapping
from types import MethodType
from typing import Any

import torch
from mmengine import ConfigDict, DefaultScope
from mmengine.model import BaseDataPreprocessor, revert_sync_batchnorm
from mmseg.models import EncoderDecoder
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from torch import Tensor, nn

from mmhcl.errors import InputError
from mmhcl.norms import evaluating
from mmhcl.seg.adapters import (
    HEAD_ADAPTERS,
    beside_stock,
    decode_heads,
    dense_forward,
    final_head,
    is_query_head,
)
from mmhcl.seg.configs.packages import require_packages, type_names
from mmhcl.seg.configs.reading import NO_NORMALISATION
from mmhcl.seg.configs.steps import type_name

_LOADERS_OF_WEIGHTS = ('Pretrained', 'PretrainedInit', 'Pretrained_Part')
# Class name: (the model's name, why it can't be adapted).
_REFUSED = {
    'VPD': ('VPD', 'loads a diffusion model from other files as it is built'),
    'DepthEstimator': ('A depth estimator', 'predicts no classes'),
    'VPDDepthHead': ('A depth estimator', 'predicts no classes'),
    'SideAdapterCLIPHead': ('SAN', 'names its masks through a text encoder'),
}


def build_segmentor(model_cfg: Mapping) -> nn.Module:
    """Build the stock model with no pretrained weights, and BatchNorm in place of SyncBN.

    Its ``state_dict`` has the stock keys, and hides none. ``model_cfg`` is left as it was.
    """
    return expose_weights(revert_sync_batchnorm(build_stock(model_cfg)))


def build_stock(model_cfg: Mapping, pretrained: bool = False) -> nn.Module:
    """The model as mmseg builds it. Only with ``pretrained`` does it know of any weights' file."""
    _refuse(name for name in type_names(model_cfg) if name == 'VPD')
    require_packages(model_cfg)
    with DefaultScope.overwrite_default_scope('mmseg'):
        try:
            return MODELS.build(ConfigDict(_offline(model_cfg, keeps_files=pretrained)))
        except Exception as error:  # constructors report a wrong config with any type
            raise InputError(
                f"The config's model can't be built. {type(error).__name__}: {error}"
            ) from error


def expose_weights(segmentor: nn.Module) -> nn.Module:
    """Have the model's ``state_dict`` hold all of its weights, and return the model."""
    for module in segmentor.modules():
        if type(module).state_dict is not nn.Module.state_dict or module._state_dict_hooks:
            module.state_dict = MethodType(_whole_state_dict, module)  # type: ignore[method-assign]
    return segmentor


def names_pretrained(model_cfg: Mapping) -> bool:
    """Whether the config has any part start from a file of weights."""
    return _offline(model_cfg, keeps_files=True) != _offline(model_cfg, keeps_files=False)


def check_adaptable_config(model_cfg: Mapping) -> None:
    """Refuse a model by name before building it, which may need packages that are missing."""
    _refuse(type_names(model_cfg))


def check_adaptable(segmentor: nn.Module, images: Tensor | None = None) -> None:
    """Refuse a model that gives no map of classes.

    Given normalised ``images``, also refuse one whose ``dense_forward`` fails on them or differs
    from its own prediction. The model and the random state are left as they were.
    """
    kinds = dict.fromkeys(type(module) for module in segmentor.modules())
    _refuse(cls.__name__ for kind in kinds for cls in kind.__mro__)
    if not all(hasattr(segmentor, name) for name in ('extract_feat', 'decode_head')):
        raise InputError(
            f"{type(segmentor).__name__} can't be adapted: it lacks the `extract_feat` and "
            "`decode_head` of mmseg's EncoderDecoder."
        )
    if is_query_head(head := final_head(segmentor)) and head.num_classes < 2:
        raise InputError(
            f"{type(head).__name__} with num_classes=1 can't be adapted: mmseg makes no mask of "
            'its one score. It must be trained with the background as a class.'
        )
    check_normalises(segmentor)
    if images is None:
        return
    try:
        with evaluating(segmentor):
            check_gives_class_map(segmentor, images)
            _check_logits_are_stock(segmentor, images)
    except NotImplementedError as error:  # a compiled operator is missing
        raise InputError(f"The model can't run here. {error}") from error


def check_normalises(segmentor: nn.Module) -> None:
    """Refuse a model that has only mmengine's stand-in for a data preprocessor."""
    if type(segmentor.data_preprocessor) is BaseDataPreprocessor:
        raise InputError(f"The config's {type(segmentor).__name__} {NO_NORMALISATION}")


def has_own_decision(segmentor: nn.Module) -> bool:
    """Whether the model turns logits into classes by other code than mmseg's."""
    return any(
        getattr(type(segmentor), name, None) is not getattr(EncoderDecoder, name)
        for name in ('test_step', 'forward', 'predict', 'postprocess_result')
    )


@torch.no_grad()
def check_gives_class_map(segmentor: Any, images: Tensor) -> None:
    """Refuse a model whose own result for normalised ``images`` is not one class a pixel."""
    if has_own_decision(segmentor):
        shapes = dict.fromkeys(('ori_shape', 'img_shape', 'pad_shape'), images.shape[2:])
        with torch.random.fork_rng([images.device] if images.is_cuda else []):
            results = segmentor(images[:1], [SegDataSample(metainfo=shapes)], mode='predict')
        class_map(segmentor, results[0])


def class_map(segmentor: nn.Module, result: SegDataSample) -> Tensor:
    """The (H, W) classes in a result of the model's."""
    masks: Any = result.pred_sem_seg.data if 'pred_sem_seg' in result else ()
    if len(masks) != 1:
        raise InputError(
            f"The config's {type(segmentor).__name__} answers with {len(masks)} masks in "
            'pred_sem_seg, not with one map of classes. Multi-label models, where a pixel may have '
            'several classes, are not supported.'
        )
    return masks[0]


@torch.no_grad()
def _check_logits_are_stock(segmentor: Any, images: Tensor) -> None:
    devices = [images.device] if images.is_cuda else []
    with torch.random.fork_rng(devices):  # SegNeXt draws random numbers even at test time
        logits = dense_forward(segmentor, images).logits
    with torch.random.fork_rng(devices):
        logits, stock = beside_stock(segmentor, images, logits)
    # Loose enough for a GPU's kernels; a wrong output differs by its whole size.
    if logits.shape != stock.shape or (logits - stock).abs().max() > 0.01 * stock.abs().max():
        name = type(decode_heads(segmentor)[-1]).__name__
        raise InputError(
            f'The model predicts something other than the resized output of {name}. It needs an '
            f'adapter that returns the predicted logits: register a function under the name '
            f'{name!r} in mmhcl.seg.adapters.HEAD_ADAPTERS, as docs/models.md shows.'
        )


def _whole_state_dict(module: nn.Module, *args: Any, prefix: str = '', **options: Any) -> dict:
    """For a class that leaves out its frozen weights, as Rein's does. Copies need them all."""
    state = nn.Module.state_dict(module, *args, prefix=prefix, **options)
    saved = {value.data_ptr() for value in state.values() if torch.is_tensor(value)}
    for name, part in module.named_modules():  # a hook may have taken them out too
        own: dict[str, Any] = {}
        part._save_to_state_dict(own, f'{prefix}{name}.' if name else prefix, False)
        for key, value in own.items():
            if torch.is_tensor(value) and value.data_ptr() not in saved:
                state.setdefault(key, value)
    return state


def _refuse(class_names: Iterable[str]) -> None:
    found = set(class_names) - set(HEAD_ADAPTERS.module_dict)
    for class_name, (model, reason) in _REFUSED.items():
        if class_name in found:
            raise InputError(f"{model} ({class_name}) can't be adapted: it {reason}.")


def _offline(cfg: Any, keeps_files: bool) -> Any:
    """Copy a config, leaving out whatever would fetch weights, but for the files that it names."""

    def is_kept(value: Any) -> bool:
        return keeps_files or not _loads_weights(value)

    if isinstance(cfg, list | tuple):
        return type(cfg)(_offline(item, keeps_files) for item in cfg if is_kept(item))
    if not isinstance(cfg, Mapping):
        return cfg
    copy = {key: _offline(value, keeps_files) for key, value in cfg.items() if is_kept(value)}
    # timm's backbones download in their constructor, and do so by default.
    pretrained = cfg.get('pretrained', _default_of('pretrained', cfg.get('type')))
    if pretrained is True:
        copy['pretrained'] = False
    elif pretrained and not keeps_files:
        copy['pretrained'] = None
    if copy.get('checkpoint_path') and not keeps_files:
        copy['checkpoint_path'] = ''
    return copy


def _loads_weights(cfg: Any) -> bool:
    return isinstance(cfg, Mapping) and type_name(cfg) in _LOADERS_OF_WEIGHTS


def _default_of(argument: str, kind: Any) -> Any:
    cls = MODELS.get(kind) if isinstance(kind, str) else kind
    if not inspect.isclass(cls):
        return None
    parameter = inspect.signature(cls.__init__).parameters.get(argument)
    return None if parameter is None or parameter.default is parameter.empty else parameter.default
