"""Speed-ups are tried before they are used, and workers need no shared memory."""

from datetime import timedelta

import pytest
import torch
from mmengine import Config
from mmseg.models.decode_heads import FCNHead

import mmhcl
from mmhcl.engine import AdaptLoop
from mmhcl.engine.launch import dist_settings, join_ranks
from tests import runs
from tests.runs import same, train, weights
from tests.training.test_limits import probed


def run_config(task, work_dir, **options):
    """With SGD, since Adam would magnify rounding, and with no statistics to fit at the end."""
    cfg = runs.run_config(task, work_dir, dict(type='HCL', batch_statistics=False), **options)
    cfg.optim_wrapper.optimizer = dict(type='SGD', lr=0.05)
    cfg.default_hooks.checkpoint = None
    return cfg


def test_channels_last_is_dropped_for_a_layer_that_misreads_it(monkeypatch):
    assert probed().memory_format == torch.channels_last
    cls_seg, said = FCNHead.cls_seg, []

    def as_psamask_on_cuda(head, features):  # it takes the memory for contiguous
        strides = torch.empty(features.shape).stride()
        return cls_seg(head, features.as_strided(features.shape, strides))

    monkeypatch.setattr(FCNHead, 'cls_seg', as_psamask_on_cuda)
    monkeypatch.setattr('mmhcl.seg.models.dense.tell', said.append)
    assert probed().memory_format == torch.contiguous_format
    assert 'Channels-last is not used' in said[0]


def no_kernel(_):
    raise RuntimeError('"psamask" not implemented for BFloat16')


@pytest.mark.parametrize(
    ('fault', 'note'),
    [
        (lambda logits: logits, None),
        (lambda logits: logits.flip(1), 'changed the logits'),
        (lambda logits: logits * torch.nan, 'changed the logits'),
        (no_kernel, 'psamask'),
        (lambda logits: logits.requires_grad and logits.register_hook(no_kernel), 'psamask'),
    ],
)
def test_mixed_precision_falls_back_with_a_note(task, tmp_path, monkeypatch, fault, note):
    cls_seg = FCNHead.cls_seg

    def faulty(head, features):
        logits = cls_seg(head, features)
        result = fault(logits) if logits.dtype == torch.bfloat16 else logits
        return result if torch.is_tensor(result) else logits

    monkeypatch.setattr(FCNHead, 'cls_seg', faulty)
    plain = train(run_config(task, tmp_path / 'a', iters=1))
    amp = {'optim_wrapper.type': 'BFloat16OptimWrapper'}
    mixed = train(run_config(task, tmp_path / 'b', iters=1, **amp))
    notes = mixed.train_loop.state.findings.reasons
    assert same(weights(mixed.model), weights(plain.model)) == bool(note)
    assert note in notes[0] and 'full precision' in notes[0] if note else not notes


@pytest.mark.parametrize('works', [True, False])
def test_compiling_is_used_only_if_it_agrees(task, tmp_path, works):
    graphs_run = []

    def backend(graph, _):
        def run(*inputs):
            graphs_run.append(graph)
            return [output * (1 if works else -1) for output in graph(*inputs)]

        return run

    torch._dynamo.reset()
    plain = train(run_config(task, tmp_path / 'a', iters=2))
    counts, cfg = [], run_config(task, tmp_path / 'b', iters=2)
    cfg.train_cfg.compile = dict(backend=backend)
    compiled = train(cfg, lambda *_: counts.append(len(graphs_run)))
    torch.testing.assert_close(weights(compiled.model), weights(plain.model))
    assert (counts[1] > counts[0]) == works
    assert bool(compiled.train_loop.state.findings.reasons) != works


def test_spawned_workers_hand_over_the_same_windows_unshared(task, tmp_path, monkeypatch):
    batches, run_iter = [], AdaptLoop.run_iter
    plain, cfg = (run_config(task, tmp_path / name, iters=2) for name in 'ab')
    plain = weights(train(plain).model)
    cfg.train_dataloader.update(num_workers=1, multiprocessing_context='spawn')
    monkeypatch.setattr(AdaptLoop, 'run_iter', lambda a, b: (batches.append(b), run_iter(a, b)))
    assert same(weights(train(cfg).model), plain)
    tensors = [tensor for batch in batches for tensor in (*batch['inputs'], *batch['valid'])]
    assert len(tensors) == 8 and not any(tensor.is_shared() for tensor in tensors)


def test_dist_cfg_reaches_the_process_group(monkeypatch):
    calls, cfg = [], dict(env_cfg=dict(dist_cfg=dict(backend='nccl')))
    monkeypatch.setenv('WORLD_SIZE', '2')
    monkeypatch.setenv('LOCAL_RANK', '0')
    monkeypatch.setattr('torch.distributed.init_process_group', lambda **k: calls.append(k))
    monkeypatch.setattr('mmhcl.engine.launch.init_dist', lambda _, **k: calls.append(k))
    settings = dist_settings(cfg, {'env_cfg.dist_cfg.timeout': 7200, 'log_level': 'ERROR'})
    for device in ('cpu', 'cuda'):
        join_ranks(torch.device(device), settings)
    assert calls == [
        dict(backend='gloo', timeout=timedelta(hours=2)),
        dict(backend='nccl', timeout=7200),
    ]


@pytest.mark.parametrize(
    ('capable', 'fault', 'used'),
    [
        (True, lambda logits: logits, True),
        (False, lambda logits: logits, False),
        (True, lambda logits: logits.flip(1), False),
        (True, no_kernel, False),
    ],
)
def test_history_alone_runs_in_bfloat16_where_that_works(
    task, tmp_path, monkeypatch, capable, fault, used
):
    cls_seg, seen = FCNHead.cls_seg, {}

    def faulty(head, features):
        logits = cls_seg(head, features)
        seen[logits.requires_grad] = logits.dtype
        return fault(logits) if logits.dtype == torch.bfloat16 else logits

    monkeypatch.setattr(FCNHead, 'cls_seg', faulty)
    monkeypatch.setattr('mmhcl.compat.cpu_has_bfloat16', lambda: capable)
    cfg, steps = run_config(task, tmp_path, iters=1), []
    cfg.train_cfg.history_amp = True
    train(cfg, lambda *_: steps.append(dict(seen)))
    assert steps == [{True: torch.float32, False: torch.bfloat16 if used else torch.float32}]


@pytest.mark.parametrize('amp', [None, False])
def test_no_amp_keeps_history_in_full_precision_too(task, tmp_path, amp):
    mmhcl.adapt(*task, tmp_path / 'out', method='source', amp=amp, device='cpu', no_images=True)
    assert Config.fromfile(tmp_path / 'out/config.py').train_cfg.history_amp == (amp is None)
