"""Progress through a long list of images."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from datetime import timedelta
from typing import TypeVar

from mmhcl.io.wording import tell

T = TypeVar('T')


def logged(images: Collection[T], verb: str, every_seconds: float = 15) -> Iterator[T]:
    """Yield the images, and now and then log how many are done and the time left."""
    start = last = time.monotonic()
    for done, image in enumerate(images, 1):
        yield image
        now = time.monotonic()
        if now - last >= every_seconds and done < len(images):
            left = timedelta(seconds=round((now - start) / done * (len(images) - done)))
            tell(f'{verb} {done} of {len(images)} images, {left} left')
            last = now
