"""A list of each group's images, so that it can be adapted to alone."""

import os
import re
import shlex

from mmengine.dist import master_only

from mmhcl.io.seals import is_untouched, write_sealed
from mmhcl.io.wording import abridge, say, warn
from mmhcl.seg.data.datasets import TargetImages

from .run_folder import RunFolder
from .source import Source

UNLISTABLE = re.compile('[\n\r\ud800-\udfff]')  # a list has lines of UTF-8


@master_only
def write_group_lists(folder: RunFolder, source: Source, targets: TargetImages) -> None:
    report = folder.read_report() or {}
    groups = report.get('groups', ())  # earlier releases' reports have none
    for path in folder.group_lists:
        if is_untouched(path, 'list'):  # an earlier run's
            path.unlink()
    for group, path in zip(groups, folder.group_lists, strict=False):
        if os.path.lexists(path):
            warn(f'{path} is not from mmhcl, so the list of that group is not written.')
            continue
        names = set(group['images'])
        lines = [str(file.path.absolute()) for file in targets.files if file.name in names]
        if lost := list(filter(UNLISTABLE.search, lines)):
            warn(f'{path} lacks names that are not one line of UTF-8: {abridge(map(ascii, lost))}.')
        write_sealed(path, ''.join(f'{one}\n' for one in lines if one not in lost), 'list')
        if (
            group['alone']
            and report['verdict'] == 'adapted'
            and 0 < len(lines) < len(targets.files)
        ):
            words = 'adapt', source.config, source.checkpoint, path, '--out', path.with_suffix('')
            say(
                f'Group {group["number"]} would do better alone, since {group["alone"]}. With your '
                f'other options, run: mmhcl {shlex.join(map(str, words))}'
            )
