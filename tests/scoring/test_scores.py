import numpy as np
import pytest

from mmhcl.evaluation import scores
from mmhcl.evaluation.drawing import colourise, overlay, to_picture
from mmhcl.labels.label_space import NO_CLASS


def test_scores_of_a_worked_example():
    label = np.array([[0, 0, 0, 1, 1, NO_CLASS]])
    prediction = np.array([[0, 0, 2, 1, NO_CLASS, 3]])
    confusion = scores.confusion_matrix(label, prediction, 4)
    assert confusion.tolist() == [[2, 0, 1, 0, 0], [0, 1, 0, 0, 1], [0] * 5, [0] * 5]
    areas = scores.class_areas(confusion)
    np.testing.assert_allclose(scores.iou(areas), [200 / 3, 50, 0, np.nan])
    np.testing.assert_allclose(scores.dice(areas), [80, 200 / 3, 0, np.nan])
    assert scores.mean_iou(areas) == pytest.approx((200 / 3 + 50) / 3)
    assert scores.mean_iou_present(areas) == pytest.approx((200 / 3 + 50) / 2)
    assert scores.pixel_accuracy(areas) == 60


@pytest.mark.parametrize('num_classes', [2, 19, 255])
def test_iou_follows_its_definition(num_classes, monkeypatch):
    monkeypatch.setattr(scores, '_CHUNK', 1000)
    rng = np.random.default_rng(num_classes)
    label = rng.integers(-1, num_classes, (70, 90)).astype(np.int16)
    prediction = np.where(rng.random(label.shape) < 0.5, label, 1).clip(0).astype(np.uint8)
    ours = scores.iou(scores.class_areas(scores.confusion_matrix(label, prediction, num_classes)))
    for index in range(num_classes):
        true, said = label == index, (prediction == index) & (label != NO_CLASS)
        assert ours[index] == pytest.approx(100 * (true & said).sum() / (true | said).sum())


def test_confusion_refuses_what_it_would_miscount():
    with pytest.raises(ValueError, match='below 2'):
        scores.confusion_matrix(np.array([0, 255]), np.array([0, 1]), 2)
    with pytest.raises(ValueError, match='shape'):
        scores.confusion_matrix(np.zeros((2, 3), int), np.zeros((3, 2), int), 2)


def test_overlay_blends_rgb_colours_into_a_bgr_picture_at_the_masks_size():
    palette, mask = [[200, 0, 0], [0, 0, 100]], np.tile(np.uint8([0, 1]), (300, 1))
    assert colourise(mask, palette)[0].tolist() == [[0, 0, 200], [100, 0, 0]]
    pixels = np.full((300, 2, 3), (20, 40, 60), np.uint8)
    for source in (pixels, pixels[:10, :1]):
        assert (overlay(source, mask, palette) == [[10, 20, 130], [60, 20, 30]]).all()
    assert (pixels == (20, 40, 60)).all()


@pytest.mark.parametrize('bands', [1, 2, 3, 6])
@pytest.mark.parametrize('dtype', [np.uint16, np.float32])
def test_deep_images_are_stretched(bands, dtype):
    pixels = np.repeat([1000, 2000, 4000], 10 * bands).reshape(3, 10, bands).astype(dtype)
    assert to_picture(pixels)[:, 0].tolist() == [[0] * 3, [85] * 3, [255] * 3]
