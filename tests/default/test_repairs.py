"""The maths that corrects a look and repairs labels."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import mmhcl
from mmhcl.teaching.candidates.teacher import Look
from mmhcl.teaching.candidates.tone import ToneCurve
from mmhcl.teaching.labelling.edges import follow_edges
from mmhcl.teaching.probes import limited
from tests.runs import SHORT_RUNS, weights


@pytest.mark.parametrize('seed', range(10))
def test_a_class_without_a_say_keeps_its_probability(seed):
    torch.manual_seed(seed)
    odds, probabilities = 3 * torch.randn(1, 5, 4, 4), torch.randn(1, 5, 4, 4).softmax(1)
    says = torch.tensor([0.0, 0, 1, 1, 1])
    after = (probabilities.log() + limited(odds, probabilities, says)).softmax(1)
    assert torch.allclose(after[:, :2], probabilities[:, :2], atol=1e-5)
    assert not torch.allclose(after[:, 2:], probabilities[:, 2:], atol=0.01)


@pytest.mark.parametrize('stride', [1, 4, 16])
@pytest.mark.parametrize('span', [1.0, 65535.0])
def test_a_border_moves_to_the_edge_on_any_grid_and_in_any_range(stride, span):
    columns = torch.arange(64.0).expand(64, 64)
    image = span * (columns >= 32).float().expand(3, -1, -1)
    lead = F.avg_pool2d((columns[None, None] - 31.5) / 8 - min(stride, 4) / 8, stride)
    scores = torch.cat([-lead, lead], 1)

    def wrong(scores):
        found = F.interpolate(scores, (64, 64), mode='bilinear').argmax(1)[0]
        return (found != (columns >= 32)).sum()

    assert wrong(follow_edges(image, scores, 1.0)) < wrong(scores)


def test_a_flat_or_empty_image_breaks_no_score():
    scores = torch.tensor([0.0, 2]).view(1, 2, 1, 1).expand(1, 2, 3, 5)
    for value in (7.0, torch.nan):
        after = follow_edges(torch.full((1, 3, 5), value), scores, 0.5)
        assert torch.allclose(after.softmax(1), scores.softmax(1), atol=1e-5)


@pytest.mark.parametrize('mixes', [False, True, None])
def test_a_look_survives_a_checkpoint(mixes):
    torch.manual_seed(0)
    curve = nn.Identity() if mixes is None else ToneCurve(4, 0, 255, mixes)
    images = 255 * torch.rand(1, 4, 5, 5)
    assert torch.allclose(curve(images), images, atol=1e-3)
    for parameter in curve.parameters():
        nn.init.normal_(parameter, std=0.1)
    again = Look.from_state_dict(Look(curve, {}).state_dict(), torch.device('cpu'))
    assert torch.equal(again.curve(images), curve(images))


def test_a_student_takes_the_first_layers_statistics_and_keeps_the_others(world, tmp_path):
    teachers = {'custom_hooks.TeacherHook.teachers': [dict(norm_amount=1.0, norm_depth=0.4)]}
    options = dict(iters=10, cfg_options=SHORT_RUNS['default'] | teachers)
    after = weights(mmhcl.adapt(*world[:2], world[3], tmp_path, **options))
    means = {key: one for key, one in weights(world[1]).items() if key.endswith('running_mean')}
    moved = [not torch.equal(after[key], one) for key, one in means.items()]
    assert moved == [at < round(0.4 * len(moved)) for at in range(len(moved))] and any(moved)
