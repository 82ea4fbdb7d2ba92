"""Historical Contrastive Learning (Huang et al., NeurIPS 2021), and its two halves."""

from typing import Any

from mmhcl.registry import METHODS

from .base import Method

# HisNCE starts near log(num_places) and HisST near 0.1. At this weight they are about as large;
# at a higher one, HisNCE pulls apart places that look alike, such as the sky's.
HISNCE = dict(loss_weight=0.02)


@METHODS.register_module()
class HCL(Method):
    """HisNCE and HisST together."""

    def __init__(self, hisnce: dict | None = None, hisst: dict | None = None, **kwargs: Any):
        super().__init__(hisnce={**HISNCE, **(hisnce or {})}, hisst=hisst or {}, **kwargs)


@METHODS.register_module()
class HCID(Method):
    """Historical contrastive instance discrimination: HisNCE alone."""

    def __init__(self, hisnce: dict | None = None, **kwargs: Any):
        super().__init__(hisnce={**HISNCE, **(hisnce or {})}, **kwargs)


@METHODS.register_module()
class HCCD(Method):
    """Historical contrastive category discrimination: HisST alone."""

    def __init__(self, hisst: dict | None = None, **kwargs: Any):
        super().__init__(hisst=hisst or {}, **kwargs)
