"""What a checkpoint keeps of each site that it serves."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import torch

from mmhcl.errors import InputError
from mmhcl.teaching.candidates.site_look import QUANTILES, SiteLook

FORMAT_VERSION = 1


def looks_record(looks: Sequence[SiteLook]) -> dict[str, Any]:
    """What goes into ``meta['mmhcl']['sites']``."""
    return dict(format_version=FORMAT_VERSION, looks=[asdict(look) for look in looks])


def has_sites(meta: Mapping) -> bool:
    return isinstance(meta.get('mmhcl'), Mapping) and 'sites' in meta['mmhcl']


def read_looks(meta: Mapping, checkpoint: str, bands: int) -> list[SiteLook]:
    """The looks in a checkpoint's ``meta``, oldest first. Only ``--remember`` leaves any."""
    if not has_sites(meta):
        return []
    record = meta['mmhcl']
    try:
        is_newer = record['sites']['format_version'] > FORMAT_VERSION
        looks = [] if is_newer else [_checked(SiteLook(**one)) for one in record['sites']['looks']]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"The record of earlier sites in {checkpoint}, meta['mmhcl']['sites'], is damaged."
        ) from error
    if is_newer:
        raise InputError(f'The earlier sites in {checkpoint} are from a newer mmhcl. Upgrade it.')
    if any(len(look.levels) != bands for look in looks):
        raise InputError(f"The earlier sites in {checkpoint} have not the images' {bands} bands.")
    return looks


def _checked(look: SiteLook) -> SiteLook:
    levels = torch.tensor(look.levels)
    is_whole = levels.shape[1:] == (len(QUANTILES),) and bool(levels.isfinite().all())
    if not (is_whole and 0 <= look.detail < math.inf and 0 < look.zoom < math.inf):
        raise ValueError(look)
    return look
