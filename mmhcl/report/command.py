"""The ``mmhcl evaluate`` command that checks a run."""

import os
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmhcl.images.masks import parse_nodata
from mmhcl.io.paths import PathLike, user_path
from mmhcl.io.settings import leaves

from .paths import seen_from

LABELS_FOLDER = 'check_labels'


@dataclass
class EvaluateCommand:
    """``dataset`` holds the settings of the run's images."""

    folder: Path  # the report's
    config: PathLike | None
    cfg_options: Mapping[str, Any]
    adapted: Path
    source: PathLike | None
    dataset: Mapping[str, Any]
    label_format: str | None = None
    label_map: PathLike | None = None

    def anywhere(self) -> str:
        """With absolute paths, for the log."""
        return self._text(lambda path: os.path.abspath(user_path(path)))

    def from_the_report(self) -> str:
        """To run in the report's folder. A path that can't be given from there is in capitals."""
        return self._text(lambda path: seen_from(self.folder, path))

    def _text(self, spell: Callable[[PathLike], str | None]) -> str:
        def show(path: PathLike | None, blank: str) -> str:
            return (path and spell(path)) or blank

        words = ['mmhcl', 'evaluate', show(self.config, 'CONFIG'), show(self.adapted, 'ADAPTED')]
        words += [show(self.dataset.get('images'), 'IMAGES')]
        words += [show(self.folder / LABELS_FOLDER, LABELS_FOLDER), '--skip-unlabelled']
        words += ['--label-format', self.label_format] if self.label_format else []
        for flag, path, blank in (
            ('--against', self.source, 'SOURCE'),
            ('--label-map', self.label_map, 'LABEL_MAP'),
            ('--ignore-mask', self.dataset.get('ignore_mask'), 'MASK'),
        ):
            words += [flag, show(path, blank)] if path else []
        if (nodata := self.dataset.get('nodata')) is not None:
            words += ['--nodata', ','.join(map(repr, parse_nodata(nodata).tolist()))]
        if (tiles := self.dataset.get('tiles')) is not None:
            words.append('--tiles' if tiles else '--no-tiles')
        words += ['--cfg-options'] if self.cfg_options else []
        for key, value in leaves(self.cfg_options):  # KEY=VALUE has no dicts
            is_path = isinstance(value, str | os.PathLike) and os.path.isabs(value)
            words.append(f'{key}={show(value, "PATH") if is_path else value}'.replace("'", ''))
        return shlex.join(words)
