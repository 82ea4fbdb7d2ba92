"""What a user should know before trusting a result, each with what to do about it."""

from collections.abc import Mapping, Sequence

from mmhcl.io.wording import abridge
from mmhcl.recipes import PRIOR
from mmhcl.teaching.evidence.measuring import Candidate, Evidence

FEW_WINDOWS = 8
TURNED = 8.0  # points that the source gains on crops that are turned over
KIN = 60.0  # kinship with a profile's site, through the default prior
FAMILIAR, STRANGE, ALIEN = 60.0, 75.0, 85.0  # strangeness
FITTING, UNEXPLAINED = 0.02, 0.05  # mismatch
SHAKY, STEADY = 50.0, 55.0  # steadiness; a model that sees one class everywhere has 50
OVERTURNED, UNRELATED = 45.0, 75.0  # resemblance; a corrected look sharpens steady answers
INCOHERENT = 45.0  # coherence; labels with more follow what the prior sees in the images
DISSENT = 5.0  # points that one signal takes from a chosen teacher
FAR = 20.0  # points of a class's share
WATCHED_SHARE = 1.0  # percent; rarer classes come and go by chance
VANISHED = 0.1  # of its share

OVERRULE = 'If you know better, pass --despite-doubts.'
CHECK = 'Label a few images and compare with mmhcl evaluate --against before you deploy.'
BLANK = (
    'Most of the images are dark, blown out or featureless. Check the camera and the folder, and '
    "that the config's loader suits the images' bit depth."
)
UPSIDE_DOWN = 'The images seem to be upside down. Turn them, here and in deployment, and run again.'
SUBJECT = (
    'The images may show another subject than the model was trained for: no correction of their '
    'look lets it recognise them. Check that the folder and the checkpoint belong together.'
)
ALREADY_ADAPTED = (
    'This checkpoint was already adapted by mmhcl, and a second pass can make it worse. To add a '
    'site and keep the earlier ones, use --remember. For more images of the same site, start from '
    'the original checkpoint, with all of them in one folder.'
)


def is_unlike_home(evidence: Evidence) -> bool:
    return evidence.home is not None and evidence.home.kinship < KIN


def is_other_subject(evidence: Evidence, teachers: Sequence[Candidate]) -> bool:
    # Another prior may find all images akin, so it can accuse but not acquit.
    if is_unlike_home(evidence) or (evidence.home and evidence.prior == PRIOR['name']):
        return is_unlike_home(evidence)
    steadiness = [one.levels.get('steadiness', 100) for one in evidence.candidates]
    best, is_steady = (teachers or evidence.candidates)[0], steadiness[0] >= STEADY
    own, least = evidence.mismatches
    is_clear = is_steady and least < own  # a blinding or uncorrected look explains some signs
    # A far-off look overturns steady answers too, but its correction removes the mismatch.
    if is_clear and best.resemblance < OVERTURNED and least >= UNEXPLAINED:
        return True
    if (strangeness := evidence.strangeness) is not None:
        if strangeness < FAMILIAR:
            return False
        is_strange = strangeness >= (STRANGE if is_clear else ALIEN) or evidence.scale != 1
        # Where the statistics fit, decoys that fit as well show only that the model goes by colour.
        if is_strange and least >= FITTING:
            return True
    if max(steadiness) < SHAKY:
        return True
    # A teacher that replaces steady answers needs the prior's backing, or it has made things up.
    is_incoherent = best.levels.get('coherence', 100) < INCOHERENT
    return is_steady and best.resemblance < UNRELATED and is_incoherent


def of_evidence(evidence: Evidence, teachers: Sequence[Candidate]) -> tuple[str, ...]:
    """Those that show before any training."""
    found = []
    if evidence.blank > evidence.windows / 2:
        found.append(BLANK)
    if (usable := evidence.windows - evidence.blank) < FEW_WINDOWS:
        found.append(
            f'There are very few images: the evidence rests on {usable}. Add more, from varied '
            'scenes; a few dozen are enough.'
        )
    for teacher in teachers[:1]:
        if against := [name for name, points in teacher.gains.items() if points < -DISSENT]:
            found.append(
                f'The judges disagree: the best teacher wins overall, but loses on '
                f'{" and ".join(against)}. {CHECK}'
            )
    return tuple(found)


def of_source(meta: Mapping) -> list[str]:
    """Those that a checkpoint's ``meta`` raises."""
    record = meta.get('mmhcl')
    return [ALREADY_ADAPTED] if isinstance(record, Mapping) and record.get('adapted', True) else []


def of_shares(names: Sequence[str], before: Sequence[float], after: Sequence[float]) -> list[str]:
    """Those that the classes' shares of the pixels raise, in percent."""
    rows, found = list(zip(names, before, after, strict=True)), []
    if far := [f'{name} from {a:.0f}% to {b:.0f}%' for name, a, b in rows if abs(b - a) >= FAR]:
        found.append(
            f'Class shares moved far: {abridge(far)}. That may be a repair or a new mistake, so '
            f'judge whether the new shares suit your images. {CHECK}'
        )
    if lost := lost_classes(names, before, after):
        found.append(vanished(lost))
    return found


def lost_classes(names: Sequence[str], before: Sequence[float], after: Sequence[float]) -> list:
    rows = zip(names, before, after, strict=True)
    watched = min(WATCHED_SHARE, *sorted(before)[-2:])  # a lone foreground counts, however rare
    # A blinded source floods the images with one class, which a repair then rightly shrinks.
    return [name for name, a, b in rows if a >= watched and b < min(VANISHED * a, WATCHED_SHARE)]


def labels_of_several(count: int) -> str:
    return (
        f'The images fall into {count} groups, but with labels they are taught as one. If a group '
        'fares badly, adapt to it alone, with labels of its own. mmhcl check shows the groups.'
    )


def vanished(classes: Sequence[str]) -> str:
    return (
        f'A class has all but vanished: {abridge(classes)}. That is right only if your images '
        'do not show it.'
    )
