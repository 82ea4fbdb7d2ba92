import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmengine.registry import MODELS

from mmhcl.losses import ClassDiceLoss, EntropyReliability, HisNCELoss, HisSTLoss

SEEDS = range(5)


def draw(seed, *shapes):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(shape, generator=generator, dtype=torch.float64) for shape in shapes]


def unit(vector):
    return np.asarray(vector) / np.linalg.norm(vector)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


def test_hisnce_by_hand():
    # Query 0: -log(0.5 e / (0.5 e + 1)). Query 1: -log(e / (0.5 + e)).
    expected = (math.log(1 + 2 / math.e) + math.log(1 + 0.5 / math.e)) / 2
    loss = MODELS.build(dict(type='HisNCELoss', temperature=1.0))
    assert loss(3 * torch.eye(2), torch.eye(2), torch.tensor([0.5, 1])) == pytest.approx(expected)


@pytest.mark.parametrize('seed', SEEDS)
def test_hisnce_is_equation_10(seed):
    queries, keys, raw = draw(seed, (5, 4), (8, 4), (8,))
    r, terms = raw.sigmoid(), []
    for i, query in enumerate(queries.tolist()):
        scores = [
            math.exp(unit(query) @ unit(k) / 0.2) * float(r[j]) for j, k in enumerate(keys.tolist())
        ]
        terms.append(-math.log(scores[i] / sum(scores)))
    assert HisNCELoss(0.2, 3)(queries, keys, r).item() == pytest.approx(3 * np.mean(terms))


def test_hisst_by_hand():
    logits, past = torch.tensor([[0.8, 0.2]]).log(), torch.tensor([[0.5, 0.5]]).log()
    expected = -(1 - 1 / (1 + math.exp(-0.6))) * math.log(0.8)
    assert MODELS.build(dict(type='HisSTLoss'))(logits, past) == pytest.approx(expected)


@pytest.mark.parametrize('seed', SEEDS)
def test_hisst_is_equation_16_and_its_weight_takes_no_gradient(seed):
    logits, past = draw(seed, (6, 4), (6, 4))
    terms, gradients = [], []
    for now, then in zip(logits.numpy(), past.numpy(), strict=True):
        p = softmax(now)
        h = 1 - 1 / (1 + math.exp(-np.abs(p - softmax(then)).sum()))
        terms.append(-h * math.log(p.max()))
        gradients.append(2 * h * (p - np.eye(4)[p.argmax()]) / 6)
    loss = HisSTLoss(loss_weight=2)(logits.requires_grad_(), past.requires_grad_())
    loss.backward()
    assert loss.item() == pytest.approx(2 * np.mean(terms))
    np.testing.assert_allclose(logits.grad, gradients, atol=1e-12)
    assert past.grad is None


def test_consistency_spans_its_stated_range():
    logits = torch.tensor([[50.0, 0], [50, 0]])
    weights = HisSTLoss.consistency(logits, torch.tensor([[50.0, 0], [0, 50]]))
    assert weights.tolist() == pytest.approx([0.5, 0.1192], abs=1e-4)


def test_one_channel_is_a_distribution_over_two_classes():
    z, past = draw(0, (9, 1), (9, 1))
    pair, past_pair = (torch.cat([1 - v.sigmoid(), v.sigmoid()], 1).log() for v in (z, past))
    torch.testing.assert_close(HisSTLoss()(z, past), HisSTLoss()(pair, past_pair))


@pytest.mark.parametrize('seed', SEEDS)
def test_hisnce_gradient_is_right_and_reaches_only_queries(seed):
    queries, keys, raw = (t.requires_grad_() for t in draw(seed, (4, 3), (6, 3), (6,)))
    assert torch.autograd.gradcheck(lambda q: HisNCELoss(0.5)(q, keys, raw.sigmoid()), queries)
    HisNCELoss()(queries, keys, raw.sigmoid()).backward()
    assert keys.grad is None and raw.grad is None


def test_a_key_with_no_reliability_is_as_good_as_absent():
    queries, keys = draw(0, (4, 3), (4, 3))
    loss = HisNCELoss()(queries.requires_grad_(), keys, torch.tensor([1, 0.5, 0.25, 0]))
    loss.backward()
    torch.testing.assert_close(
        loss, HisNCELoss()(queries[:3], keys[:3], torch.tensor([1, 0.5, 0.25]))
    )
    assert queries.grad[:3].isfinite().all() and not queries.grad[3].any()


def test_nothing_to_learn_from_gives_zero_and_zero_gradients():
    values, past = draw(0, (4, 3), (4, 3))
    values.requires_grad_()
    loss = HisNCELoss()(values, past, torch.zeros(4))
    loss = loss + HisSTLoss()(values, past, valid=torch.zeros(4, dtype=torch.bool))
    loss.backward()
    assert loss == 0 and not values.grad.any()


@pytest.mark.parametrize('dtype', [torch.float16, torch.bfloat16])
@pytest.mark.parametrize('loss', [HisNCELoss(temperature=0.01), HisSTLoss()])
def test_half_precision_is_computed_in_full(loss, dtype):
    values, past = ((300 * t).to(dtype) for t in draw(0, (64, 16), (64, 16)))
    values[0] = values[0] / 300
    with torch.autocast('cpu', torch.bfloat16):
        result = loss(values.requires_grad_(), past)
    result.backward()
    assert result.dtype == torch.float32 and values.grad.isfinite().all() and result > 0
    torch.testing.assert_close(
        result.double(), loss(values.double(), past.double()), rtol=1e-4, atol=0
    )


def test_reliability_falls_with_entropy():
    logits = torch.tensor([[1, 0, 0, 0], [0.5, 0.5, 0, 0], [0.25] * 4]).log()
    assert EntropyReliability()(logits).tolist() == pytest.approx([1, 0.5, 0], abs=1e-6)
    uniform = HisNCELoss(reliability=dict(type='UniformReliability')).reliability
    assert uniform(logits).tolist() == [1, 1, 1]


def test_bad_shapes_are_refused():
    with pytest.raises(ValueError, match=r'\(3, 2\) and \(2, 2\)'):
        HisNCELoss()(torch.ones(3, 2), torch.ones(2, 2))
    with pytest.raises(ValueError, match='two'):
        HisSTLoss()(torch.ones(3, 2), torch.ones(3, 4))


@pytest.mark.parametrize('seed', SEEDS)
def test_proposition_1_hisnce_is_the_gaussian_likelihood(seed):
    queries, keys = (F.normalize(t, dim=1) for t in draw(seed, (6, 5), (6, 5)))
    variance = 0.3
    density = (-torch.cdist(queries, keys).square() / (2 * variance)).exp()
    expected = -(density.diagonal() / density.sum(1)).log().mean()
    torch.testing.assert_close(HisNCELoss(variance)(queries, keys, torch.full((6,), 0.7)), expected)


def descend(loss_of, weights, steps=40):
    values = []
    for _ in range(steps):
        loss = loss_of(weights.requires_grad_())
        values.append(loss.item())
        weights = (weights - 0.02 * torch.autograd.grad(loss, weights)[0]).detach()
    return values


@pytest.mark.parametrize('seed', SEEDS)
def test_proposition_2_descent_lowers_hisnce(seed):
    inputs, keys, raw, weights = draw(seed, (12, 5), (12, 4), (12,), (5, 4))
    values = descend(lambda w: HisNCELoss(0.5)(inputs @ w, keys, raw.sigmoid()), weights)
    assert (np.diff(values) < 0).all() and values[-1] > 0


@pytest.mark.parametrize('seed', SEEDS)
def test_proposition_3_the_pseudo_label_maximises_the_classification_likelihood(seed):
    logits, past = draw(seed, (3, 3), (3, 3))
    labellings = torch.cartesian_prod(*[torch.arange(3)] * 3)
    best = min(HisSTLoss()(logits, past, labels) for labels in labellings)
    assert HisSTLoss()(logits, past) == best


@pytest.mark.parametrize('seed', SEEDS)
def test_proposition_4_descent_lowers_hisst(seed):
    inputs, weights = draw(seed, (12, 5), (5, 3))
    labels = (inputs @ weights).argmax(1)
    # A history equal to the model holds every weight h at 0.5.
    values = descend(lambda w: HisSTLoss()(inputs @ w, inputs @ w, labels), weights)
    assert (np.diff(values) < 0).all() and values[-1] > 0


@pytest.mark.parametrize('seed', SEEDS)
def test_class_dice_is_the_mean_over_the_classes_in_the_valid_labels(seed):
    logits, scores, coins = draw(seed, (2, 4, 5, 6), (2, 3, 5, 6), (2, 5, 6))
    valid = coins > -0.5
    labels = torch.where(valid, scores.argmax(1), 3)  # class 3 lies on padding only
    probabilities, kept = logits.softmax(1).movedim(1, -1)[valid], labels[valid]
    dices = [
        (2 * probabilities[kept == c, c].sum() + 1)
        / (probabilities[:, c].sum() + (kept == c).sum() + 1)
        for c in range(3)
    ]
    loss = ClassDiceLoss(0.5)(logits.requires_grad_(), labels, valid)
    assert loss.item() == pytest.approx(0.5 * (1 - np.mean(dices)), rel=1e-5)
    loss.backward()
    assert not logits.grad.movedim(1, -1)[~valid].any()
