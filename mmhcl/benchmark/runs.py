"""Running a suite: each run in a process of its own, so that one failure ends no other."""

import json
import multiprocessing
import sys
import time
import traceback
from collections.abc import Sequence
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch

import mmhcl
from mmhcl.apis.options import split_options
from mmhcl.io.atomic import write_text
from mmhcl.recipes import RECIPES

from .peaks import GpuPeak, process_peak
from .provenance import are_unchanged, own_code, record_inputs
from .suite import Run

FORMAT_VERSION = 1


def read_result(run: Run, out: Path) -> dict | None:
    """The stored result, unless the run's settings, code or files have changed since."""
    path = out / run.folder / 'result.json'
    result = json.loads(path.read_text(encoding='utf-8')) if path.is_file() else None
    if result is None:
        return None
    settings = _settings(run)
    if 'inputs' not in result and settings['recipe']:  # release 0.1 recorded only the recipe
        del settings['code']
    holds = result['settings'] == settings and are_unchanged(result.get('inputs', {}))
    return result if holds else None


def read_results(runs: Sequence[Run], out: Path) -> list[dict]:
    """One for each run, which is 'not run' if it has none that still holds."""
    return [read_result(run, out) or dict(_names(run), status='not run') for run in runs]


def run_all(runs: Sequence[Run], out: Path, jobs: int = 1) -> None:
    """Do the runs that have no good result yet, ``jobs`` at a time."""
    waiting = [run for run in runs if (read_result(run, out) or {}).get('status') != 'done']
    active: dict[Any, tuple[Run, Any]] = {}
    started = time.time()
    own_code()  # as it is now, while it is the code that runs
    # Forking spares each run the seconds that importing the stack takes, but CUDA forbids it.
    context: Any = multiprocessing.get_context('spawn' if torch.cuda.is_available() else 'fork')
    try:
        while waiting or active:
            while waiting and len(active) < jobs:
                run = waiting.pop(0)
                process = context.Process(target=_work, args=(run, out, started))
                process.start()
                active[process.sentinel] = run, process
            for sentinel in wait(list(active)):
                run, process = active.pop(sentinel)
                process.join()
                if process.exitcode:
                    _store(run, out, {}, status='failed', error=f'exit code {process.exitcode}')
                result = read_result(run, out) or {}
                print(f'{run.folder}: {result.get("mIoU", result.get("error"))}', flush=True)
    finally:  # Python would wait for them before it exits
        for _, process in active.values():
            process.terminate()


def _work(run: Run, out: Path, started: float) -> None:
    (out / run.folder).mkdir(parents=True, exist_ok=True)
    with open(out / run.folder / 'output.log', 'a', 1, encoding='utf-8') as log:
        sys.stdout = sys.stderr = log
        try:
            outcome = _adapt_and_score(run, out / run.folder)
            _store(run, out, record_inputs(run, started), status='done', **outcome)
        except Exception as error:
            traceback.print_exc()
            _store(run, out, {}, status='failed', error=f'{type(error).__name__}: {error}')
        finally:
            sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__


def _adapt_and_score(run: Run, folder: Path) -> dict:
    paths, asked = run.paths, dict(run.options)
    model_options, _ = split_options(asked.get('cfg_options') or {})
    if asked.pop('profile', False):  # the owner's work, which the run's time leaves out
        site = paths['config'], paths['checkpoint'], paths['profile_images']
        how: dict = dict(prior=asked.get('prior'), cfg_options=model_options)
        out = folder / 'profile.safetensors'
        asked['profile'] = mmhcl.profile(*site, paths.get('profile_labels'), out=out, **how)
    started, cpu_started = time.perf_counter(), time.process_time()
    # A run that was cut short starts again, so that its time is that of a whole run.
    inputs = paths['config'], paths['checkpoint'], paths['images']
    with GpuPeak() as gpu_peak:
        adapted = mmhcl.adapt(*inputs, folder, seed=run.seed, overwrite=True, **asked)
    on_gpu = torch.cuda.is_initialized()
    result: dict[str, Any] = dict(
        seconds=round(time.perf_counter() - started, 1),
        cpu_seconds=round(time.process_time() - cpu_started, 1),
        peak_megabytes=round((gpu_peak.bytes if on_gpu else process_peak()) / 1e6),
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
    evaluate = partial(
        mmhcl.evaluate, paths['config'], adapted, cfg_options=model_options, reviewed=True
    )
    scores = evaluate(*test, label_map=paths.get('label_map'))
    result.update(mIoU=scores['mIoU_present'], IoU={c['name']: c['IoU'] for c in scores['classes']})
    if 'source_images' in paths:
        old = paths['source_images'], paths['source_labels']
        result['source_mIoU'] = evaluate(*old)['mIoU_present']
    return result


def _settings(run: Run) -> Any:
    recipe = RECIPES.get(str(run.options['method']))  # a file is among the inputs
    settings = dict(paths=run.paths, recipe=recipe, code=own_code(), **run.options)
    return json.loads(json.dumps(settings, default=str))


def _names(run: Run) -> dict[str, Any]:
    return dict(task=run.task, method=run.method, seed=run.seed)


def _store(run: Run, out: Path, inputs: dict[str, str], **outcome: Any) -> None:
    result = dict(format_version=FORMAT_VERSION, **_names(run), **outcome)
    result.update(settings=_settings(run), inputs=inputs)
    write_text(out / run.folder / 'result.json', json.dumps(result, indent=1))
