"""``mmhcl profile``, at the end of a stock training run."""

import tempfile
from pathlib import Path

import torch
from mmengine import Config
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmhcl.errors import InputError
from mmhcl.io.config_text import config_text

from .profile import check_destination, load_prior, profile

# What says how a model is built and fed, and how its labels are read.
KEYS = ('default_scope', 'custom_imports', 'model', 'data_preprocessor', 'train_dataloader')


@HOOKS.register_module()
class ProfileHook(Hook):
    """Writes a profile of the final weights, measured on the validation set.

    Args:
        out: The file; ``profile.safetensors`` in the work directory by default.
        prior: A DINOv2's name or folder, or the config of any prior; by default the recipe's.
    """

    priority = 'LOWEST'  # the last checkpoint is safe by then

    def __init__(self, out: str | None = None, prior: str | dict | None = None) -> None:
        self.out, self.prior = out, prior

    @master_only
    def before_train(self, runner: Runner) -> None:
        """Fail now, and not after days of training."""
        _validation_files(runner)
        check_destination(self._path(runner))
        with torch.random.fork_rng(devices=[]):  # the training must not depend on this hook
            load_prior(self.prior, torch.device('cpu'))

    @master_only
    def after_train(self, runner: Runner) -> None:
        model = runner.model.module if is_model_wrapper(runner.model) else runner.model
        stock = runner.cfg.to_dict()
        settings = {key: stock[key] for key in KEYS if key in stock}
        settings['test_dataloader'] = stock['val_dataloader']
        images, labels = _validation_files(runner)
        meta = dict(dataset_meta=runner.val_dataloader.dataset.metainfo)
        with tempfile.TemporaryDirectory(prefix='mmhcl-profile-') as scratch:
            config, weights, listing = (Path(scratch, x) for x in ('a.py', 'a.pth', 'a.txt'))
            config.write_text(config_text(Config(settings).to_dict()), 'utf-8')
            torch.save(dict(state_dict=model.state_dict(), meta=meta), weights)
            listing.write_text('\n'.join(images), 'utf-8')
            device = str(next(model.parameters()).device)
            out = self._path(runner)
            profile(config, weights, listing, labels, out=out, prior=self.prior, device=device)

    def _path(self, runner: Runner) -> Path:
        return Path(self.out or Path(runner.work_dir, 'profile.safetensors'))


def _validation_files(runner: Runner) -> tuple[list[str], Path]:
    """Its images, and the folder of their labels."""
    dataset = runner.val_dataloader.dataset if runner.cfg.get('val_dataloader') else None
    labels = getattr(dataset, 'data_prefix', {}).get('seg_map_path')
    if dataset is None or not labels:
        raise InputError(
            'ProfileHook needs a val_dataloader over one dataset with a seg_map_path. Give one, or '
            'run mmhcl profile after the training.'
        )
    paths = (dataset.get_data_info(index)['img_path'] for index in range(len(dataset)))
    return [str(Path(path).absolute()) for path in paths], Path(labels)
