"""The result of an evaluation, as the plain values that its JSON holds."""

from typing import Any

import numpy as np

from mmhcl.evaluation import scores
from mmhcl.evaluation.bootstrap import CONFIDENCE, MIN_IMAGES, paired_difference
from mmhcl.labels.label_space import LabelSpace

_MEANS = dict(mIoU=scores.mean_iou, mIoU_present=scores.mean_iou_present)


def summarise(areas: np.ndarray, space: LabelSpace) -> dict[str, Any]:
    """One model's scores, from its N x 3 x K areas."""
    total = areas.sum(0)
    iou, dice = scores.iou(total), scores.dice(total)
    return dict(
        **{key: _rounded(mean(total)) for key, mean in _MEANS.items()},
        mDice=_rounded(scores.class_mean(dice)),
        aAcc=_rounded(scores.pixel_accuracy(total)),
        classes=[
            dict(
                id=space.ids[index],
                name=name,
                IoU=_rounded(iou[index]),
                Dice=_rounded(dice[index]),
                pixels=int(total[1, index]),
                images=int(np.count_nonzero(areas[:, 1, index])),
            )
            for index, name in enumerate(space.names)
        ],
    )


def summarise_part(areas: np.ndarray, space: LabelSpace) -> dict[str, Any]:
    """The means alone, from one or two models' M x N x 3 x K areas of some of the images."""
    own, *others = (
        {key: value for key, value in summarise(one, space).items() if key != 'classes'}
        for one in areas
    )
    part = dict(num_images=areas.shape[1], **own)
    if others:
        difference = compare(areas[0], areas[1], space)
        del difference['classes']
        part.update(against=others[0], difference=difference)
    return part


def compare(areas: np.ndarray, other_areas: np.ndarray, space: LabelSpace) -> dict[str, Any]:
    """One model's scores minus another's, with intervals, and what they allow us to say."""
    means = {
        key: _difference(*paired_difference(mean, areas, other_areas))
        for key, mean in _MEANS.items()
    }
    per_class = zip(*paired_difference(scores.iou, areas, other_areas), strict=True)
    classes = [
        dict(id=id_, name=name, **_difference(*row))
        for id_, name, row in zip(space.ids, space.names, per_class, strict=True)
    ]
    verdict, reason = _judge(means['mIoU_present']['interval'], np.array_equal(areas, other_areas))
    return dict(verdict=verdict, reason=reason, confidence=CONFIDENCE, **means, classes=classes)


def _judge(interval: list[float] | None, same: bool) -> tuple[str, str]:
    if interval is None:
        return 'too_few_labels', f'Too few labels to tell: an interval needs {MIN_IMAGES} images.'
    if same:
        return 'same', 'The two checkpoints score the same on every image.'
    if interval[0] > 0:
        return 'better', 'The checkpoint is better: the interval of mIoU_present lies above 0.'
    if interval[1] < 0:
        return 'worse', 'The checkpoint is worse: the interval of mIoU_present lies below 0.'
    return 'too_few_labels', (
        'Too few labels to tell which is better: the interval of mIoU_present includes 0. '
        'Four times the images would about halve it.'
    )


def _difference(value: np.ndarray, low: np.ndarray, high: np.ndarray) -> dict[str, Any]:
    interval = None if np.isnan(low) else [_rounded(low), _rounded(high)]
    return dict(value=_rounded(value), interval=interval)


def _rounded(score: np.ndarray) -> float | None:
    """Two decimals, as mmseg reports them. JSON has no NaN, and adding 0 turns -0 into 0."""
    return None if np.isnan(score) else round(float(score), 2) + 0.0
