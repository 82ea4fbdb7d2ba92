"""``--labels`` and its options, as settings of the hook that teaches."""

from mmengine import Config

from mmhcl.errors import InputError
from mmhcl.hooks.teachers import build_labelled, check_same_labels
from mmhcl.io.paths import absolute_path
from mmhcl.seg.data.datasets import TargetImages

from .arguments import PlanOptions
from .run_folder import RunFolder
from .source import Source
from .teaching_options import teacher_settings


def set_labels(cfg: Config, asked: PlanOptions, source: Source) -> None:
    """Put the options into the run's config. The source's config says how labels are read."""
    hook = teacher_settings(cfg)
    if asked.labels is None:
        if hook and hook.get('labelled'):
            raise InputError('This run learns from labels. Name their folder with --labels.')
        return
    if hook is None:
        raise InputError('--labels needs a method with teachers, as the default.')
    hook.labelled = {
        **(hook.get('labelled') or {}),
        'type': 'LabelledImages',
        'labels': str(absolute_path(asked.labels)),
        'label_format': asked.label_format,
        'label_map': asked.label_map and str(absolute_path(asked.label_map)),
        'config': str(source.config),
        'cfg_options': dict(source.options),
    }
    if asked.reviewed:
        hook.labelled.reviewed = True


def check_labels(
    cfg: Config, source: Source, targets: TargetImages, folder: RunFolder, resuming: bool
) -> None:
    """Read the labels before anything is written. A finished run's must not have changed."""
    hook = teacher_settings(cfg)
    if not (hook and hook.get('labelled')):
        return
    labelled = build_labelled(hook.labelled)
    folder.check_inputs([absolute_path(labelled.labels)])  # such as the run's own to_label.zip
    labels = labelled.read(targets, cfg, source.meta, resuming=resuming)
    is_finished = resuming and folder.adapted.exists()
    if is_finished and cfg.train_cfg.max_iters and (report := folder.read_report()):
        check_same_labels(labels, report.get('labels'), folder.path)
