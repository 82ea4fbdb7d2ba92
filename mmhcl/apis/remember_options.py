"""``--remember`` and ``--old-images``, as settings of the hook that remembers."""

from pathlib import Path

from mmengine import Config, ConfigDict

from mmhcl.errors import InputError
from mmhcl.hooks.remember import RememberHook
from mmhcl.io.paths import PathLike, absolute_path
from mmhcl.seg.data.datasets import TargetImages
from mmhcl.student.remembering.looks import read_looks
from mmhcl.student.remembering.old_images import open_old_images

from .options import hook_settings
from .run_folder import RunFolder
from .source import Source
from .teaching_options import teacher_settings


def set_remembering(cfg: Config, remember: bool | None, old_images: PathLike | None) -> None:
    """Put the options that were given into the config. Old images imply remembering."""
    hook = hook_settings(cfg, RememberHook)
    if not remember and old_images is None:
        if hook and remember is False:  # a recipe's, or a stored run's
            cfg.custom_hooks.remove(hook)
        return
    if hook is None:
        hook = ConfigDict(type='RememberHook')
        if view := (teacher_settings(cfg) or {}).get('view'):
            hook.view = view.copy()
        cfg.custom_hooks.append(hook)
    if old_images is not None:
        images = str(absolute_path(old_images))
        hook.old_images = {**(hook.get('old_images') or {}), 'images': images}


def check_remembering(
    cfg: Config, source: Source, targets: TargetImages, folder: RunFolder, resume: bool
) -> None:
    """Stop, before an earlier run is touched, if the old sites' record or images can't serve."""
    if (hook := hook_settings(cfg, RememberHook)) is None:
        return
    read_looks(source.meta, str(source.checkpoint), targets.channels)
    if not isinstance(settings := hook.get('old_images'), dict):
        return
    folder.check(Path(settings['images']))
    old = open_old_images(cfg, settings, targets)
    folder.check_inputs(old.paths)
    is_finished = resume and folder.adapted.exists()
    if is_finished and folder.read_record().get('old_images_fingerprint') != old.fingerprint:
        raise InputError(f'The run in {folder.path} had other old images.')
