"""Write the docs' reference from the code, and the figures in their pages from the results."""

import argparse
import inspect
import json
import re
from collections.abc import Iterator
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


def figures() -> dict[str, str]:
    runs = json.loads((RESULTS / 'shared.json').read_bytes())['runs']
    scores = {(x['method'], x['task']): x['mIoU'] for x in runs if x['seed'] == 0 and 'mIoU' in x}
    tasks = list(dict.fromkeys(run['task'] for run in runs))
    rows = [['', *tasks, 'mean gain'], ['---'] * (len(tasks) + 2)]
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
    return dict(
        nine='\n\n' + '\n'.join(f'| {" | ".join(row)} |' for row in rows) + '\n\n',
        shifts=str(len(gains)),
        gain=f'{mean(gains):.1f}',
        median=f'{median(gains):.1f}',
        lost=str(sum(gain < -1 for gain in gains)),
        worst=f'{min(gains):+.1f}'.replace('-', '−'),
        error=without.strip(),
        profiled=with_profile.strip(),
    )


def pages() -> dict[Path, str]:
    """Each file that it writes to, with the text that is due."""
    due = {
        ROOT / f'docs/reference/{write.__name__}.md': '\n\n'.join(write()) + '\n'
        for write in (commands, functions, classes)
    }
    values, readme = figures(), ROOT / 'README.md'
    due[readme] = FIGURE.sub(lambda x: x[1] + values[x[2]] + x[3], readme.read_text('utf-8'))
    return due


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--check', action='store_true', help='only fail if a page is out of date')
    check = parser.parse_args().check
    for path, text in pages().items():
        if not check:
            write_text(path, text)
        elif path.read_text('utf-8') != text:
            raise SystemExit(f'{path} is out of date. Run python studies/write_docs.py.')
