"""The folder that ``adapt`` writes, and the care that it loses nothing."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from mmengine import Config

from mmhcl.engine.run_config import HEADER, upgrade
from mmhcl.errors import InputError
from mmhcl.hooks.checkpoint import last_saved_run
from mmhcl.io.atomic import atomic_path
from mmhcl.io.config_text import config_text
from mmhcl.io.paths import real_path
from mmhcl.io.seals import SEAL, check_replaceable, is_untouched, sealed
from mmhcl.io.wording import cause
from mmhcl.teaching.grouping import MAX_GROUPS

# What mmengine and the hooks put in a work directory: checkpoints, logs, and a copy of the config.
_WORK = re.compile(
    r'\..*|(iter_\d+|labelled|best_.*)\.pth|last_checkpoint|\d{8}_\d{6}(\.py)?|config\.py'
)


class RunFolder:
    """``adapted.pth``, ``config.py`` and the report, with logs and checkpoints under ``run``."""

    def __init__(self, path: Path, adds_classes: bool = False) -> None:
        self.path = path
        self.adapted = path / 'adapted.pth'
        self.config = path / 'config.py'
        self.work_dir = path / 'run'
        self.stock_config = path / 'adapted.py'
        self.resized_config = path / 'resized.py'
        self.to_label = path / 'to_label.zip', path / 'to_label.json'
        self.group_lists = [path / f'group_{at + 1}.txt' for at in range(MAX_GROUPS)]
        #: Each file, with the kind of its seal.
        self.results = {
            self.adapted: 'weights',
            path / 'report.html': 'page',
            path / 'report.json': 'report',
            self.to_label[0]: 'drafts',
            self.to_label[1]: 'coco',
        }
        # Only some runs write these. To the others, a user's file of that name is no obstacle.
        kinds = dict.fromkeys((self.stock_config, self.resized_config), 'config')
        for file, kind in (kinds | dict.fromkeys(self.group_lists, 'list')).items():
            is_due = adds_classes and file == self.stock_config
            if is_due or any(is_untouched(one, kind) for one in (file, self._set_aside(file))):
                self.results[file] = kind
        self._files = {**self.results, self.config: 'config'}

    def check(self, images: Path, others: Sequence[Path] = ()) -> None:
        """Stop if the run would write among its images, or over its inputs."""
        if os.path.isdir(images) and real_path(self.path).is_relative_to(real_path(images)):
            raise InputError(f'The output folder {self.path} is among the images. Choose another.')
        self.check_inputs([images, *others])

    def check_contents(self, resume: bool, overwrite: bool) -> None:
        """Stop if the run would replace anything but, when asked to, an untouched earlier run."""
        ours = self.config.is_file() and self.config.read_bytes().startswith(HEADER.encode())
        for path in (self.config, self.work_dir):
            if path.exists() and not ours:
                raise InputError(f'{path} exists and is not from mmhcl adapt. Use another --out.')
        if not (resume or overwrite) and (self.is_started or any(map(Path.exists, self.results))):
            raise InputError(
                f'{self.path} holds an earlier run. Go on with --resume, replace it with '
                '--overwrite, or use another --out.'
            )
        if resume and self.adapted.exists():  # it is finished, and nothing is replaced
            return
        if resume and self.is_started:
            for path, kind in self.results.items():
                check_replaceable(path, kind)
        else:
            self._check_new_run()

    def _check_new_run(self) -> None:
        moves = self._moves()
        for path, kind in self._files.items():
            if path not in moves or moves[path] == self._set_aside(path):
                check_replaceable(path, kind)
            if path in moves:
                check_replaceable(moves[path], kind)
        for path in self.work_dir.glob('*'):
            if not _WORK.fullmatch(path.name):
                raise InputError(f'A new run would delete {path}. Move it, or use another --out.')

    def check_inputs(self, inputs: Iterable[Path]) -> None:
        files = self._files
        outputs = {real_path(p) for p in (*files, *map(self._set_aside, files), self.work_dir)}
        for given in inputs:
            if not outputs.isdisjoint((real := real_path(given), *real.parents)):
                raise InputError(f'The run would overwrite its input {given}. Use another --out.')

    @property
    def is_started(self) -> bool:
        return last_saved_run(self.work_dir) is not None

    @property
    def last_state(self) -> Path | None:
        """The result of a finished run, or else the checkpoint to go on from."""
        return self.adapted if self.adapted.exists() else last_saved_run(self.work_dir)

    def read_record(self) -> dict:
        """What ``adapted.pth`` says of its run. No weight is read."""
        return torch.load(self.adapted, 'meta', weights_only=True)['meta']['mmhcl']

    def read_config(self) -> Config:
        try:
            cfg = Config.fromfile(str(self.config), import_custom_modules=False)
        except Exception as error:  # a config is a program
            fault = f'is damaged ({cause(error)})' if self.config.exists() else 'is gone'
            raise InputError(f'Cannot resume the run: {self.config} {fault}.') from error
        upgrade(cfg)
        return Config(cfg.to_dict())

    def read_report(self) -> dict | None:
        path = self.path / 'report.json'
        return json.loads(path.read_bytes()) if path.is_file() else None

    def begin(self, cfg: Config) -> None:
        """Make way for a run of ``cfg``. Earlier results stay until it has its own."""
        self._check_new_run()  # again, since the images may have taken long
        if self.work_dir.exists():
            shutil.rmtree(self.work_dir)
        for path, new_path in self._moves().items():
            path.replace(new_path)
        self.write_config(cfg)

    def end(self) -> None:
        """Remove the results that the finished run replaces."""
        for path, kind in self._files.items():
            if is_untouched(self._set_aside(path), kind):
                self._set_aside(path).unlink()

    def _moves(self) -> dict[Path, Path]:
        """Where the files of an earlier run go. ``adapted.pth`` would tell that this is finished.

        Nothing shows whether an older release's files have been changed, so they are kept for good.
        """
        is_older = self.config.is_file() and not SEAL.search(self.config.read_bytes())
        leaving = self._files if self.adapted.exists() else [self.config] if is_older else []
        return {
            path: path.with_name(f'earlier_{path.name}')
            if is_older and not is_untouched(path, self._files[path])
            else self._set_aside(path)
            for path in leaving
            if path.exists()
        }

    @staticmethod
    def _set_aside(path: Path) -> Path:
        return path.with_name(f'replaced_{path.name}')

    def write_config(self, cfg: Config) -> None:
        text = HEADER + config_text(cfg.to_dict())
        with atomic_path(self.config) as scratch:
            scratch.write_bytes(sealed(text.encode(errors='backslashreplace'), 'config'))
