"""Write the docs' reference from the code, and the figures in their pages from the results."""

import argparse
import inspect
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import mean, median

from mmengine.registry import (
    DATASETS,
    HOOKS,
    LOOPS,
    METRICS,
    MODEL_WRAPPERS,
    MODELS,
    OPTIM_WRAPPERS,
)

import mmhcl
from mmhcl.apis.arguments import AdaptOptions, CheckOptions, PlanOptions
from mmhcl.cli import build_parser
from mmhcl.engine.run_config import defaults_of
from mmhcl.io.atomic import write_text
from mmhcl.registry import METHODS

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / 'docs/results'
NOTICE = 'Written from the code by `studies/write_docs.py`.'
FIGURE = re.compile(r'(<!--(\w+)-->).*?(<!--/-->)', re.S)
MOST_WORDS = 16_000  # in the manual; reference and results don't count
MACHINES = {'Intel Xeon': 'speed.json', 'AMD EPYC': 'speed_epyc.json'}
ROWS = {
    'source': 'source',
    'adabn': 'AdaBN',
    'hcl': "`hcl`, the paper's method",
    'default': '**default**',
    'default with a profile': 'default, `--profile`',
}


def commands() -> Iterator[str]:
    yield f'# Commands\n\n{NOTICE}'
    (choices,) = (one.choices for one in build_parser()._actions if one.dest == 'command')
    for name, parser in dict(choices or {}).items():
        rows = ['| Argument | Meaning |', '|---|---|']
        for one in parser._actions[1:]:
            words = ' '.join(filter(None, [', '.join(one.option_strings), one.metavar]))
            rows.append('| `{}` | {} |'.format(words.replace('|', ' or '), one.help))
        yield f'## mmhcl {name}\n\nIt is to {parser.description}.\n\n' + '\n'.join(rows)


def functions() -> Iterator[str]:
    yield f'# Functions\n\n{NOTICE} Each raises `mmhcl.InputError` for a mistake.'
    for name in ('check', 'adapt', 'evaluate', 'predict', 'profile'):
        function = getattr(mmhcl, name)
        arguments = ', '.join(inspect.signature(function).parameters)
        yield _entry(f'## mmhcl.{name}', f'Arguments: {arguments}', function)
    for options in (PlanOptions, CheckOptions, AdaptOptions):
        yield _entry(f'## {options.__name__}', '', options)


def classes() -> Iterator[str]:
    yield f'# Registered classes\n\n{NOTICE}'
    registries = METHODS, MODELS, HOOKS, LOOPS, DATASETS, METRICS, OPTIM_WRAPPERS, MODEL_WRAPPERS
    for registry in registries:
        yield f'## Of the kind {registry.name}'
        found = {
            k: v
            for one in (registry, *registry.children.values())
            for k, v in one.module_dict.items()
        }
        for name, kind in sorted(found.items()):
            if kind.__module__.startswith('mmhcl.'):
                is_ours = (
                    kind.__init__.__module__.startswith('mmhcl.')
                    if inspect.isfunction(kind.__init__)
                    else False
                )
                own = inspect.signature(kind.__init__).parameters if is_ours else {}
                given = (
                    f'{key}={value!r}' for key, value in defaults_of(kind).items() if key in own
                )
                defaults = ', '.join(given)
                yield _entry(f'### {name}', defaults and f'Defaults: {defaults}', kind)


def _entry(heading: str, first: str, thing: object) -> str:
    text = re.sub(r':\w+:|`', '', inspect.cleandoc(thing.__doc__ or ''))
    return f'{heading}\n\n```text\n' + '\n\n'.join(filter(None, [text, first])) + '\n```'


def _read(name: str) -> dict:
    return json.loads((RESULTS / name).read_bytes())


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return '\n'.join(f'| {" | ".join(row)} |' for row in (head, ['---'] * len(head), *rows))


def drift() -> Iterator[str]:
    runs = _read('drift.json')['runs']
    yield (
        '# Drift\n\nWritten from `drift.json` by `studies/write_docs.py`. '
        '[The method](../methods.md#does-history-stop-drift) explains the figures.'
    )
    yield (
        '```bash\npython studies/study_drift.py configs/suites/shared.yaml docs/results/drift.json '
        '\\\n  --tasks dusk polyps cracks --rates 3e-5 3e-4 --batch-size 2\n```'
    )
    yield "![Both sites' scores against the step](drift.png)"
    tasks = list(dict.fromkeys(run['task'] for run in runs))
    for rate in sorted({run['rate'] for run in runs}):
        curves = {(run['arm'], run['task']): run['new'] for run in runs if run['rate'] == rate}
        rows = {'step 0': [curves['plain', task][0] for task in tasks]}
        rows |= {arm: [curves[arm, task][-1] for task in tasks] for arm, _ in curves}
        yield f"## The new site's last mIoU, at a learning rate of {rate:g}"
        yield _table(
            ['', *tasks, 'mean'],
            ([arm, *(f'{x:.1f}' for x in (*row, mean(row)))] for arm, row in rows.items()),
        )


def speed() -> Iterator[str]:
    yield (
        '# Speed\n\nWritten from `speed.json` and `speed_epyc.json` by '
        "`studies/write_docs.py`. Each figure is a multiple of stock mmseg's supervised step, and "
        '`hcl+1` has a second historical model. '
        '[The method](../speed.md#cost-of-a-step-and-of-a-run) explains them.'
    )
    yield (
        '```bash\npython studies/benchmark_speed.py --steps 15 --prior facebook/dinov2-small '
        '--json docs/results/speed.json\n```'
    )
    for machine, name in MACHINES.items():
        results = _read(name)
        yield f'## {machine}, {results["threads"]} threads'
        yield _table(
            ['model', 'method', 'time', 'memory'],
            (
                [x['model'], x['method'], f'{x["step_ratio"]:.2f}', f'{x["memory_ratio"]:.2f}']
                for x in results['rows']
                if x['method'] != 'supervised'
            ),
        )
        if whole := results.get('whole_run'):
            yield (
                f'A whole run of the default on dusk, without a prior, takes {whole["ratio"]:.1f} '
                'times as long as a supervised run of the same length.'
            )


def _drifted(arm: str) -> str:
    """The mIoU that this arm loses on the new site, at the highest learning rate."""
    runs = _read('drift.json')['runs']
    rate = max(run['rate'] for run in runs)
    curves = [run['new'] for run in runs if (run['arm'], run['rate']) == (arm, rate)]
    return f'{mean(curve[0] - curve[-1] for curve in curves):.1f}'


def figures() -> dict[str, str]:
    runs = _read('shared.json')['runs']
    scores = {(x['method'], x['task']): x['mIoU'] for x in runs if x['seed'] == 0 and 'mIoU' in x}
    tasks = list(dict.fromkeys(run['task'] for run in runs))
    rows = []
    for method, title in ROWS.items():
        gain = mean(scores[method, task] - scores['source', task] for task in tasks)
        rows.append([title, *(f'{scores[method, task]:.1f}' for task in tasks), f'{gain:+.1f}'])

    lines = (RESULTS / 'bank_runs.jsonl').read_text('utf-8').splitlines()
    whole = {one['shift']: one['scores'] for one in map(json.loads, lines)}.values()
    gains = [one['default'] - one['source'] for one in whole]
    errors = re.search(
        r'Mean error of the mIoU \|(.*)\|', (RESULTS / 'estimates.md').read_text('utf-8')
    )
    with_profile, _, without, _ = errors[1].split('|')
    timings = (row for name in MACHINES.values() for row in _read(name)['rows'])
    steps = [row['step_ratio'] for row in timings if row['method'] == 'default']
    return dict(
        nine='\n\n' + _table(['', *tasks, 'mean gain'], rows) + '\n\n',
        shifts=str(len(gains)),
        gain=f'{mean(gains):.1f}',
        median=f'{median(gains):.1f}',
        lost=str(sum(gain < -1 for gain in gains)),
        worst=f'{min(gains):+.1f}'.replace('-', '−'),
        error=without.strip(),
        profiled=with_profile.strip(),
        drift=_drifted('plain'),
        curbed=_drifted('HisST'),
        step=f'{min(steps):.1f} to {max(steps):.1f}',
    )


def manual() -> list[Path]:
    return [ROOT / 'README.md', *sorted(ROOT.glob('docs/*.md'))]


def pages() -> dict[Path, str]:
    """Each file that it writes to, with the text that is due."""
    generated = dict(reference=(commands, functions, classes), results=(drift, speed))
    due = {
        ROOT / f'docs/{folder}/{write.__name__}.md': '\n\n'.join(write()) + '\n'
        for folder, writers in generated.items()
        for write in writers
    }
    values = figures()
    for page in manual():
        text = page.read_text('utf-8')
        if FIGURE.search(text):
            due[page] = FIGURE.sub(lambda x: x[1] + values[x[2]] + x[3], text)
    return due


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--check', action='store_true', help='fail if out of date or too long')
    check = parser.parse_args().check
    for path, text in pages().items():
        if not check:
            write_text(path, text)
        elif path.read_text('utf-8') != text:
            raise SystemExit(f'{path} is out of date. Run python studies/write_docs.py.')
    words = sum(len(page.read_text('utf-8').split()) for page in manual())
    if check and words > MOST_WORDS:
        raise SystemExit(f'README.md and docs/*.md hold {words:,} words; cut to {MOST_WORDS:,}.')
