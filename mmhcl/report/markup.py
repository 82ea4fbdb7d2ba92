"""HTML in which every string is text, unless :func:`tag` made it."""

from __future__ import annotations

import html
from collections.abc import Iterable

VOID = ('img', 'meta')


class Markup(str):
    """HTML that is safe to insert as it is."""


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """An element. Children may be nested in lists; None is left out.

    In attribute names, ``class_`` stands for ``class``, and ``aria_label`` for ``aria-label``.
    """
    pairs = ''.join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
    )
    closing = '' if name in VOID else f'{_content(children)}</{name}>'
    return Markup(f'<{name}{pairs}>{closing}')


def clip(text: str, limit: int = 200) -> str:
    """The text, less its middle if it is longer than ``limit``."""
    return text if len(text) <= limit else f'{text[: limit // 2]}…{text[-(limit // 2) :]}'


def _content(child: object) -> str:
    if isinstance(child, Markup):
        return child
    if isinstance(child, Iterable) and not isinstance(child, str):
        return ''.join(map(_content, child))
    return '' if child is None else html.escape(str(child), quote=False)
