"""Limits on memory, as a config sets them, and the estimate of what they save."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from mmhcl import InputError
from mmhcl.engine.tracing import MemoryTrace
from mmhcl.limits import PREPARATION, Limits
from mmhcl.seg.models.dense import DenseModel
from mmhcl.seg.models.segmentors import build_segmentor
from mmhcl.teaching.candidates.teacher import frozen_copy
from mmhcl.teaching.candidates.tone import fit_tone, norm_mismatch
from mmhcl.views import RandomCropView, Window
from tests.helpers import tiny_model_cfg
from tests.runs import run_config, same, train, weights


def test_shrinking_only_tightens_and_comes_to_an_end():
    rng = np.random.default_rng(0)
    for _ in range(50):
        batch, crop = int(rng.integers(1, 9)), rng.integers(32, 1500, 2).tolist()
        limits, seen = Limits(), []
        while limits:
            assert limits not in seen
            seen.append(limits)
            smaller = limits.smaller_graph(batch, crop), limits.smaller_pass(2**24, crop)
            limits = smaller[rng.integers(2)] or smaller[0] or smaller[1]
        for name in ('crops', 'side', 'pixels'):
            values = [getattr(one, name) or math.inf for one in seen]
            assert values == sorted(values, reverse=True)
        assert seen[-1].recompute and (seen[-1].crops or batch) == 1
        assert max(seen[-1].crop(crop)) <= 192


def test_later_limits_leave_earlier_iterations_as_they_were():
    first, second, third = Limits(recompute=True), Limits(crops=2), Limits(crops=1)
    schedule = second.added_to(first.added_to([], PREPARATION), 0)
    schedule = third.added_to(Limits(side=256).added_to(schedule, 100), 100)
    assert len(schedule) == 3
    found = [Limits.at(schedule, iteration) for iteration in (PREPARATION, 0, 99, 100)]
    assert found == [first, second, second, third]
    assert Limits.at(third.added_to([], 5), 4) == Limits()


def test_the_trace_counts_what_is_alive_and_no_views():
    given = torch.empty(1000, device='meta')
    with MemoryTrace() as trace:
        kept = given.add_(1).view(10, 100) * 2
        for _ in range(5):
            kept.T.exp()
    assert trace.peak == 2 * 4000


def limited(task, folder, memory, **options):
    shapes = []

    def watch(runner, outputs):
        if not runner.iter:
            stem = runner.model.dense.segmentor.backbone.layer1[0].conv1
            stem.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))

    options = {'train_cfg.memory': memory, 'train_dataloader.batch_size': 3, **options}
    return weights(train(run_config(task, folder, iters=2, **options), watch).model), shapes


def test_recomputing_runs_blocks_again_and_changes_no_weight(task, tmp_path):
    plain, calls = limited(task, tmp_path / 'a', [])
    for options in (
        dict(memory=[dict(recompute=True)]),
        {'memory': [], 'model.segmentor.backbone.with_cp': True},
    ):
        again, more_calls = limited(task, tmp_path / 'b', **options)
        assert same(again, plain) and len(more_calls) == len(calls) + 1


def test_a_batch_in_pieces_takes_the_step_of_the_whole(task, tmp_path):
    method = dict(type='HCCD', batch_statistics=False, dropout=False)
    options = {'model.method': method, 'optim_wrapper.optimizer': dict(type='SGD', lr=0.1)}
    whole, _ = limited(task, tmp_path / 'a', [], **options)
    pieces, shapes = limited(task, tmp_path / 'b', [dict(crops=2)], **options)
    assert [shape[0] for shape in shapes] == [2, 1]
    torch.testing.assert_close(pieces, whole, atol=1e-6, rtol=0)
    assert max((whole[key] - value).abs().max() for key, value in weights(task[1]).items()) > 1e-3


def test_crops_shrink_from_the_iteration_that_is_named(task, tmp_path):
    _, shapes = limited(task, tmp_path, [dict(side=24), dict(begin=1, side=16)])
    assert set(shapes) == {(3, 8, 4, 4)}
    with pytest.raises(InputError, match='train_cfg.memory.*crops must'):
        limited(task, tmp_path, [dict(crops=0)])


def probed(with_cp=False):
    cfg = tiny_model_cfg()
    cfg['backbone']['with_cp'] = with_cp
    torch.manual_seed(0)
    model = DenseModel(build_segmentor(cfg)).eval()
    model.probe(255 * torch.rand(1, 3, 32, 32))
    return model


def test_with_cp_leaves_the_tone_fit_as_it_is():
    image = torch.randint(90, (3, 32, 32), generator=torch.manual_seed(0), dtype=torch.uint8)
    batch = RandomCropView((32, 32))([Window(image, image[0] >= 0, 0)] * 2, [[0], [1]])
    plain, checkpointed = (
        fit_tone(frozen_copy(probed(with_cp)), [batch], norm_mismatch, 3).state_dict()
        for with_cp in (False, True)
    )
    assert same(plain, checkpointed) and plain['log_gamma'] != 0


def test_an_enlarged_image_is_seen_in_windows_beyond_the_limit():
    model, sizes = probed(), []
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].shape[2:]))
    model.limits = replace(model.limits, pixels=64 * 64)
    images = 255 * torch.rand(1, 3, 64, 64)
    assert model.infer(images).shape[2:] == (16, 16) and sizes == [(64, 64)]
    assert model.infer(images, 1.4).shape[2:] == (22, 22) and set(sizes[1:]) == {(32, 32)}
