"""What a user got, how sure that is, and what to do next."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

ADAPTED = 'The model was adapted'
GONE_BACK = 'The model went back towards its original'
TEST = 'Label a few images, and compare the two checkpoints on them before you deploy.'


@dataclass(frozen=True)
class Headline:
    title: str
    certainty: str
    advice: str
    is_clear: bool = False  # whether the whole interval is a gain


def headline(record: Mapping[str, Any]) -> Headline:
    """Of a ``build_record``."""
    if record['verdict'] == 'kept_source':
        return Headline(
            'The source model was kept',
            "adapted.pth holds the source's weights, unchanged.",
            'Go on with your checkpoint. A few labelled images may still teach it something.',
        )
    if (record['labels'] or {}).get('scores'):
        return _by_labels(record['labels'])
    if record['estimate']:
        is_untrained = record['from_origin'] and not record['iterations']['done']
        return _by_estimate(record['estimate'], GONE_BACK if is_untrained else ADAPTED)
    return Headline(ADAPTED, 'Nothing in this report can say how accurate it is.', TEST)


def _by_estimate(estimate: Mapping[str, Any], outcome: str) -> Headline:
    gain, low, high = (estimate['gain'][key] for key in ('mIoU', 'low', 'high'))
    before, after = (estimate[key]['mIoU'] for key in ('source', 'adapted'))
    certainty = (
        f'That is an estimate without labels, from about {before:.0f} to {after:.0f} mIoU. The '
        f"gain's 90% interval is {low:+.1f} to {high:+.1f}"
    )
    title = f'{outcome}, for an estimated {gain:+.1f} mIoU'
    if low > 0:
        advice = 'Deploy adapted.pth. A few labelled images would confirm the gain.'
        return Headline(title, f'{certainty}.', advice, True)
    return Headline(title, f'{certainty}, which includes a loss.', TEST)


def _by_labels(labels: Mapping[str, Any]) -> Headline:
    title = f'{ADAPTED}, for an estimated {labels["gain"]:+.1f} mIoU'
    basis = f"That is its teachers' gain on {labels['scored']} of your labels, each held out"
    more = 'Label more images, and run again.'
    if not labels['interval']:
        return Headline(title, f'{basis}: too few for an interval.', more)
    low, high = labels['interval']
    certainty = f'{basis}. The 95% interval is {low:+.1f} to {high:+.1f}'
    if low > 0:
        advice = 'Deploy adapted.pth. Only further labels can test the model itself.'
        return Headline(title, f'{certainty}.', advice, True)
    return Headline(title, f'{certainty}, which includes a loss.', more)
