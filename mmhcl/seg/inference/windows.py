"""Images of a size that a model can't take: a small one is padded, and a large one slid over."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from mmhcl.seg.data.reader import LoadedImage

#: The most logits that are held at once.
MAX_HELD_LOGITS = 1 << 26


def with_room(
    segment: Callable[[LoadedImage], np.ndarray], image: LoadedImage, crop: tuple[int, int]
) -> np.ndarray:
    """``segment(image)``, or else of the image padded: to a multiple of 32, then to ``crop``."""
    try:
        return segment(image)
    except (RuntimeError, AssertionError) as error:
        if image.is_tile or isinstance(error, torch.cuda.OutOfMemoryError):
            raise
        size = image.placement.after
        rounded = -(-np.array(size) // 32) * 32
        filled = np.where(np.less_equal(size, crop), crop, np.maximum(rounded, 128))
        for height, width in (rounded.tolist(), filled.tolist()):
            if (height, width) != size:
                with suppress(RuntimeError, AssertionError):
                    return segment(image.padded((height, width)))
        raise


def slide(
    window_logits: Callable[[slice, slice], Tensor],
    shape: tuple[int, int, int],
    crop: tuple[int, int],
    stride: tuple[int, int],
) -> Iterator[tuple[slice, slice, Tensor]]:
    """Yield the ``(rows, columns, logits)`` of each block of a C x H x W result.

    The windows and their averaging are mmseg's. But the image is crossed in vertical strips, and
    rows are handed over as soon as no later window reaches them, so that only one row of windows
    in one strip is ever held. A window that straddles two strips is run for each.
    """
    channels, height, width = shape
    row_spans, column_spans = (
        _spans(*sizes) for sizes in zip((height, width), crop, stride, strict=True)
    )
    row_counts, column_counts = _counts(row_spans), _counts(column_spans)
    depth = min(crop[0], height)
    strip = max(MAX_HELD_LOGITS // (channels * depth), 2 * crop[1])
    finished = [rows.start for rows in row_spans[1:]] + [height]

    for left in range(0, width, strip):
        right = min(left + strip, width)
        total = torch.zeros(channels, depth, right - left)
        for rows, stop in zip(row_spans, finished, strict=True):
            for columns in column_spans:
                start, end = max(columns.start, left), min(columns.stop, right)
                if start < end:
                    inside = slice(start - columns.start, end - columns.start)
                    logits = window_logits(rows, columns)[..., inside]
                    total[..., start - left : end - left] += logits.cpu()
            done = stop - rows.start
            counts = row_counts[rows.start : stop, None] * column_counts[left:right]
            yield slice(rows.start, stop), slice(left, right), total[:, :done] / counts
            for plane in total:  # one at a time, so as not to copy the whole strip
                plane[: depth - done] = plane[done:].clone()
                plane[depth - done :] = 0


def _spans(length: int, crop: int, stride: int) -> list[slice]:
    """Windows along one axis. The last is pulled back to end at the border."""
    last = max(length - crop, 0)
    return [slice(start, min(start + crop, length)) for start in (*range(0, last, stride), last)]


def _counts(spans: list[slice]) -> Tensor:
    counts = torch.zeros(spans[-1].stop)
    for span in spans:
        counts[span] += 1
    return counts
