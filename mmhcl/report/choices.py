"""Which windows to show, and which images to label."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from mmhcl.student.changes import Change, changed_share

SUGGESTIONS = 10


def choose_examples(changes: Sequence[Change], count: int = 4) -> dict[str, list[Change]]:
    """The windows nearest to the median change, and those of the rest that changed most."""
    changes = with_content(changes)
    shares = np.array([changed_share(change.areas) for change in changes])
    by_distance = np.argsort(abs(shares - np.median(shares)), kind='stable').tolist()
    if not shares.any():
        return dict(typical=list(changes[:count]), most_changed=[])
    most = np.argsort(-shares, kind='stable')[: min(count, len(changes) // 2)].tolist()
    typical = [index for index in by_distance if index not in most][:count]
    return dict(
        typical=[changes[index] for index in typical],
        most_changed=[changes[index] for index in most if shares[index]],
    )


def suggest_images(
    names: Iterable[str], labelled: Collection[str] = (), count: int = SUGGESTIONS
) -> list[str]:
    """The first images of a random sample of windows that aren't ``labelled``.

    No cleverer choice that was tried tested or taught better: see docs/labels.md.
    """
    return [name for name in dict.fromkeys(names) if name not in labelled][:count]


def with_content(changes: Sequence[Change]) -> Sequence[Change]:
    return [change for change in changes if not change.is_blank] or changes
