"""The ``config.py`` that a run stores: its version, its resolved arguments and its migration.

Every argument of mmhcl's classes is written out, so their defaults are free to improve.
"""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

from mmengine import Config
from mmengine.registry import DATASETS, HOOKS, LOOPS, MODELS

from mmhcl.errors import InputError
from mmhcl.io.wording import tell
from mmhcl.registry import METHODS

FORMAT_VERSION = 2
HEADER = '# Written by mmhcl adapt. Repeat the run with tools/train.py.\n'
RETIRED_RECIPES = {'default-v1': 'default'}
RETIRED_RULES = 'SupportRule', 'BurdenRule'
# The classes of settings that need name none, by their key.
IMPLIED_TYPES = dict(
    hisnce='HisNCELoss',
    hisst='HisSTLoss',
    dice='ClassDiceLoss',
    contrast='ClassContrastLoss',
    distillation='DistillationLoss',
    rehearsal='Rehearsal',
    teachers='SourceTeacher',
)
# Version 1 stored only overrides, so it leans on the defaults of its time. These have changed.
VERSION_1_DEFAULTS: dict[str, dict[str, Any]] = dict(
    TeacherHook=dict(
        signals=[dict(type='SteadinessSignal'), dict(type='CertaintySignal')],
        prior=None,
        scale=1.0,
        edges=0.0,
    ),
    ImitationHook=dict(steps=800, rate=0.006),
    RememberHook=dict(rehearsal=None),
    RandomCropView=dict(flip=True),
    TaughtHCL=dict(mix=None, dice=None, hisnce_probability=1.0, hisst=None, augment=None),
)
VERSION_1_TEACHERS = [
    dict(restore=look, norm_amount=amount) for look in ('norms', 'inputs') for amount in (0.0, 1.0)
]
NONE_MEANT_ON = dict(
    HCL=('hisnce', 'hisst'), HCID=('hisnce',), HCCD=('hisst',), ReferenceHCL=('contrast',)
)


def resolve(cfg: Config) -> None:
    """Write the version, and each argument that the config leaves to a default."""
    cfg.model.method = _resolved(cfg.model.method)
    cfg.model.view = _resolved(cfg.model.view, 'RandomCropView')
    cfg.train_cfg = _resolved(cfg.train_cfg)
    cfg.custom_hooks = _resolved(cfg.custom_hooks)
    cfg.default_hooks = {name: _resolved(hook) for name, hook in cfg.default_hooks.items()}
    cfg.format_version = FORMAT_VERSION


def upgrade(cfg: Config) -> None:
    """Bring a stored config to today's version. One that a user wrote is left as it is."""
    version = cfg.get('format_version', 1 if HEADER in (cfg.text or '') else FORMAT_VERSION)
    if version == 1:
        _upgrade_version_1(cfg)
        resolve(cfg)
    elif version != FORMAT_VERSION:
        raise InputError(f'The config {cfg.filename} is from a newer mmhcl. Upgrade mmhcl.')


def _upgrade_version_1(cfg: Config) -> None:
    for settings in (cfg.model.method, cfg.model.view, *cfg.custom_hooks):
        defaults = VERSION_1_DEFAULTS.get(settings.get('type', 'RandomCropView'), {})
        settings.update({**copy.deepcopy(defaults), **settings})
    _drop_what_did_nothing(cfg.model.method)
    for hook in cfg.custom_hooks:
        if hook.type == 'RememberHook':
            hook.rehearsal = {'hisnce': None, **(hook.rehearsal or {})}
            _drop_what_did_nothing(hook.rehearsal)
        if hook.type == 'TeacherHook':
            _replace_old_rule(hook)
            if hook.get('min_support', 0) is None:  # today's rule knows only today's teachers
                hook.setdefault('teachers', copy.deepcopy(VERSION_1_TEACHERS))
        if hook.type in ('TeacherHook', 'RememberHook') and hook.get('view'):
            hook.view.pop('flip', None)  # the model's view says that now
    cfg.train_dataloader.dataset.legacy = True  # its windows must stay those of its labels
    if isinstance(cfg.get('recipe'), str):
        cfg.recipe = RETIRED_RECIPES.get(cfg.recipe, cfg.recipe)


def _drop_what_did_nothing(method: Any) -> None:
    kind = method.get('type')
    for key in NONE_MEANT_ON.get(kind, ()):
        if method.get(key) is None:
            method.pop(key, None)
    for loss in filter(None, map(method.get, ('hisnce', 'contrast'))):
        if loss.get('reliability') is None:
            loss.pop('reliability', None)
    if kind == 'ReferenceHCL':
        method.update(hisnce=None, hisst=None, dice=None)
    if kind == 'TaughtHCL' and 'labels' in method:
        method.mix = None


def _replace_old_rule(hook: Any) -> None:
    """``SupportRule`` was the default, and always gave the student the target's statistics."""
    if (rule := (hook.get('rule') or dict(type='SupportRule'))['type']) not in RETIRED_RULES:
        return
    hook.pop('rule', None)
    if hook.get('min_support', 0) is not None:
        hook.pop('min_support', None)  # its unit was another
        tell(
            f'This config is for {rule}, which is retired. Labels that its run has saved are kept. '
            "Without them, today's rule decides."
        )
    elif rule == 'SupportRule':
        hook.moves_statistics = True


def _resolved(value: Any, implied: str | None = None) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_resolved(item, implied) for item in value)
    if not isinstance(value, Mapping) or not (kind := _our_class(value.get('type', implied))):
        return copy.deepcopy(value)
    settings = dict(value)
    for key, default in defaults_of(kind).items():
        given = settings.setdefault(key, default)
        if isinstance(default, Mapping) and 'type' not in default and isinstance(given, Mapping):
            settings[key] = {**default, **given}  # as the classes merge them
    return {key: _resolved(item, IMPLIED_TYPES.get(key)) for key, item in settings.items()}


def defaults_of(kind: type) -> dict[str, Any]:
    """With those that it hands on as ``**kwargs``, but for None, which it may replace itself."""
    found: dict[str, Any] = {}
    for base in (base for base in kind.__mro__[:-1] if '__init__' in vars(base)):
        parameters = inspect.signature(vars(base)['__init__']).parameters.values()
        own = {one.name: one.default for one in parameters if one.default is not one.empty}
        is_inherited = vars(base)['__init__'] is not kind.__init__  # type: ignore[misc]
        found = {k: v for k, v in own.items() if v is not None or not is_inherited} | found
        if not any(one.kind is one.VAR_KEYWORD for one in parameters):
            break
    return found


def _our_class(name: Any) -> type | None:
    for registry in (METHODS, HOOKS, LOOPS, MODELS, DATASETS):
        kind = registry.module_dict.get(name) if isinstance(name, str) else None
        if kind and kind.__module__.startswith('mmhcl.'):
            return kind
    return None
