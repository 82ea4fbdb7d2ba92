"""How the images differ from the source's, in words."""

from collections.abc import Sequence

from mmhcl.io.wording import abridge

from .decision.doubts import TURNED
from .plan import Plan

CONTENT = 0.04  # from this mismatch with the source's statistics, the images have shifted
LOOK = 0.01  # and also if correcting their look removes this much of it
MIX = 10.0  # points between a class's share and that in a profile


def describe_shift(plan: Plan) -> tuple[bool, list[str]]:
    """Whether anything has shifted, and a sentence for each thing."""
    evidence, found = plan.evidence, []
    if evidence.blank > evidence.windows / 2:
        return True, ['Most of the images show nothing.']
    if evidence.upside_down >= TURNED:
        found.append('The images seem to be upside down.')
    if evidence.scale != 1:
        found.append(
            f'Objects are about {1 / evidence.scale:.2g} times the size that the model knows.'
        )
    own, least = evidence.mismatches
    if own - least >= LOOK:
        found.append(
            'The look differs: correcting brightness, contrast, colour and sharpness removes '
            f'{1 - least / own:.0%} of the mismatch with what the model remembers.'
        )
    elif plan.course == 'bold' and plan.teachers != (0,):
        found.append('The look differs: the model does better once that is corrected.')
    if least >= CONTENT or (own >= CONTENT and not found):
        found.append('The content differs, as with other textures or another mix of classes.')
    if evidence.home:
        rows = zip(evidence.classes, plan.shares[1], evidence.home.shares, strict=True)
        moved = [f'{n} {a:.0f}%, not {b:.0%}' for n, a, b in rows if abs(a - 100 * b) >= MIX]
        if moved:
            found.append(f"The model sees another mix than the profile's: {abridge(moved)}.")
    return bool(found), found or ['None that the model notices.']


def describe_shifts(plans: Sequence[Plan]) -> tuple[bool, list[str]]:
    """The same of several groups. A minority that has shifted is a shift."""
    each = [describe_shift(plan) for plan in plans]
    lines = [f'Group {at}: {" ".join(found)}' for at, (_, found) in enumerate(each, 1)]
    return any(is_shifted for is_shifted, _ in each), lines
