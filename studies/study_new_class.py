"""Does --add-class win back a class that a source was trained without? Run it again to go on.

Each source is retrained briefly with the class merged into another, under a narrower head. Ten
labels come from the first half of the task's test split, and the second half is scored.
"""

import argparse
import json
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from few_labels import split_task
from mmengine import Config
from mmengine.runner import Runner

import mmhcl
from mmhcl.benchmark.suite import read_suite
from mmhcl.cli import reporting_mistakes
from mmhcl.io.atomic import write_text
from mmhcl.io.checkpoint import read_checkpoint
from mmhcl.io.config_text import config_text

TAKEN_OUT = dict(dusk=('Car', 'Building'), wbc=('nucleus', 'cytoplasm'))  # and merged into
LABELS, RETRAINING_ITERS, IGNORED = 10, 250, 255
RUNS = ('--add-class', 'without it', 'source that has the class')


def relabel(folder: Path, out: Path, ids: Sequence[int]) -> Path:
    """Copy labels, with each class's id replaced by its entry in ``ids``."""
    table = np.uint8([*ids, *[IGNORED] * (256 - len(ids))])
    out.mkdir(parents=True, exist_ok=True)
    for path in folder.glob('*.png'):
        cv2.imwrite(str(out / path.name), table[cv2.imread(str(path), cv2.IMREAD_UNCHANGED)])
    return out


def ids_with(classes: Sequence[str], name: str, id_: int) -> list[int]:
    """The other classes close ranks, and this one gets ``id_``."""
    others = [one for one in classes if one != name]
    return [id_ if one == name else others.index(one) for one in classes]


def retrain(paths: Mapping[str, str], name: str, host: str, out: Path) -> None:
    """Write ``source.py`` and ``source.pth``, trained by stock mmseg at the source's full rate."""
    cfg = Config.fromfile(paths['config'])
    classes, dataset = cfg.metainfo.classes, cfg.train_dataloader.dataset
    kept = [index for index, one in enumerate(classes) if one != name]
    cfg.metainfo = {key: [values[at] for at in kept] for key, values in cfg.metainfo.items()}
    cfg.model.decode_head.num_classes = len(kept)
    for split in ('train', 'val', 'test'):
        cfg[f'{split}_dataloader'].dataset.metainfo = cfg.metainfo
    write_text(out / 'source.py', config_text(cfg.to_dict()))

    ids = ids_with(classes, name, cfg.metainfo.classes.index(host))
    labels = relabel(Path(dataset.data_root, 'labels'), out / 'labels', ids)
    dataset.data_prefix.seg_map_path = str(labels.absolute())
    cfg.update(
        work_dir=str(out),
        train_cfg=dict(type='IterBasedTrainLoop', max_iters=RETRAINING_ITERS),
        param_scheduler=[dict(type='PolyLR', power=0.9, by_epoch=False)],
        default_hooks=dict(checkpoint=None),
        randomness=dict(seed=0),
        **dict.fromkeys(('val_dataloader', 'val_evaluator', 'val_cfg')),
    )
    weights = read_checkpoint(paths['checkpoint']).state_dict
    weights = {key: one[kept] if 'conv_seg' in key else one for key, one in weights.items()}
    runner = Runner.from_cfg(cfg)
    runner.model.init_weights = lambda: runner.model.load_state_dict(weights)
    torch.save(dict(state_dict=runner.train().state_dict(), meta={}), out / 'source.pth')


def run(paths: Mapping[str, str], task: str, kind: str, folder: Path) -> dict:
    """Each class's IoU: on all pixels, and ``apart`` from those of the class."""
    (name, host), data, out = TAKEN_OUT[task], folder / 'data', folder / kind.strip('-')
    classes = Config.fromfile(paths['config']).metainfo.classes
    config, checkpoint = Path(paths['config']), Path(paths['checkpoint'])
    split_task(paths, LABELS, data)
    labels, truths = data / 'labelled/labels', dict(all=data / 'test/labels')
    if kind != RUNS[2]:
        config, checkpoint = folder / 'source/source.py', folder / 'source/source.pth'
        if not checkpoint.exists():
            retrain(paths, name, host, config.parent)
        last, ignored = (ids_with(classes, name, id_) for id_ in (len(classes) - 1, IGNORED))
        labels = relabel(labels, data / out.name, last if kind == RUNS[0] else ignored)
        truths = {
            key: relabel(truths['all'], data / key, ids)
            for key, ids in dict(all=last, apart=ignored).items()
        }
    options = dict(labels=labels, add_class=name if kind == RUNS[0] else None, resume=True)
    adapted = mmhcl.adapt(config, checkpoint, data / 'images', out, **options)
    report = json.loads((out / 'report.json').read_bytes())
    result = {key: report[key] for key in ('verdict', 'doubts', 'labels')}
    # The wider config takes a checkpoint without the class too.
    config = config if kind == RUNS[2] else folder / 'add-class/adapted.py'
    for key, truth in truths.items():
        scores = mmhcl.evaluate(config, adapted, data / 'test/images', truth)['classes']
        result[key] = {one['name']: one['IoU'] for one in scores if one['pixels']}
    return result


def table(results: Mapping[str, Mapping[str, dict]]) -> str:
    rows = [['Task', 'Run', 'The class', 'Held out', 'The others', 'The others, apart from it']]
    rows.append(['---'] * len(rows[0]))
    for task, runs in results.items():
        name = TAKEN_OUT[task][0]
        for kind, result in runs.items():
            others = [
                [iou for one, iou in result.get(key, {}).items() if one != name]
                for key in ('all', 'apart')
            ]
            scores = [result['all'][name], result['labels'].get('new_classes', {}).get(name)]
            scores += [statistics.mean(each) if each else None for each in others]
            cells = ['' if one is None else f'{one:.1f}' for one in scores]
            rows.append([f'{task}, {name}', kind, *cells])
    return ''.join(f'| {" | ".join(row)} |\n' for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('suite', type=Path, help='such as configs/suites/shared.yaml')
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/new_class'))
    parser.add_argument('--results', type=Path, help='folder for the table (default: work dir)')
    parser.add_argument('--tasks', nargs='*', choices=TAKEN_OUT, default=list(TAKEN_OUT))
    parser.add_argument('--runs', type=int, default=len(RUNS), help='only the first so many')
    args = parser.parse_args()
    tasks = {one.task: one.paths for one in read_suite(args.suite)}

    results: dict[str, dict[str, dict]] = {task: {} for task in TAKEN_OUT}
    for task, runs in results.items():
        for kind in RUNS:
            path = args.work_dir / task / f'{kind.strip("-")}.json'
            if task in args.tasks and kind in RUNS[: args.runs] and not path.exists():
                write_text(path, json.dumps(run(tasks[task], task, kind, path.parent)))
            if path.exists():
                runs[kind] = json.loads(path.read_bytes())
    text = (
        '# A new class\n\nIoU of `adapted.pth` at seed 0, with ten labels. "Held out" is the '
        "report's figure for the\nteachers. The last column ignores the pixels of the class, which "
        'a model without it must\nget wrong.\n\n'
    )
    write_text((args.results or args.work_dir) / 'new_class.md', text + table(results))


if __name__ == '__main__':
    with reporting_mistakes():
        main()
