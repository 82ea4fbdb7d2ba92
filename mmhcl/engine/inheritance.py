"""What a hand-written config takes from the source's training, whose settings it has replaced."""

from mmengine import Config

from mmhcl import compat
from mmhcl.seg.configs.dataloaders import dataset_configs
from mmhcl.seg.configs.files import read_config_file
from mmhcl.seg.configs.mirroring import training_mirror
from mmhcl.seg.configs.reading import train_pipeline
from mmhcl.seg.models.freezing import freeze, frozen_in_training
from mmhcl.student.segmentor import AdaptiveSegmentor
from mmhcl.views import Mirror, RandomCropView


def source_bases(cfg: Config) -> dict[str, Config]:
    """The bases that describe the source model or its training, the nearest first."""
    found = {}
    for path in reversed(compat.config_files(cfg)[:-1]):
        base = read_config_file(path)
        trained = dict(dataset_configs(base)).get('train', {})
        kinds = {(base.get('model') or {}).get('type'), trained.get('type')} - {None}
        if kinds and not kinds & {'AdaptiveSegmentor', 'TargetImages'}:
            found[path] = base
    return found


def follow_source(cfg: Config, model: AdaptiveSegmentor) -> None:
    """Mirror and freeze as the source's training did, where the run's config doesn't say."""
    bases, view = source_bases(cfg).values(), cfg.model.get('view') or {}
    if type(model.view) is RandomCropView and view.get('flip', True):
        # The variable may be a leftover that the source's dataloader didn't use.
        pipeline = next(filter(None, map(train_pipeline, bases)), cfg.get('train_pipeline') or ())
        cfg.model.view = view = {**training_mirror(pipeline), **view}
        model.view.mirror = Mirror(view['swap_seg_labels'] or ()) if view['flip'] else None
    if 'frozen' not in cfg.model and not (cfg.get('optim_wrapper') or {}).get('paramwise_cfg'):
        wrapper = next(filter(None, (base.get('optim_wrapper') for base in bases)), None)
        if names := frozen_in_training(dict(model=model.segmentor_cfg, optim_wrapper=wrapper)):
            cfg.model.frozen = names
            freeze(model.dense.segmentor, names)
