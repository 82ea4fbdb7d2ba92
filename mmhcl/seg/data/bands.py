"""Noticing that some images would reach the model with other bands, or on another scale."""

from dataclasses import dataclass, field

import numpy as np

from mmhcl.errors import InputError
from mmhcl.images.finding import ImageFile

_OTHER_SCALE = 8  # 12 bits reach 16 times as high as 8


@dataclass
class BandCheck:
    """Stops at the first image that would reach the model in another form than those before.

    Args:
        keeps_values: Whether the pipeline is known to hand on the stored values, unscaled.
    """

    keeps_values: bool
    _seen: dict[tuple[int, str, str], tuple[str, float]] = field(default_factory=dict)

    def add(self, file: ImageFile, stored_type: str, sample: np.ndarray) -> None:
        """``sample`` holds some rows of what the pipeline has made of the file."""
        kind = sample.shape[2], sample.dtype.name, stored_type
        name, peak = self._seen.get(kind, (file.name, 0.0))
        peak = max(peak, abs(float(sample.max())), abs(float(sample.min())))
        self._seen[kind] = name, peak
        for other, (other_name, other_peak) in list(self._seen.items()):
            # A conversion to floats would hide a mix of 8-bit and 16-bit files.
            low, high = sorted([peak, other_peak])
            is_unscaled = self.keeps_values or high > _OTHER_SCALE * low > 0
            if other[:2] != kind[:2] or (other != kind and is_unscaled):
                pairs = sorted([(name, kind), (other_name, other)])
                both = ', '.join(
                    f'{name} has {count} of {dtype}' for name, (count, _, dtype) in pairs
                )
                raise InputError(
                    f"As the config's pipeline reads them, the images differ in their bands: "
                    f"{both}. Convert them all to the source images' form."
                )
