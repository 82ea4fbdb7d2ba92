"""The stock configs that some runs hand over: one with added classes, or one that resizes."""

import os
from dataclasses import asdict

from mmengine import Config
from mmengine.dist import master_only

from mmhcl.io.config_text import config_text
from mmhcl.io.seals import is_untouched, write_sealed
from mmhcl.io.wording import abridge, say
from mmhcl.seg.configs.resizing import resized_config

from .run_folder import RunFolder
from .source import Source

WIDER = '# Written by mmhcl adapt --add-class: the stock config of adapted.pth.\n'
RESIZING = '# Written by mmhcl adapt: your config, with a Resize. It is for your own checkpoint.\n'


def set_added_classes(cfg: Config, source: Source) -> None:
    """The run's segmentor is the wider one already. This lets the source load into it."""
    cfg.model.pop('added_classes', None)
    if source.added:
        cfg.model.added_classes = asdict(source.added)
        _text(source.cfg)  # stops now, if it can't be written


@master_only
def write_stock_config(folder: RunFolder, source: Source) -> None:
    if source.added:
        _write_wider(folder, source, abridge(source.added.names))
    # Where training gained nothing, resizing still may, unless the images are in doubt.
    elif (report := folder.read_report()) and (
        report['verdict'] == 'adapted' or not report.get('doubts')
    ):
        _write_resizing(folder, source, report.get('scale', 1))


def _write_wider(folder: RunFolder, source: Source, names: str) -> None:
    if not os.path.lexists(folder.stock_config):
        write_sealed(folder.stock_config, WIDER + _text(source.cfg), 'config')
    say(f'With {names}, adapted.pth needs this config: {folder.stock_config}')


def _write_resizing(folder: RunFolder, source: Source, scale: float) -> None:
    if scale == 1:
        return
    if not os.path.lexists(path := folder.resized_config):
        write_sealed(path, RESIZING + _text(resized_config(source.cfg, scale)), 'config')
    if is_untouched(path, 'config'):
        say(
            f'To resize instead, deploy {path} with {source.checkpoint}. The model then works on '
            f'{scale**2:.2g} times the pixels. adapted.pth is for your unchanged config.'
        )


def _text(cfg: Config) -> str:
    return config_text({k: v for k, v in cfg.to_dict().items() if str(k).isidentifier()})
