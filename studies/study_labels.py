"""What do a few labels add? Run it again to go on.

The labelled images come from the first half of each task's test split, and join the folder. The
second half is scored.
"""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
from few_labels import fine_tune, split_task

import mmhcl
from mmhcl.benchmark.suite import read_suite
from mmhcl.cli import reporting_mistakes
from mmhcl.io.atomic import write_text

FORMAT_VERSION = 1
# Each one's number of labelled images. Without labels, the five are in the folder all the same.
RUNS = {
    'source': 5,
    'no labels': 5,
    'fine-tune all': 5,
    'fine-tune head': 5,
    '1 label': 1,
    '5 labels': 5,
    '10 labels': 10,
}
PLOTTED = ('wbc', 'cracks', 'polyps')  # only these get 1 and 10 labels


def run(paths: dict[str, str], name: str, folder: Path) -> dict:
    data, out, result = folder / 'data', folder / 'out', {}
    split_task(paths, RUNS[name], data)
    config, checkpoint = paths['config'], Path(paths['checkpoint'])
    if name.startswith('fine-tune'):
        checkpoint = fine_tune(paths, data / 'labelled', out, head_only=name.endswith('head'))
    elif name != 'source':
        labels = None if name == 'no labels' else data / 'labelled/labels'
        checkpoint = mmhcl.adapt(
            config, checkpoint, data / 'images', out, labels=labels, overwrite=True
        )
        report = json.loads((out / 'report.json').read_bytes())
        result = {key: report.get(key) for key in ('course', 'labels')}
    scores = mmhcl.evaluate(config, checkpoint, data / 'test/images', data / 'test/labels')
    return dict(mIoU=scores['mIoU_present'], **result)


def table(results: dict[str, dict[str, dict]]) -> str:
    rows = [['', *results, 'mean'], ['---'] * (len(results) + 2)]
    for name in RUNS:
        scores = [runs[name]['mIoU'] if name in runs else None for runs in results.values()]
        known = [score for score in scores if score is not None]
        mean = f'{sum(known) / len(known):.1f}' if len(known) == len(scores) else ''
        rows.append([name, *('' if one is None else f'{one:.1f}' for one in scores), mean])
    return ''.join(f'| {" | ".join(row)} |\n' for row in rows)


def intervals(results: dict[str, dict[str, dict]]) -> str:
    text = '| Task | Run | Estimated gain | Interval | Gain on the second half | Held |\n'
    text += '|---' * 6 + '|\n'
    for task, runs in results.items():
        for name, result in runs.items():
            if 'source' in runs and (interval := (result.get('labels') or {}).get('interval')):
                (low, high), gain = interval, result['mIoU'] - runs['source']['mIoU']
                text += f'| {task} | {name} | {result["labels"]["gain"]:+.1f} '
                text += f'| {low:+.1f} to {high:+.1f} | {gain:+.1f} '
                text += f'| {"yes" if low <= gain <= high else "no"} |\n'
    return text


def plot(results: dict[str, dict[str, dict]], path: Path) -> None:
    counts = {'no labels': 0, '1 label': 1, '5 labels': 5, '10 labels': 10}
    figure, axes = plt.subplots(figsize=(6, 3.4), layout='constrained')
    for task, runs in results.items():
        if task in PLOTTED and 'source' in runs:
            done = [name for name in counts if name in runs]
            gains = [runs[name]['mIoU'] - runs['source']['mIoU'] for name in done]
            axes.plot([counts[name] for name in done], gains, 'o-', label=task)
    axes.axhline(0, color='grey', linewidth=0.8)
    axes.set(xlabel='labelled images', ylabel='mIoU over the source', xticks=[*counts.values()])
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('suite', type=Path, help='such as configs/suites/shared.yaml')
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/labels'))
    parser.add_argument('--results', type=Path, help='folder for the tables (default: work dir)')
    parser.add_argument('--tasks', nargs='*', help='run only these')
    parser.add_argument('--runs', nargs='*', choices=RUNS, default=list(RUNS), help='and these')
    args = parser.parse_args()
    tasks = {one.task: one.paths for one in read_suite(args.suite) if 'label_map' not in one.paths}

    results: dict[str, dict[str, dict]] = {task: {} for task in tasks}
    for task, paths in tasks.items():
        for name in (name for name in RUNS if RUNS[name] == 5 or task in PLOTTED):
            path = args.work_dir / task / name / 'result.json'
            is_wanted = name in args.runs and (args.tasks is None or task in args.tasks)
            if is_wanted and not path.exists():
                write_text(path, json.dumps(run(paths, name, path.parent)))
            if path.exists():
                results[task][name] = json.loads(path.read_bytes())
    stem = (args.results or args.work_dir) / 'labels'
    stored = dict(format_version=FORMAT_VERSION, tasks=results)
    write_text(stem.with_suffix('.json'), json.dumps(stored) + '\n')
    text = f'# A few labels\n\nmIoU at seed 0.\n\n{table(results)}\n{intervals(results)}'
    write_text(stem.with_suffix('.md'), text)
    plot(results, stem.with_suffix('.png'))


if __name__ == '__main__':
    with reporting_mistakes():
        main()
