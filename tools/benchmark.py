"""Run a suite's tasks, methods and seeds, and write the leaderboard. Run it again to go on."""

import argparse
import sys
from pathlib import Path

import mmhcl
from mmhcl.benchmark.leaderboard import Leaderboard
from mmhcl.benchmark.runs import read_results, run_all
from mmhcl.benchmark.suite import read_suite
from mmhcl.cli import reporting_mistakes
from mmhcl.io.paths import user_path


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        'suite', type=user_path, help='a YAML file, such as configs/suites/shared.yaml'
    )
    parser.add_argument('--work-dir', type=user_path, help='default: work_dirs/benchmark/SUITE')
    parser.add_argument(
        '--results', type=user_path, help='folder for the tables (default: work dir)'
    )
    parser.add_argument('--jobs', type=int, default=1, help='runs at a time')
    parser.add_argument('--tasks', nargs='*', help='run only these')
    parser.add_argument('--methods', nargs='*', help='run only these')
    parser.add_argument('--seeds', nargs='*', type=int, help='run only these')
    return parser.parse_args()


def main() -> None:
    args = parse_args()
    work_dir = args.work_dir or Path('work_dirs/benchmark', args.suite.stem)
    runs = chosen = read_suite(args.suite)
    for field, wanted in dict(task=args.tasks, method=args.methods, seed=args.seeds).items():
        if wanted is not None:
            if unknown := set(wanted) - {getattr(run, field) for run in runs}:
                raise mmhcl.InputError(f'{args.suite} has no {field} {unknown.pop()}.')
            chosen = [run for run in chosen if getattr(run, field) in wanted]
    run_all(chosen, work_dir, max(args.jobs, 1))

    results = read_results(runs, work_dir)
    stem = (args.results or work_dir) / args.suite.stem
    Leaderboard(results).write(stem)
    print(f'Wrote {stem}.md, .json and .png')
    if failures := sum(result['status'] == 'failed' for result in results):
        sys.exit(f'{failures} runs failed.')


if __name__ == '__main__':
    with reporting_mistakes():
        main()
