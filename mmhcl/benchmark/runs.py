"""Running a suite: each run in a process of its own, so that one failure ends no other."""

import json
import multiprocessing
import resource
import sys
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch

import mmhcl
from mmhcl.apis.plan import load_recipe
from mmhcl.io.atomic import write_text

from .suite import Run

FORMAT_VERSION = 1


def read_result(run: Run, out: Path) -> dict | None:
    """The stored result, unless the run's settings have changed since."""
    path = out / run.folder / 'result.json'
    result = json.loads(path.read_text(encoding='utf-8')) if path.is_file() else None
    return result if result and result['settings'] == _settings(run) else None


def run_all(runs: Sequence[Run], out: Path, jobs: int = 1) -> None:
    """Do the runs that have no good result yet, ``jobs`` at a time."""
    waiting = [run for run in runs if (read_result(run, out) or {}).get('status') != 'done']
    active: dict[Any, tuple[Run, Any]] = {}
    # Forking spares each run the seconds that importing the stack takes, but CUDA forbids it.
    context: Any = multiprocessing.get_context('spawn' if torch.cuda.is_available() else 'fork')
    while waiting or active:
        while waiting and len(active) < jobs:
            run = waiting.pop(0)
            process = context.Process(target=_work, args=(run, out))
            process.start()
            active[process.sentinel] = run, process
        for sentinel in wait(list(active)):
            run, process = active.pop(sentinel)
            process.join()
            if process.exitcode:
                _store(run, out, status='failed', error=f'exit code {process.exitcode}')
            result = read_result(run, out) or {}
            print(f'{run.folder}: {result.get("mIoU", result.get("error"))}', flush=True)


def _work(run: Run, out: Path) -> None:
    (out / run.folder).mkdir(parents=True, exist_ok=True)
    with open(out / run.folder / 'output.log', 'a', 1, encoding='utf-8') as log:
        sys.stdout = sys.stderr = log
        try:
            _store(run, out, status='done', **_adapt_and_score(run, out / run.folder))
        except Exception as error:
            traceback.print_exc()
            _store(run, out, status='failed', error=f'{type(error).__name__}: {error}')
        finally:
            sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__


def _adapt_and_score(run: Run, folder: Path) -> dict:
    paths = run.paths
    started, cpu_started = time.perf_counter(), time.process_time()
    # A run that was cut short starts again, so that its time is that of a whole run.
    inputs = paths['config'], paths['checkpoint'], paths['images']
    adapted = mmhcl.adapt(*inputs, folder, seed=run.seed, overwrite=True, **run.options)
    on_gpu = torch.cuda.is_initialized()
    process_peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    result: dict[str, Any] = dict(
        seconds=round(time.perf_counter() - started, 1),
        cpu_seconds=round(time.process_time() - cpu_started, 1),
        peak_megabytes=round((torch.cuda.max_memory_allocated() if on_gpu else process_peak) / 1e6),
        device=torch.cuda.get_device_name() if on_gpu else 'cpu',
    )
    report = json.loads((folder / 'report.json').read_text(encoding='utf-8'))
    result['verdict'] = report['verdict']
    if report['course']:
        result.update(
            {key: report[key] for key in ('course', 'scale', 'prior', 'doubts', 'evidence')}
        )

    # Only now are labels read, and only the checkpoint that a user would get is scored.
    test = paths['test_images'], paths['test_labels']
    scores = mmhcl.evaluate(paths['config'], adapted, *test, label_map=paths.get('label_map'))
    result.update(mIoU=scores['mIoU_present'], IoU={c['name']: c['IoU'] for c in scores['classes']})
    if 'source_images' in paths:
        old = paths['source_images'], paths['source_labels']
        result['source_mIoU'] = mmhcl.evaluate(paths['config'], adapted, *old)['mIoU_present']
    return result


def _settings(run: Run) -> Any:
    try:
        recipe = load_recipe(run.options['method'])
    except mmhcl.InputError:  # the run itself fails, and says why
        recipe = {}
    return json.loads(json.dumps(dict(paths=run.paths, recipe=recipe, **run.options), default=str))


def _store(run: Run, out: Path, **outcome: Any) -> None:
    names = dict(task=run.task, method=run.method, seed=run.seed)
    result = dict(format_version=FORMAT_VERSION, **names, **outcome, settings=_settings(run))
    write_text(out / run.folder / 'result.json', json.dumps(result, indent=1))
