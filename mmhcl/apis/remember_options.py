"""``--remember`` and ``--old-images``, as settings of the hook that remembers."""

from pathlib import Path

from mmengine import Config, ConfigDict

from mmhcl.errors import InputError
from mmhcl.hooks.remember import RememberHook
from mmhcl.io.checkpoint import read_checkpoint
from mmhcl.io.paths import PathLike, user_path
from mmhcl.remembering import read_looks
from mmhcl.remembering.old_images import open_old_images
from mmhcl.seg.data.datasets import TargetImages

from .options import hook_settings
from .run_folder import RunFolder
from .teaching_options import teacher_settings


def set_remembering(cfg: Config, remember: bool, old_images: PathLike | None) -> None:
    """Put the options that were given into the config. Old images imply remembering."""
    if not remember and old_images is None:
        return
    if old_images is not None and not str(old_images):
        raise InputError('--old-images is empty. Give a folder or a list file.')
    if (hook := hook_settings(cfg, RememberHook)) is None:
        # Distillation ties the answers alone. Tying the features too keeps more of the old site.
        hook = ConfigDict(type='RememberHook', rehearsal=dict(hisnce=dict(loss_weight=0.03)))
        if view := (teacher_settings(cfg) or {}).get('view'):
            hook.view = view.copy()
        cfg.custom_hooks.append(hook)
    if old_images is not None:
        images = str(user_path(old_images).absolute())
        hook.old_images = {**(hook.get('old_images') or {}), 'images': images}


def check_remembering(cfg: Config, targets: TargetImages, folder: RunFolder, resume: bool) -> None:
    """Stop, before an earlier run is touched, if the old sites' record or images can't serve."""
    if (hook := hook_settings(cfg, RememberHook)) is None:
        return
    source = cfg.model.source_checkpoint
    read_looks(read_checkpoint(source).meta, source, targets.channels)
    if not isinstance(settings := hook.get('old_images'), dict):
        return
    folder.check(Path(settings['images']), [], may_reuse=True)
    old = open_old_images(cfg, settings, targets)
    folder.check_inputs(old.paths)
    if resume and folder.adapted.exists():
        record = read_checkpoint(folder.adapted).meta['mmhcl']
        if record.get('old_images_fingerprint') != old.fingerprint:
            raise InputError(f'The run in {folder.path} had other old images.')
