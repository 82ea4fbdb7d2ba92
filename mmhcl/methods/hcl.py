"""Historical Contrastive Learning (Huang et al., NeurIPS 2021), and its two halves."""

from typing import Any

from mmhcl.registry import METHODS

from .base import Method

# HisNCE starts near log(num_places) and HisST near 0.1. At this weight they are about as large;
# at a higher one, HisNCE pulls apart places that look alike, such as the sky's.
HISNCE = dict(loss_weight=0.02)
HISST = dict(loss_weight=1.0)


@METHODS.register_module()
class HCL(Method):
    """HisNCE and HisST together. None turns either off."""

    def __init__(self, hisnce: dict | None = HISNCE, hisst: dict | None = HISST, **kwargs: Any):
        super().__init__(hisnce=_weighted(hisnce), hisst=hisst, **kwargs)


@METHODS.register_module()
class HCID(Method):
    """Historical contrastive instance discrimination: HisNCE alone."""

    def __init__(self, hisnce: dict | None = HISNCE, **kwargs: Any):
        super().__init__(hisnce=_weighted(hisnce), **kwargs)


@METHODS.register_module()
class HCCD(Method):
    """Historical contrastive category discrimination: HisST alone."""

    def __init__(self, hisst: dict | None = HISST, **kwargs: Any):
        super().__init__(hisst=hisst, **kwargs)


def _weighted(hisnce: dict | None) -> dict | None:
    return None if hisnce is None else {**HISNCE, **hisnce}
