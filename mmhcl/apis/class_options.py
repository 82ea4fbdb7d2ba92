"""``--add-class``, as a setting of the run's model, and the stock config that results."""

import os
from dataclasses import asdict

from mmengine import Config
from mmengine.dist import master_only

from mmhcl.io.config_text import config_text
from mmhcl.io.seals import write_sealed
from mmhcl.io.wording import abridge, say

from .run_folder import RunFolder
from .source import Source

HEADER = '# Written by mmhcl adapt --add-class: the stock config of adapted.pth.\n'


def set_added_classes(cfg: Config, source: Source) -> None:
    """The run's segmentor is the wider one already. This lets the source load into it."""
    cfg.model.pop('added_classes', None)
    if source.added:
        cfg.model.added_classes = asdict(source.added)
        _stock_text(source)  # stops now, if it can't be written


@master_only
def write_stock_config(folder: RunFolder, source: Source) -> None:
    if source.added is None:
        return
    if not os.path.lexists(folder.stock_config):
        write_sealed(folder.stock_config, _stock_text(source), 'config')
    say(f'With {abridge(source.added.names)}, adapted.pth needs this config: {folder.stock_config}')


def _stock_text(source: Source) -> str:
    settings = source.cfg.to_dict()
    return HEADER + config_text({k: v for k, v in settings.items() if str(k).isidentifier()})
