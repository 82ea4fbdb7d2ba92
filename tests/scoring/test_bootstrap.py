import numpy as np
import pytest

from mmhcl.evaluation import scores
from mmhcl.evaluation.bootstrap import paired_difference
from mmhcl.evaluation.summary import compare
from mmhcl.labels.label_space import LabelSpace

CLASSES = 6
SPACE = LabelSpace.of_model(list('abcdef'))


def simulate(count, rarest=1.0, size_spread=0.5, gain=0.3):
    """Two models' areas on images that differ in content, difficulty and who does better."""
    rng, shape = np.random.default_rng(1), (count, CLASSES)
    present = rng.random(shape) < np.linspace(1, rarest, CLASSES)
    labelled = present * rng.lognormal(np.linspace(9, 6, CLASSES), size_spread, shape)
    skill = np.linspace(2, -0.5, CLASSES) + rng.normal(0, 0.7, (count, 1))
    skill = skill + rng.normal(0, 0.5, shape)
    gain = rng.normal(gain, 0.4, (count, 1)) + rng.normal(0, 0.3, shape)
    error_shares = rng.dirichlet(np.linspace(3, 1, CLASSES), count)
    models = []
    for logit in (skill + gain, skill):
        correct = labelled / (1 + np.exp(-logit))
        wrong = (labelled - correct).sum(1, keepdims=True) * error_shares
        models.append(np.stack([correct, labelled, correct + wrong], axis=1))
    return models


@pytest.mark.parametrize('count', [5, 10, 30])
@pytest.mark.parametrize('rarest, size_spread', [(1.0, 0.5), (0.3, 0.8)])
@pytest.mark.parametrize('score', [scores.mean_iou_present, scores.iou])
def test_the_interval_has_about_its_stated_coverage(score, rarest, size_spread, count):
    trials = 500
    ours, theirs = simulate(30_000, rarest, size_spread)
    truth = score(ours.sum(0)) - score(theirs.sum(0))
    hits = []
    for trial in range(trials):
        sample = slice(trial * count, (trial + 1) * count)
        _, low, high = paired_difference(score, ours[sample], theirs[sample], 100, seed=trial)
        hits.extend(np.extract(np.isfinite(low), (low <= truth) & (truth <= high)))
    print(f'coverage {np.mean(hits):.3f}')
    assert 0.92 <= np.mean(hits) <= 0.99


def test_verdicts():
    ours, theirs = simulate(40, gain=0.6)
    assert compare(ours, theirs, SPACE)['verdict'] == 'better'
    assert compare(theirs, ours, SPACE)['verdict'] == 'worse'
    assert compare(ours, ours, SPACE)['verdict'] == 'same'

    few = compare(ours[:4], theirs[:4], SPACE)
    assert few['verdict'] == 'too_few_labels'
    assert few['mIoU_present']['value'] > 0 and few['mIoU_present']['interval'] is None

    # Each model wins on one copy of the images, so that they tie.
    tie = compare(np.concatenate([ours, theirs]), np.concatenate([theirs, ours]), SPACE)
    low, high = tie['mIoU_present']['interval']
    assert tie['verdict'] == 'too_few_labels' and low < 0 < high


def test_a_class_in_few_images_gets_no_interval():
    ours, theirs = simulate(20)
    ours[2:, :, -1] = theirs[2:, :, -1] = 0
    classes = compare(ours, theirs, SPACE)['classes']
    assert [row['interval'] is None for row in classes] == [False] * 5 + [True]


def test_images_with_nothing_labelled_are_no_evidence():
    ours, theirs = simulate(20)
    ours[3:] = theirs[3:] = 0
    assert compare(ours, theirs, SPACE)['mIoU']['interval'] is None
