"""IoU and Dice from pixel counts. Scores are in percent, and NaN where undefined."""

import numpy as np

from mmhcl.labels.label_space import NO_CLASS

_CHUNK = 1 << 22  # pixels counted at once, which bounds the temporaries of a large tile


def confusion_matrix(label: np.ndarray, prediction: np.ndarray, num_classes: int) -> np.ndarray:
    """Pixel counts, K x (K + 1): true classes in rows, predicted ones in columns.

    ``NO_CLASS`` in the label is skipped. In the prediction it is a miss, kept in the last column.
    """
    if label.shape != prediction.shape:
        raise ValueError(f'A label of shape {label.shape} met a prediction of {prediction.shape}.')
    if max(label.max(), prediction.max()) >= num_classes:
        raise ValueError(f'Class indices must be below {num_classes}; ignore with {NO_CLASS}.')
    side = num_classes + 1
    counts = np.zeros(side * side, np.int64)
    label, prediction = label.ravel(), prediction.ravel()
    for start in range(0, label.size, _CHUNK):
        # The remainder sends NO_CLASS, -1, to the last row or column.
        rows, columns = (a[start : start + _CHUNK].astype(int) % side for a in (label, prediction))
        counts += np.bincount(rows * side + columns, minlength=side * side)
    return counts.reshape(side, side)[:-1]


def class_areas(confusion: np.ndarray) -> np.ndarray:
    """Reduce ... x K x (K + 1) confusions to ... x 3 x K: correct, labelled, predicted pixels.

    Areas add up over images, and are all that the scores need.
    """
    correct = np.diagonal(confusion, axis1=-2, axis2=-1)
    return np.stack([correct, confusion.sum(-1), confusion.sum(-2)[..., :-1]], axis=-2)


def iou(areas: np.ndarray) -> np.ndarray:
    """Each class's intersection over union."""
    correct, labelled, predicted = np.moveaxis(areas, -2, 0)
    return _percent(correct, labelled + predicted - correct)


def dice(areas: np.ndarray) -> np.ndarray:
    """Each class's Dice coefficient."""
    correct, labelled, predicted = np.moveaxis(areas, -2, 0)
    return _percent(2 * correct, labelled + predicted)


def pixel_accuracy(areas: np.ndarray) -> np.ndarray:
    """The share of labelled pixels that are right: mmseg's ``aAcc``."""
    correct, labelled, _ = np.moveaxis(areas, -2, 0)
    return _percent(correct.sum(-1), labelled.sum(-1))


def mean_iou(areas: np.ndarray) -> np.ndarray:
    """mmseg's mIoU: the mean over classes that are labelled or predicted."""
    return class_mean(iou(areas))


def mean_iou_present(areas: np.ndarray) -> np.ndarray:
    """The mean IoU over the classes that the labels hold."""
    return class_mean(np.where(areas[..., 1, :] > 0, iou(areas), np.nan))


def class_mean(scores: np.ndarray) -> np.ndarray:
    """The mean of the scores that are defined, along the last axis."""
    with np.errstate(invalid='ignore'):
        return np.nansum(scores, -1) / np.isfinite(scores).sum(-1)


def _percent(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    with np.errstate(invalid='ignore'):
        return 100.0 * part / whole
