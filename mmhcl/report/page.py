"""``report.html``: one file, with no script, that loads nothing and is bounded in size.

Its text and layout are in ``templates/report.html``. Here are the values that it shows.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from mmhcl.evaluation.drawing import visible
from mmhcl.io.config_text import config_text
from mmhcl.student.changes import Change, changed_share
from mmhcl.views.pictures import data_uri

from .charts import Chart


def render_page(
    record: Mapping[str, Any],
    examples: Mapping[str, Sequence[Change]],
    check: Mapping[str, str] | None = None,
    strips: Mapping[int, Sequence[np.ndarray]] | None = None,
) -> str:
    """The page of a ``build_record``, with pictures of the ``examples``.

    ``check`` holds the ``folder`` for a few labels, and the ``command`` that scores them.
    ``strips`` has pictures of each group.
    """
    kept = record['verdict'] == 'kept_source'
    labelled = () if kept else (record.get('labels') or {}).get('images', ())
    drawn = visible([entry['colour'] for entry in record['classes']])
    classes: list[dict] = [
        dict(entry, colour=c) for entry, c in zip(record['classes'], drawn, strict=True)
    ]
    galleries = {
        kind: [
            dict(_example(one, classes, kept), was_labelled=one.name in labelled) for one in changes
        ]
        for kind, changes in examples.items()
    }
    by_size = sorted(classes, key=lambda entry: -max(entry['before'], entry['after']))
    return render(
        'report.html',
        **record,
        kept=kept,
        check=check,
        strips=strips or {},
        galleries=galleries,
        classes_by_size=by_size,
        charts={name: Chart(points) for name, points in record['curves'].items()},
    )


def render(template: str, **values: Any) -> str:
    """One of the ``templates``. All that it is given stays text."""
    templates = Environment(
        loader=PackageLoader('mmhcl.report'),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(_FILTERS)
    return templates.get_template(template).render(values)


def _example(change: Change, classes: Sequence[Mapping], kept: bool) -> dict[str, Any]:
    thumbnail, palette = change.thumbnail, [entry['colour'] for entry in classes]
    panels = dict(Image=thumbnail.picture, Source=thumbnail.painted(change.before, palette))
    if not kept:
        panels['Adapted'] = thumbnail.painted(change.after, palette)
        panels['Changed pixels'] = thumbnail.marked(change.before != change.after)
    sizes = change.areas[1:].max(0)
    legend = [classes[index] for index in np.argsort(-sizes, kind='stable') if sizes[index]]
    return dict(name=change.name, changed=changed_share(change.areas), panels=panels, legend=legend)


def _clip(text: str, limit: int = 200) -> str:
    """The text, less its middle if it is longer than ``limit``."""
    return text if len(text) <= limit else f'{text[: limit // 2]}…{text[-(limit // 2) :]}'


def _percent(share: float) -> str:
    return '<0.1%' if 0 < share < 0.05 else f'{share:.1f}%'


def _signed(value: float) -> str:
    return f'{value:+.1f}'.replace('-', '−') if round(value, 1) else '0.0'


_FILTERS = dict(
    clip=_clip,
    percent=_percent,
    signed=_signed,
    thousands='{:,}'.format,
    hex_colour=lambda colour: '#' + bytes(map(int, colour)).hex(),
    config_text=config_text,
    data_uri=data_uri,
)
