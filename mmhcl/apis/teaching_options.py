"""Options such as ``--prior`` and ``--groups``, as settings of the teachers."""

from pathlib import Path

from mmengine import Config, ConfigDict
from mmengine.dist import all_gather_object
from mmengine.registry import MODELS

from mmhcl.engine.run_config import resolve
from mmhcl.errors import InputError, building
from mmhcl.hooks.origin import OriginHook
from mmhcl.hooks.teachers import TeacherHook, open_profile
from mmhcl.io.paths import PathLike, absolute_path
from mmhcl.priors import PriorUnavailable
from mmhcl.recipes import PRIOR
from mmhcl.seg.data.datasets import TargetImages

from .arguments import PlanOptions
from .options import hook_settings


def teacher_settings(cfg: Config) -> ConfigDict | None:
    """The config of the run's ``TeacherHook``, if it has one."""
    return hook_settings(cfg, TeacherHook)


def set_teaching(cfg: Config, asked: PlanOptions) -> None:
    """Put the options that were given into the config."""
    prior, scale, despite_doubts = asked.prior, asked.scale, asked.despite_doubts
    hook, without = teacher_settings(cfg), isinstance(prior, str) and prior.lower() == 'none'
    if not asked.history and (origin := hook_settings(cfg, OriginHook)):
        cfg.custom_hooks.remove(origin)
    if hook is None:
        is_asked = scale is not None or despite_doubts or asked.profile or asked.groups
        if is_asked or not (prior is None or without):
            raise InputError(
                '--prior, --profile, --scale, --groups and --despite-doubts need a method with '
                'teachers, as the default.'
            )
        return
    if asked.profile:
        hook.profile = str(absolute_path(asked.profile))
    if asked.groups:
        hook.groups = asked.groups
    if despite_doubts:
        hook.despite_doubts = True
    if scale is not None:
        hook.scale = float(scale)
    present = hook.setdefault('prior', dict(PRIOR)) or {}
    if without and present.get('type', 'NoPrior') != 'NoPrior':
        hook.prior = None
    elif prior is not None and not without:
        if present.get('name') != (name := prior_name(prior)):
            hook.prior = dict(type='DINOv2Prior', name=name)
        elif present.get('optional') and not present.get('revision'):  # a resumed run's is pinned
            hook.prior.optional = False


def prior_name(prior: PathLike) -> str:
    """A folder's absolute path, or else a name on the hub."""
    folder = Path(prior).expanduser()
    return str(folder.absolute() if str(prior) and folder.exists() else prior)


def check_profile(cfg: Config, targets: TargetImages) -> None:
    """Stop before any work, unless a profile suits the model, the images and the pinned prior."""
    hook = teacher_settings(cfg)
    if hook and hook.get('profile'):
        classes = targets.metainfo['classes']
        open_profile(hook.profile, classes, targets.channels, hook.get('prior', PRIOR))


def pin_prior(cfg: Config) -> None:
    """Fetch the prior before the run, so that its config records the one that was used."""
    hook = teacher_settings(cfg)
    if hook is None or not hook.get('prior') or not cfg.train_cfg.max_iters:
        return
    with building('the prior'):
        prior = MODELS.build(hook.prior)
    # Every rank fetches it, so that none waits for a slow download in a collective that times out.
    try:
        pinned = {**hook.prior, **prior.pin()}
    except PriorUnavailable as error:
        pinned = dict(type='NoPrior', reason=str(error))
    pinned = min(all_gather_object(pinned), key=lambda one: one['type'] != 'NoPrior')
    if pinned['type'] == 'NoPrior' and not prior.optional:
        raise PriorUnavailable(pinned['reason'])
    hook.prior = pinned
    resolve(cfg)
