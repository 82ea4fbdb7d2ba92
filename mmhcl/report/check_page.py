"""What ``mmhcl check`` prints, and its page. The page's text is in ``templates/check.html``."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from mmhcl.estimation import Estimate
from mmhcl.evaluation.drawing import visible
from mmhcl.io.wording import abridge
from mmhcl.views import Window
from mmhcl.views.pictures import Thumbnail

from .page import render

PICTURED = 6
COURSES = dict(
    keep='keep your checkpoint as it is',
    safe="train on the source's own labels, repaired",
    bold='train on the labels of teachers that see the images corrected',
)
BASES = dict(
    profile='The profile and the prior judged it.',
    prior="The prior judged it. A profile of the source's site would narrow the interval.",
    bare='Without a prior, only its own steadiness judged it.',
)
NO_ESTIMATE = 'There is no estimate: the images are blank, or seem to show another subject.'


class Doubted(NamedTuple):
    """A window, with its classes and the chance that each is wrong, at its points."""

    name: str
    error: float  # the percentage of its pixels that is expected to be wrong
    window: Window
    classes: np.ndarray
    doubts: np.ndarray


class Pictures(NamedTuple):
    worst: Sequence[Doubted]
    strips: Mapping[int, Sequence[np.ndarray]]  # of each group


def check_lines(result: Mapping[str, Any]) -> Iterator[str]:
    if estimate := result['estimate']:
        yield f'Estimate: {_figure(estimate)}. {_basis(estimate)}'
        yield f'Likely worst: {abridge(one["name"] for one in result["worst_images"][:5])}'
    else:
        yield NO_ESTIMATE
    for place, row in enumerate(result['ranking'], 1):
        lead = '' if row['is_own'] else f', or {_figure(row["difference"], "+.1f")} against yours'
        yield f'{place}. {row["checkpoint"]}: an estimated {row["estimate"]["mIoU"]:.1f}{lead}'
    for row in result['folders']:
        figure = f'an estimated {_figure(row["estimate"])}' if row['estimate'] else 'no estimate'
        yield f'In {row["name"]}: {figure}'
    if 'course' in result:
        yield f'Shift: {" ".join(result["shift"])}'
        yield ' '.join([f'Course: {result["course"]}.', *result['reasons']])
        yield f'mmhcl adapt would {_course(result)}.'
    yield f'To label next: {", ".join(result["suggested_images"])}'
    yield from (f'Doubt: {doubt}' for doubt in result['doubts'])
    if result['failed']:
        failed = abridge(result['failed'], 20)
        yield f'Under {result["fail_below"]:g} mIoU, or without an estimate: {failed}'


def render_check(result: Mapping[str, Any], shown: Pictures, palette: Sequence) -> str:
    estimate = result['estimate']
    return render(
        'check.html',
        result=result,
        basis=_basis(estimate) if estimate else NO_ESTIMATE,
        course=_course(result) if 'course' in result else None,
        short=lambda path: '/'.join(PurePath(path).parts[-2:]),  # a page may be passed on
        pictures=[_pictures(one, visible(palette)) for one in shown.worst[:PICTURED]],
        strips=shown.strips,
    )


def _course(result: Mapping[str, Any]) -> str:
    if result['course'] == 'keep' and result['from_origin']:
        return 'train nothing, and go back to the original if that is estimated to do better'
    return COURSES[result['course']]


def _figure(estimate: Mapping[str, Any], spec: str = '.1f') -> str:
    return format(Estimate(estimate['mIoU'], estimate['low'], estimate['high']), spec)


def _basis(estimate: Mapping[str, Any]) -> str:
    labels = f'{estimate["labelled"]} labelled ones' if estimate['labelled'] else 'no labels'
    return (
        f'That is no measured score: it rests on {estimate["images"]} images, and {labels}. '
        + BASES[estimate['basis']]
    )


def _pictures(one: Doubted, palette: Sequence) -> dict[str, Any]:
    thumbnail = Thumbnail(one.window)
    panels = {
        'Image': thumbnail.picture,
        'Prediction': thumbnail.painted(thumbnail.fit(one.classes.astype(np.int16)), palette),
        'In doubt': thumbnail.marked(thumbnail.fit(np.nan_to_num(one.doubts)) > 0.5),
    }
    return dict(name=one.name, error=one.error, panels=panels)
