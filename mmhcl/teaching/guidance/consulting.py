"""The order in which a user's labels are checked, put to the test and put to use."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmhcl.io.progress import track
from mmhcl.labels.label_space import NO_CLASS
from mmhcl.ranks import agreed
from mmhcl.teaching.candidates.teacher import SourceTeacher
from mmhcl.teaching.labelling.labeller import Labeller
from mmhcl.views import TargetSample, Window

from .advice import Advice
from .correction import Correction
from .holdout import Estimate, cross_validate
from .readings import Describer, Readings
from .suspects import find_suspects
from .user_labels import UserLabels

PIXELS = 60_000  # are read of all the labels together
WINDOW_PIXELS = 200, 6000  # and of each window


class Guidance(NamedTuple):
    """What the labels show, and how they are put to use."""

    advice: Advice
    labeller: Labeller  # corrected, if that has proved better
    windows: Sequence[int] = ()  # those whose labels are used


def consult(
    labels: UserLabels,
    sample: TargetSample,
    labeller: Labeller,
    candidates: Sequence[SourceTeacher],
    describer: Describer,
    would_keep: bool,
) -> Guidance:
    """``labeller`` is the choice without labels, which ``would_keep`` the source or not."""
    count = int(np.clip(PIXELS // sum(map(len, labels.windows.values())), *WINDOW_PIXELS))
    images = read_images(labels, sample, labeller, candidates, describer, count)
    suspects = agreed(
        find_suspects(_without_new(images, labels), labels.members, labels.space.names)
    )
    used = [name for name in images if labels.keep_suspects or name not in suspects]
    advice = Advice(labels.fingerprint, used, suspects, drafts=labels.drafts)
    if not used:
        return Guidance(advice, labeller)

    new = [images[name] for name in used if name not in labels.known]
    known = [images[name] for name in used if name in labels.known]
    estimate = agreed(cross_validate(new, labels.members, would_keep, known, len(labels.new)))
    advice = replace(advice, estimate=estimate, new_classes=_scores_of_new(estimate, labels))
    windows = [index for name in used for index in labels.windows[name]]
    if estimate.choice != 'corrected':
        return Guidance(advice, labeller, windows)
    correction = agreed(Correction.fit([*new, *known], labels.members, len(labels.new)))
    correction = correction.weakened(estimate.strength)
    if correction.teacher:  # the first of the readings is the labeller's
        advice = replace(advice, teacher=correction.teacher - 1)
        labeller = _alone(candidates[correction.teacher - 1], labeller)
    margins = _margins(labeller)

    def correct(window: Window, scores: Tensor) -> Tensor:
        return correction.of_maps(scores - margins, describer(window)) + margins

    return Guidance(advice, replace(labeller, correct=correct), windows)


def _without_new(images: dict[str, Readings], labels: UserLabels) -> dict[str, Readings]:
    """No teacher can agree with a class that it lacks, so that makes no label a suspect."""
    new = torch.tensor(labels.new_labels, dtype=torch.long)
    return {
        name: replace(one, labels=one.labels.masked_fill(torch.isin(one.labels, new), NO_CLASS))
        for name, one in images.items()
    }


def _scores_of_new(estimate: Estimate, labels: UserLabels) -> dict[str, float | None]:
    scores = [estimate.by_class[at] if estimate.by_class else math.nan for at in labels.new_labels]
    pairs = zip(labels.new, scores, strict=True)
    return {name: None if math.isnan(score) else score for name, score in pairs}


def _alone(teacher: SourceTeacher, like: Labeller) -> Labeller:
    return Labeller([(teacher, 1.0, None)], None, torch.zeros_like(like.bias))


def _margins(labeller: Labeller) -> Tensor:
    """Less these, the highest score wins, whatever the threshold of a one-channel head."""
    margins = torch.zeros_like(labeller.bias)
    margins[-1] = labeller.views[0][0].model.margin
    return margins[:, None, None]


@torch.no_grad()
def read_images(
    labels: UserLabels,
    sample: TargetSample,
    labeller: Labeller,
    candidates: Sequence[SourceTeacher],
    describer: Describer,
    count: int,
) -> dict[str, Readings]:
    """About ``count`` pixels of each labelled window, by the image's name."""
    labellers = [labeller, *(_alone(one, labeller) for one in candidates)]
    names = {index: name for name, indices in labels.windows.items() for index in indices}
    parts: dict[str, list[Readings]] = {name: [] for name in labels.windows}
    for own in track(sample.rescaled(1).windows(names), 'Comparing with the labels', len(names)):
        window, rng = own.rescaled(sample.scale), np.random.default_rng([sample.seed, own.index])
        seen = [(labellers[1], own), *((one, window) for one in labellers)]  # the source first
        maps = [one.scores([shown])[0] - _margins(one) for one, shown in seen]
        painted = labels.read(own.index), own.valid.cpu()
        parts[names[own.index]].append(
            Readings.sample(*painted, maps, describer(window), count, rng)
        )
    return {name: Readings.join(each) for name, each in parts.items()}
