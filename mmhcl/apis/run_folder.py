"""The folder that ``adapt`` writes, and the care that it loses nothing."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmengine import Config

from mmhcl.errors import InputError
from mmhcl.hooks.checkpoint import last_saved_run
from mmhcl.io.atomic import write_text
from mmhcl.io.config_text import config_text

HEADER = '# Written by mmhcl adapt. Repeat the run with tools/train.py.\n'
# These may change on resume: files move (their content is checked), and so do machines.
MOVABLE = (
    'source_checkpoint',
    'images',
    'ignore_mask',
    'cache_dir',
    'batch_size',
    'num_workers',
    'pin_memory',
    'loss_scale',
)
RESUMED_AS_IS = (
    'model',
    'train_dataloader',
    'train_cfg',
    'param_scheduler',
    'custom_hooks',
    'randomness',
)


class RunFolder:
    """``adapted.pth``, ``config.py`` and the report, with logs and checkpoints under ``run``."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.adapted = path / 'adapted.pth'
        self.config = path / 'config.py'
        self.work_dir = path / 'run'
        self.results = [self.adapted, path / 'report.html', path / 'report.json']

    def check(self, config: Path, checkpoint: Path, images: Path, may_reuse: bool) -> None:
        """Stop if the run would overwrite anything but, when asked to, an earlier run."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f'The output folder {self.path} is a file.')
        if images.is_dir() and self.path.resolve().is_relative_to(images.resolve()):
            raise InputError(f'The output folder {self.path} is among the images. Choose another.')
        files = (*self.results, self.config)
        outputs = [p.resolve() for p in (*files, *map(self._set_aside, files), self.work_dir)]
        for given in (config, checkpoint, images):
            if any(given.resolve().is_relative_to(output) for output in outputs):
                raise InputError(f'The run would overwrite its input {given}. Use another --out.')
        ours = self.config.is_file() and self.config.read_bytes().startswith(HEADER.encode())
        for path in (self.config, self.work_dir):
            if path.exists() and not ours:
                raise InputError(f'{path} exists and is not from mmhcl adapt. Use another --out.')
        if not may_reuse and (self.is_started or any(path.exists() for path in self.results)):
            raise InputError(
                f'{self.path} holds an earlier run. Go on with --resume, replace it with '
                '--overwrite, or use another --out.'
            )

    @property
    def is_started(self) -> bool:
        return last_saved_run(self.work_dir) is not None

    def check_same_run(self, cfg: Config) -> None:
        """Stop if ``cfg`` isn't the run that is to be resumed."""
        if not self.config.is_file():
            raise InputError(f'Cannot resume the run in {self.path}: {self.config} is gone.')
        stored = Config.fromfile(str(self.config), import_custom_modules=False)
        before, now = (dict(_leaves(_settings(one))) for one in (stored, cfg))
        for key in {**before, **now}:
            if before.get(key) != now.get(key) and key.split('.')[-1] not in MOVABLE:
                raise InputError(
                    f'Cannot resume the run in {self.path}: its {key} was {before.get(key)}, not '
                    f'{now.get(key)}. Give the same model, images and options, or --overwrite.'
                )

    def begin(self, cfg: Config) -> None:
        """Make way for a run of ``cfg``. Earlier results stay until it has its own."""
        if self.work_dir.exists():
            shutil.rmtree(self.work_dir)
        if self.adapted.exists():  # its name would tell that the new run is finished
            for path in (*self.results, self.config):
                if path.exists():
                    path.replace(self._set_aside(path))
        self.write_config(cfg)

    def end(self) -> None:
        """Remove the results that the finished run replaces."""
        for path in (*self.results, self.config):
            self._set_aside(path).unlink(missing_ok=True)

    @staticmethod
    def _set_aside(path: Path) -> Path:
        return path.with_name(f'replaced_{path.name}')

    def write_config(self, cfg: Config) -> None:
        try:
            write_text(self.config, HEADER + config_text(cfg.to_dict()))
        except OSError as error:
            raise InputError(f'Cannot write to {self.path}: {error.strerror}.') from error


def _settings(cfg: Config) -> dict:
    optimising = {key: value for key, value in cfg.optim_wrapper.items() if key != 'type'}
    return {key: cfg[key] for key in RESUMED_AS_IS} | dict(optim_wrapper=optimising)


def _leaves(value: Any, key: str = '') -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping | list | tuple):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, f'{key}.{name}'.lstrip('.'))
    else:
        yield key, config_text(dict(value=value)).removeprefix('value = ').strip()
