"""A list of each group's images, so that it can be adapted to alone."""

import os
import shlex

from mmengine.dist import master_only

from mmhcl.io.seals import is_untouched, write_sealed
from mmhcl.io.wording import say, warn
from mmhcl.seg.data.datasets import TargetImages

from .run_folder import RunFolder
from .source import Source


@master_only
def write_group_lists(folder: RunFolder, source: Source, targets: TargetImages) -> None:
    groups = (folder.read_report() or {}).get('groups', ())  # earlier releases' reports have none
    for group, path in zip(groups, folder.group_lists, strict=False):
        names = set(group['images'])
        lines = [str(file.path.absolute()) for file in targets.files if file.name in names]
        if not os.path.lexists(path):
            write_sealed(path, ''.join(f'{one}\n' for one in lines if one.isprintable()), 'list')
        if not is_untouched(path, 'list'):
            warn(f'{path} is not from this run, so the list of that group is not written.')
        elif group['alone']:
            words = 'adapt', source.config, source.checkpoint, path, '--out', path.with_suffix('')
            say(
                f'Group {group["number"]} would do better alone, since {group["alone"]}. With your '
                f'other options, run: mmhcl {shlex.join(map(str, words))}'
            )
