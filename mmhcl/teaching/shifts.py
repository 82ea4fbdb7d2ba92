"""How the images differ from the source's, in words."""

from .decision.rule import BurdenRule
from .plan import Plan


def describe_shift(plan: Plan, rule: BurdenRule) -> tuple[bool, list[str]]:
    """Whether anything has shifted, by the rule's thresholds, and a sentence for each thing."""
    evidence, found = plan.evidence, []
    if evidence.blank > evidence.windows / 2:
        return True, ['Most of the images show nothing.']
    if evidence.upside_down >= rule.upside_down:
        found.append('The images seem to be upside down.')
    if evidence.scale != 1:
        found.append(
            f'Objects are about {1 / evidence.scale:.2g} times the size that the model knows.'
        )
    own, least = evidence.mismatches
    if own - least >= rule.look_shift:
        found.append(
            'The look differs: correcting brightness, contrast, colour and sharpness removes '
            f'{1 - least / own:.0%} of the mismatch with what the model remembers.'
        )
    elif plan.course == 'bold' and plan.teachers != (0,):
        found.append('The look differs: the model does better once that is corrected.')
    if least >= rule.shift or (own >= rule.shift and not found):
        found.append('The content differs, as with other textures or another mix of classes.')
    return bool(found), found or ['None that the model notices.']
