"""Whole runs on folders of several sites, and on chains of folders, under the shared sources."""

import argparse
import json
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np

import mmhcl
from mmhcl.cli import reporting_mistakes
from mmhcl.io.atomic import write_text
from studies.few_labels import evenly_spaced

from .mixes_summary import summarise
from .recording import code_name
from .records import RECORDS, read_records
from .sites import FIELDS, TO_IDD, images_of
from .sources import Source

SITES = {site.name: site for sites in FIELDS.values() for site in sites}
#: Each site's number of images, or None for all of its unlabelled ones.
Folder = Mapping[str, int | None]
MIXES: Sequence[Folder] = (
    dict(dusk=62, kitti=24),
    dict(dusk=62, day=62),
    dict(dusk=62, kitti=24, day=62),
    dict(set2=66, set1=66),
    dict(cfd=40, deepcrack=40),
    dict(cwfid=30, carrot=30),
    dict(dusk=24, day=120),
    dict(dusk=60, kitti=12),
    dict(set2=24, set1=120),
    dict(cfd=24, deepcrack=120),
    dict(cwfid=6, carrot=30),
)
ROUND = dict(dusk=None, idd=None, kitti=None, day=62)
CHAINS = {'history': {}, 'no history': dict(history=False), 'remember': dict(remember=True)}


def name_of(folder: Folder) -> str:
    return '+'.join(f'{site}{f"-{count}" if count else ""}' for site, count in folder.items())


def alone(site: str) -> Folder:
    return {site: ROUND.get(site)}


def write_folder(folder: Folder, path: Path) -> Path:
    """Of several sites, in one folder under shuffled names."""
    files = []
    for site, count in folder.items():
        found = images_of(SITES[site].unlabelled)
        files += evenly_spaced(found, count or len(found))
    numbers = np.random.default_rng(0).permutation(len(files))
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    for file, number in zip(files, numbers, strict=True):
        shutil.copy(file, path / (f'{number:04}{file.suffix}' if len(folder) > 1 else file.name))
    return path


def score(config: Path, checkpoint: Path, site: str) -> float:
    test, label_map = SITES[site].split('test'), TO_IDD if site == 'idd' else None
    scores = mmhcl.evaluate(
        config, checkpoint, test / 'images', test / 'labels', label_map=label_map, reviewed=True
    )
    return round(scores['mIoU_present'], 2)


def run(
    folder: Folder, out: Path, scored: Sequence[str], start: Path | None = None, **options: Any
) -> dict:
    """From the field's shared source, or from ``start``. Gains are over that source."""
    home = FIELDS[SITES[scored[0]].field][0]
    config, source = Source(home, 'plain').build(out.parent)
    images, began = write_folder(folder, out / 'images'), time.process_time()
    adapted = mmhcl.adapt(
        config, start or source, images, out / 'run', overwrite=True, no_images=True, **options
    )
    seconds = round(time.process_time() - began)
    report = json.loads(adapted.with_name('report.json').read_bytes())
    groups = [[round(one['share']), one['course']] for one in report['groups']]
    scores = {x: [score(config, source, x), score(config, adapted, x)] for x in scored}
    return dict(scores=scores, course=report['course'], groups=groups, seconds=seconds)


def plan(cache: Path) -> Iterator[tuple[str, dict]]:
    """Each record's name, and the arguments of its run."""
    for site in dict.fromkeys([*ROUND, *(x for mix in MIXES for x in mix if not SITES[x].is_home)]):
        yield f'alone/{site}', dict(folder=alone(site), scored=[site])
    for mix in MIXES:
        yield f'mix/{name_of(mix)}', dict(folder=mix, scored=list(mix))
    for chain, options in CHAINS.items():
        start = None
        for step, site in enumerate([*ROUND, *ROUND], 1):
            name, earlier = f'chain/{chain}/{step}', list(ROUND)[:step] * ('remember' in options)
            scored = list(dict.fromkeys([site, *earlier]))
            yield name, dict(options, folder=alone(site), scored=scored, start=start)
            start = cache / name / 'run/adapted.pth'


def main() -> None:
    parser = argparse.ArgumentParser(prog='python -m studies.bank.mixes', description=__doc__)
    parser.add_argument('only', nargs='*', default=['*'], help="as in 'mix/*' or 'chain/history/*'")
    parser.add_argument('--records', type=Path, default=RECORDS.with_stem('bank_mixes'))
    parser.add_argument('--cache', type=Path, default=Path('work_dirs/bank'))
    args, code = parser.parse_args(), code_name()
    runs = dict(plan(cache := args.cache / code / 'mixes'))
    for name in (name for pattern in args.only for name in runs if fnmatch(name, pattern)):
        if name not in read_records(args.records):
            found = dict(
                shift=name, code=code, format_version=1, **run(out=cache / name, **runs[name])
            )
            with args.records.open('a', encoding='utf-8') as file:
                file.write(json.dumps(found, separators=(',', ':')) + '\n')
    write_text(args.records.with_suffix('.md'), summarise(read_records(args.records)))


if __name__ == '__main__':
    with reporting_mistakes():
        main()
