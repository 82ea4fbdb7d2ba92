"""``report.html``: one file, with no script, that loads nothing and is bounded in size."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmhcl.io.config_text import config_text

from .changes import Change, changed_share
from .charts import line_chart
from .markup import Markup, clip, tag
from .pictures import data_uri

MAX_LISTED = 200  # report.json has the rest
CLASSES_IN_VIEW = 20
CLASSES_IN_LEGEND = 12
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
TITLES = dict(adapted='The model was adapted', kept_source='The source model was kept')
GALLERIES = dict(typical='Typical images', most_changed='Images that changed most')

Record = Mapping[str, Any]


def render_page(record: Record, examples: Mapping[str, Sequence[Change]]) -> str:
    """The page of a ``build_record``, with pictures of the ``examples``."""
    head = tag(
        'head',
        tag('meta', charset='utf-8'),
        tag('meta', http_equiv='Content-Security-Policy', content=POLICY),
        tag('meta', name='viewport', content='width=device-width, initial-scale=1'),
        tag('title', f'mmhcl: {TITLES[record["verdict"]].lower()}'),
        tag('style', Markup(Path(__file__).with_name('style.css').read_text(encoding='utf-8'))),
    )
    sections = [
        _verdict(record),
        _galleries(record, examples),
        _class_shares(record),
        _curves(record),
        _teachers(record['teachers']),
        _suggestions(record),
        _provenance(record),
    ]
    return f'<!doctype html>\n{tag("html", head, tag("body", tag("main", sections)), lang="en")}\n'


def _verdict(record: Record) -> Markup:
    if _is_kept(record):
        tone, lead = 'kept', "adapted.pth holds the source's weights, unchanged."
    elif record['checked']:
        tone, lead = 'checked', 'A guard watched the run, without labels.'
    else:
        tone, lead = 'unchecked', "adapted.pth differs from the source's weights."
    done, planned = record['iterations']['done'], record['iterations']['planned']
    figures = {
        'of sampled pixels changed class': _percent(record['sample']['changed']),
        'images used': f'{len(record["images"]["used"]):,}',
        'images skipped': f'{len(record["images"]["skipped"]):,}',
        'iterations' if done == planned else f'of {planned:,} iterations': f'{done:,}',
    }
    caveat = tag(
        'p',
        'This report uses no labels, so it cannot say how accurate the model is. ',
        tag('a', 'Label a few images', href='#labels'),
        ' before you deploy it.',
        class_='note',
    )
    return tag(
        'header',
        tag('p', 'mmhcl report · ', tag('code', record['verdict'], id='verdict'), class_='note'),
        tag(
            'div',
            tag('h1', TITLES[record['verdict']]),
            tag('p', lead),
            _list('ul', [clip(reason, 600) for reason in record['reasons']], id='reasons'),
            caveat,
            class_=f'verdict card {tone}',
        ),
        tag(
            'div',
            [tag('p', tag('b', value), name, class_='card') for name, value in figures.items()],
            class_='figures',
        ),
    )


def _galleries(record: Record, examples: Mapping[str, Sequence[Change]]) -> list[Markup]:
    if not examples:
        return [_section('pictures', 'Pictures', 'Pictures were left out of this report.')]
    sample = f'the {record["sample"]["windows"]} sampled'
    notes = dict(
        typical="The source's predictions, on images taken at random."
        if _is_kept(record)
        else f'Of {sample}, those nearest to the median share of changed pixels.',
        most_changed=f'Of {sample}. A large change may be a repair or a new mistake.',
    )
    return [
        _section(kind, GALLERIES[kind], notes[kind], _gallery(record, changes))
        for kind, changes in examples.items()
        if changes
    ]


def _gallery(record: Record, changes: Sequence[Change]) -> Markup:
    figures = [_example(record, change) for change in changes]
    return tag('div', figures, class_='gallery pairs' if _is_kept(record) else 'gallery')


def _example(record: Record, change: Change) -> Markup:
    thumbnail, classes = change.thumbnail, record['classes']
    palette = [entry['colour'] for entry in classes]
    panels = dict(Image=thumbnail.picture, Source=thumbnail.painted(change.before, palette))
    caption = [tag('b', clip(change.name))]
    if not _is_kept(record):
        panels['Adapted'] = thumbnail.painted(change.after, palette)
        panels['Changed pixels'] = thumbnail.marked(change.before != change.after)
        caption.append(tag('span', f'{_percent(changed_share(change.areas))} changed'))
    pictures = [
        tag('div', tag('img', src=data_uri(picture), alt=label), label)
        for label, picture in panels.items()
    ]
    sizes = change.areas[1:].max(0)
    shown = np.argsort(-sizes, kind='stable')[: np.count_nonzero(sizes)]
    legend = [tag('li', _class_label(classes[index])) for index in shown[:CLASSES_IN_LEGEND]]
    if len(shown) > len(legend):
        legend.append(tag('li', f'and {len(shown) - len(legend)} smaller'))
    return tag(
        'figure',
        tag('figcaption', caption),
        tag('div', pictures, class_='panels'),
        tag('ul', legend, class_='legend'),
        class_='example card',
    )


def _class_shares(record: Record) -> Markup:
    classes = sorted(record['classes'], key=lambda entry: -max(entry['before'], entry['after']))
    widest = max(classes[0]['before'], classes[0]['after']) or 1
    keys = ['before'] if _is_kept(record) else ['before', 'after']
    titles = [tag('span', dict(before='Source', after='Adapted')[key], class_=key) for key in keys]

    def row(entry: Record) -> list:
        bars = [tag('i', class_=key, style=f'width:{entry[key] / widest:.1%}') for key in keys]
        cells = [_class_label(entry), bars, *(_percent(entry[key]) for key in keys)]
        return cells if _is_kept(record) else [*cells, _signed(entry['after'] - entry['before'])]

    def table(entries: Sequence[Record]) -> Markup:
        heads = ['Class', '', *titles, *([] if _is_kept(record) else ['Change'])]
        return _table(heads, map(row, entries), 'shares')

    rest, more = classes[CLASSES_IN_VIEW:], None
    if rest:
        content = table(rest[:MAX_LISTED]), _overflow(len(rest))
        more = _details(f'{len(rest):,} smaller classes', content)
    sample = record['sample']
    note = (
        f"Each class's share of the predicted pixels, on {sample['windows']:,} of "
        f'{sample["of"]:,} images or parts of large images. Masked pixels are left out.'
    )
    card = tag('div', table(classes[:CLASSES_IN_VIEW]), more, class_='card')
    return _section('classes', 'Class shares', note, card)


def _curves(record: Record) -> Markup | None:
    if not record['curves']:
        return None
    note = (
        "In percent, on a fixed sample of crops, against the teachers' labels. Teachers are "
        'models too: agreement with them is not accuracy.'
    )
    charts = [line_chart(name, points) for name, points in record['curves'].items()]
    return _section('curves', 'What the guard watched', note, tag('div', charts, class_='charts'))


def _teachers(teachers: Sequence[Record]) -> Markup | None:
    if not teachers:
        return None
    found = dict.fromkeys(key for teacher in teachers for key in teacher)
    keys = ['teacher', *(key for key in found if key not in ('teacher', 'chosen')), 'chosen']

    def cell(value: Any) -> Any:
        if isinstance(value, bool):
            return tag('b', 'yes') if value else 'no'
        return _signed(value).removeprefix('+') if isinstance(value, float) else value

    heads = [key.replace('_', ' ').capitalize() for key in keys]
    rows = [[cell(teacher.get(key)) for key in keys] for teacher in teachers]
    note = 'Versions of the source that could label the images, and the evidence for each.'
    card = tag('div', _table(heads, rows, 'teachers'), class_='card')
    return _section('teachers', 'Teachers', note, card)


def _suggestions(record: Record) -> Markup:
    images = record['settings']['train_dataloader']['dataset'].get('images', 'IMAGES')
    command = f'mmhcl evaluate CONFIG adapted.pth {_quote(images)} LABELS --skip-unlabelled'
    outcome = 'to see how the model does here'
    if not _is_kept(record):
        command += f' --against {_quote(record["source"]["checkpoint"])}'
        outcome = 'for the difference from the source, with an interval'
    note = (
        'These images were drawn at random, so that they make a fair test. Label them, put the '
        f'labels in a folder, and run the command {outcome}.'
    )
    names = _list('ol', map(clip, record['suggested_images']), class_='names')
    card = tag('div', names, tag('pre', command), class_='card')
    return _section('labels', 'Check it with a few labels', note, card)


def _provenance(record: Record) -> Markup:
    settings = record['settings']
    parts = [settings['method'], *(settings['custom_hooks'] or ())]
    facts = {
        'Source': clip(record['source']['checkpoint'], 1000),
        'Its SHA-256': tag('code', record['source']['sha256']),
        'Method': ', '.join(part['type'] for part in parts if part['type'] != 'Method') or 'none',
        'Seed': record['seed'],
        'Versions': ', '.join(f'{name} {number}' for name, number in record['versions'].items()),
    }
    used, skipped = record['images']['used'], record['images']['skipped']
    faults = [f'{clip(entry["name"])}: {clip(entry["reason"])}' for entry in skipped]
    card = tag(
        'div',
        tag('dl', [(tag('dt', name), tag('dd', value)) for name, value in facts.items()]),
        _details('Settings', tag('pre', clip(config_text(settings), 20_000))),
        _details(f'Images used ({len(used):,})', _list('ul', map(clip, used), class_='names')),
        _details(f'Images skipped ({len(faults):,})', _list('ul', faults)) if faults else None,
        class_='card',
    )
    return _section('run', 'The run', 'report.json holds all of this, with whole lists.', card)


def _section(id_: str, title: str, note: str, *content: object) -> Markup:
    return tag('section', tag('h2', title), tag('p', note, class_='note'), content, id=id_)


def _details(summary: str, content: object) -> Markup:
    return tag('details', tag('summary', summary), content)


def _list(kind: str, items: Iterable[str], **attributes: str) -> list:
    items = list(items)
    shown = tag(kind, [tag('li', item) for item in items[:MAX_LISTED]], **attributes)
    return [shown, _overflow(len(items))]


def _overflow(count: int) -> Markup | None:
    if count <= MAX_LISTED:
        return None
    return tag('p', f'And {count - MAX_LISTED:,} more, in report.json.', class_='note')


def _table(heads: Iterable, rows: Iterable[Iterable], style: str) -> Markup:
    head = tag('thead', tag('tr', [tag('th', title) for title in heads]))
    body = tag('tbody', [tag('tr', [tag('td', cell) for cell in row]) for row in rows])
    return tag('table', head, body, class_=style)


def _class_label(entry: Record) -> Markup:
    colour = '#' + bytes(map(int, entry['colour'])).hex()
    swatch = tag('i', class_='swatch', style=f'background:{colour}')
    return tag('span', swatch, tag('bdi', clip(entry['name'], 80)), class_='label')


def _is_kept(record: Record) -> bool:
    return record['verdict'] == 'kept_source'


def _percent(share: float) -> str:
    return '<0.1%' if 0 < share < 0.05 else f'{share:.1f}%'


def _signed(value: float) -> str:
    return f'{value:+.1f}'.replace('-', '−') if round(value, 1) else '0.0'


def _quote(path: str) -> str:
    return shlex.quote(clip(path, 4096))
