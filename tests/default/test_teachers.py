import pytest
import torch

from mmhcl.student.guard import find_fault
from mmhcl.teaching.candidates.tone import ToneCurve, gaussian_divergence
from mmhcl.teaching.evidence.agreement import cross_table, kappa, overlap
from mmhcl.teaching.labelling.labeller import share_views
from mmhcl.teaching.supervision import Supervision, compress
from mmhcl.views import ClassMixView, Mirror, RandomCropView, Window


def test_agreement_by_hand():
    first, second = torch.tensor([[[0, 0, 0, 1, 1]]]), torch.tensor([[[0, 0, 1, 1, 0]]])
    table = cross_table(first, second, torch.tensor([[[True] * 4 + [False]]]), 2)
    assert table.tolist() == [[2, 1], [0, 1]]
    assert kappa(table) == pytest.approx(50)
    assert overlap(table, torch.tensor([True, True])) == pytest.approx(100 * (2 / 3 + 1 / 2) / 2)
    assert kappa(torch.tensor([[9.0, 0], [0, 0]])) == 0  # perfectly consistent, and collapsed


@pytest.mark.parametrize(
    ('table', 'fault'),
    [
        ([[58, 2, 0], [3, 27, 0], [1, 0, 9]], None),
        ([[60, 0, 0], [28, 2, 0], [8, 0, 2]], 'collapsing into the class a'),
        ([[60, 0, 0], [0, 30, 0], [5, 5, 0]], 'lost c'),
        ([[45, 15, 0], [15, 15, 0], [0, 0, 10]], 'drifted'),
    ],
)
def test_what_the_guard_takes_for_a_fault(table, fault):
    best = torch.tensor([[59.0, 1, 0], [1, 29, 0], [0, 1, 9]])
    found = find_fault(torch.tensor(table).float(), best, 'abc', tolerance=0.15)
    assert found is None if fault is None else fault in found


@pytest.mark.parametrize('count', range(1, 7))
def test_every_teacher_and_every_view_is_used(count):
    views = share_views(range(count), (1.0, 1.4), Mirror())
    assert len(views) == max(4, count) and {view[0] for view in views} == set(range(count))
    assert len({view[1:] for view in views}) == 4


def test_a_new_tone_curve_changes_nothing():
    images = 4000 * torch.rand(2, 5, 6, 6, generator=torch.Generator().manual_seed(0)) - 1000
    torch.testing.assert_close(ToneCurve(5, -1000, 3000)(images), images, atol=1e-2, rtol=0)


def test_the_divergence_is_that_of_two_gaussians():
    first, second = torch.distributions.Normal(1.0, 2.0), torch.distributions.Normal(-1.0, 0.5)
    divergence = gaussian_divergence(first.mean, first.variance, second.mean, second.variance)
    torch.testing.assert_close(
        divergence, torch.distributions.kl_divergence(first, second), rtol=1e-3, atol=0
    )


@pytest.mark.parametrize('seed', range(5))
def test_labels_stay_on_their_pixels_through_storing_cropping_and_mixing(seed):
    generator = torch.Generator().manual_seed(seed)
    maps = [
        torch.randint(300, size, generator=generator) for size in [(30, 40), (10, 25), (22, 22)]
    ]
    windows = [Window(m[None], torch.ones_like(m, dtype=torch.bool), i) for i, m in enumerate(maps)]
    store = Supervision(torch.full((300,), 0.1), dict(enumerate(map(compress, maps))))
    batch = RandomCropView((16, 16))(windows, [[seed, i] for i in range(3)])
    labels = store.cut(batch)
    mixed, mixed_labels = ClassMixView()(batch, labels, store.shares)
    assert torch.equal(mixed.images[:, 0].round().long(), mixed_labels)
    changed = mixed_labels != labels
    assert changed.any() and batch.valid.roll(1, 0)[changed].all() and mixed.valid[changed].all()


def test_classes_are_pasted_within_a_group_alone():
    maps = [torch.full((16, 16), index) for index in range(4)]
    windows = [Window(m[None], torch.ones_like(m, dtype=torch.bool), i) for i, m in enumerate(maps)]
    parts = {
        number: Supervision(torch.full((4,), 0.01), {i: compress(maps[i]) for i in own})
        for number, own in {1: (0, 1, 3), 2: (2,)}.items()
    }
    batch = RandomCropView((16, 16))(windows, [[0, i] for i in range(4)])
    batch = Supervision.joining(parts).label(batch)
    _, labels = ClassMixView(rare_share=1)(batch, batch.labels, batch.shares)
    assert labels[:, 8, 8].tolist() == [3, 0, 2, 3]
