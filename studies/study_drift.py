"""Does history stop self-training from drifting? Long runs of it, with and without HCL's losses.

Every arm gets the same rates, batches and seed. Copies of the model are set aside during a run,
and scored on both sites once it has ended. Run it again to add tasks or rates to the results.
"""

import argparse
import copy
import json
import tempfile
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

import mmhcl
from mmhcl.benchmark.suite import read_suite
from mmhcl.cli import reporting_mistakes
from mmhcl.io.atomic import write_text
from mmhcl.student.state import RunState
from mmhcl.student.statistics import move_statistics

FORMAT_VERSION = 1
# h is 0.5 where history agrees, so at weight 2 HisST starts as the plain loss. HisNCE's weight
# has the same ratio to it as in `hcl`.
PLAIN = dict(type='SelfTraining', threshold=0.0)
HISST, HISNCE = dict(loss_weight=2.0), dict(loss_weight=0.04)
ARMS = {
    'plain': PLAIN,
    'HisST': dict(type='HCCD', hisst=HISST),
    'HisNCE': dict(PLAIN, hisnce=HISNCE),
    'both': dict(type='HCL', hisst=HISST, hisnce=HISNCE),
}
SITES = dict(new='the new site', old="the source's own site")


@HOOKS.register_module(force=True)
class SetAsideHook(Hook):
    """Writes, at each of ``steps``, the checkpoint that the run would give if it ended there."""

    def __init__(self, steps: list[int], folder: str) -> None:
        self.steps, self.folder = steps, Path(folder)

    def before_train_epoch(self, runner: Runner) -> None:
        self._set_aside(runner, 0)

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        self._set_aside(runner, runner.iter + 1)

    def _set_aside(self, runner: Runner, step: int) -> None:
        if step in self.steps:
            run = RunState.of(runner)
            model = copy.deepcopy(run.model.dense)
            move_statistics(model, run.sample.covering_batches(24), 1.0)
            torch.save(model.segmentor.state_dict(), self.folder / f'{step}.pth')


def run_arm(paths: dict, arm: str, rate: float, args: argparse.Namespace) -> dict[str, list]:
    """Both sites' scores against the step."""
    steps = sorted({round(args.iters * part) for part in (0, 0.1, 0.3, 0.6, 1)})
    history = dict(type='SourceModelHook', norm_stats='batch')
    if args.snapshots:
        history = dict(type='SnapshotHook', interval=args.snapshots, norm_stats='batch')
    with tempfile.TemporaryDirectory() as folder:
        hooks = [dict(type='SetAsideHook', steps=steps, folder=folder)]
        options = {
            'model.method': dict(ARMS[arm], _delete_=True),
            'custom_hooks': hooks if arm == 'plain' else [history, *hooks],
            'optim_wrapper.optimizer.lr': rate,
            'train_dataloader.batch_size': args.batch_size,
            'default_hooks.report': None,
            'default_hooks.pictures': None,
        }
        inputs = paths['config'], paths['checkpoint'], paths['images'], Path(folder, 'run')
        mmhcl.adapt(*inputs, method='hcl', iters=args.iters, seed=args.seed, cfg_options=options)

        def scores(*split: str, **settings: Any) -> list[float]:
            copies = (Path(folder, f'{step}.pth') for step in steps)
            results = (mmhcl.evaluate(paths['config'], one, *split, **settings) for one in copies)
            return [result['mIoU_present'] for result in results]

        return dict(
            steps=steps,
            new=scores(
                paths['test_images'], paths['test_labels'], label_map=paths.get('label_map')
            ),
            old=scores(paths['source_images'], paths['source_labels']),
        )


def plot(runs: list[dict]) -> Figure:
    """One column for each task and setting, and one row for each site."""
    columns: dict[str, list[dict]] = {}
    for run in runs:
        history = f'snapshots every {run["snapshots"]}' if run['snapshots'] else 'the source'
        title = f'{run["task"]}, rate {run["rate"]:g}, batch {run["batch_size"]}'
        columns.setdefault(f'{title}\nhistory: {history}; seed {run["seed"]}', []).append(run)
    figure = Figure(figsize=(1 + 3.2 * len(columns), 5.5), layout='constrained')
    axes = figure.subplots(len(SITES), len(columns), sharex='col', squeeze=False)
    for column, (title, arms) in zip(axes.T, columns.items(), strict=True):
        for panel, site in zip(column, SITES, strict=True):
            for run in arms:
                colour = f'C{list(ARMS).index(run["arm"])}'
                panel.plot(run['steps'], run[site], '.-', color=colour, label=run['arm'])
            panel.grid(alpha=0.3)
        column[0].set_title(title, fontsize='medium')
        column[-1].set_xlabel('step')
    for panel, name in zip(axes[:, 0], SITES.values(), strict=True):
        panel.set_ylabel(f'mIoU on {name}')
    lines = {line.get_label(): line for panel in axes[0] for line in panel.lines}
    figure.legend(handles=list(lines.values()), loc='outside lower center', ncols=len(ARMS))
    return figure


def parse_args(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add('suite', type=Path, help='its tasks need source_images and source_labels')
    add('results', type=Path, help='a JSON file; the plot goes beside it')
    add('--tasks', nargs='+', required=True)
    add('--rates', nargs='+', type=float, default=[3e-4], help="AdamW's")
    add('--arms', nargs='+', choices=list(ARMS), default=list(ARMS))
    add('--iters', type=int, default=1000)
    add('--batch-size', type=int, default=4)
    add('--snapshots', type=int, metavar='M', help='history is M steps old (default: the source)')
    add('--seed', type=int, default=0)
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    args = parse_args(argv)
    tasks = {run.task: run.paths for run in read_suite(args.suite)}
    for task in args.tasks:
        if not {'source_images', 'source_labels'} <= tasks.get(task, {}).keys():
            raise mmhcl.InputError(f'{args.suite} has no task {task} with a source test split.')
    runs = json.loads(args.results.read_text('utf-8'))['runs'] if args.results.exists() else []
    shared = {key: getattr(args, key) for key in ('iters', 'batch_size', 'snapshots', 'seed')}
    for task in args.tasks:
        for rate in args.rates:
            for arm in args.arms:
                settings = dict(task=task, rate=rate, arm=arm, **shared)
                if not any(settings.items() <= run.items() for run in runs):
                    runs.append(settings | run_arm(tasks[task], arm, rate, args))
                    record = dict(format_version=FORMAT_VERSION, runs=runs)
                    write_text(args.results, json.dumps(record, indent=1) + '\n')
    plot(runs).savefig(args.results.with_suffix('.png'), dpi=100)


if __name__ == '__main__':
    with reporting_mistakes():
        main()
