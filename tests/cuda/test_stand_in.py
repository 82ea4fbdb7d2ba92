"""That the stand-in catches faults, and what it shows of a step's waits and of half precision."""

import pytest
import torch
import torch.nn.functional as F
from mmengine import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmhcl import compat
from mmhcl.engine.launch import running
from mmhcl.losses import ClassDiceLoss, DistillationLoss, HisSTLoss
from mmhcl.norms import moments
from mmhcl.recipes import RECIPES
from tests.commands.test_devices import recipe_config
from tests.cuda import stand_in
from tests.cuda.stand_in import needs_stand_in, standing_in
from tests.helpers import scenes_dataset

pytestmark = needs_stand_in


@pytest.mark.parametrize(
    ('fault', 'words'),
    [
        (lambda x: x + torch.ones(3), 'same device'),
        (lambda x: torch.cat([x[1:], torch.ones(3)]), 'same device'),
        (lambda x: torch.nn.Linear(3, 1)(x), 'same device'),
        (lambda x: torch.ones(3)[x > 0], 'same device'),
        (lambda x: (2 * x).numpy(), 'to numpy'),
        (lambda x: x.uniform_(generator=torch.Generator()), 'generator'),
        (lambda x: torch.autocast('cuda')(F.binary_cross_entropy)(x, x), 'unsafe'),
    ],
)
def test_a_planted_fault_is_caught(fault, words):
    with standing_in(), pytest.raises((RuntimeError, TypeError), match=words):
        fault(torch.ones(3).cuda())


def test_what_cuda_allows_passes_and_its_waits_are_counted():
    with standing_in() as device:
        host = torch.ones(3)
        x = torch.nn.Linear(3, 3).to('cuda')(host.to('cuda')).detach()
        assert (x * host[0])[torch.tensor([0, 1])].is_cuda and host.is_cpu and not device.waits
        x[x > 0], x.cpu().numpy(), x.tolist(), x[0].item(), bool(x[0]), float(x[0]), x.float()
        assert len(device.waits) == 6


def test_its_lists_are_those_of_cudas_autocast():
    cast = torch._C._dispatch_get_registrations_for_dispatch_key('AutocastCUDA')
    names = {name.removeprefix('aten::').partition('.')[0] for name in cast}
    assert names >= stand_in.LOWERED | stand_in.RAISED | stand_in.REFUSED


class Waits(Hook):
    """Counts them from one step's beginning to the next one's."""

    def __init__(self, device):
        self.device, self.marks = device, []

    def before_train_iter(self, *args, **kwargs):
        self.marks.append(len(self.device.waits))

    @property
    def most(self):
        return max(b - a for a, b in zip(self.marks, self.marks[1:], strict=False))


def stock_waits(config, folder):
    cfg = Config.fromfile(config)
    cfg.model.data_preprocessor.size = 40, 48
    sampler = dict(type='InfiniteSampler')
    cfg.update(
        work_dir=str(folder),
        train_dataloader=dict(batch_size=2, dataset=scenes_dataset(), sampler=sampler),
        train_cfg=dict(by_epoch=False, max_iters=3),
        optim_wrapper=dict(optimizer=dict(type='AdamW')),
        default_hooks=dict(checkpoint=None),
    )
    with standing_in() as device, compat.default_device('cuda'):
        runner = Runner.from_cfg(cfg)
        runner.register_hook(waits := Waits(device))
        runner.train()
    return waits.most


def test_a_step_waits_no_more_often_than_a_stock_one(task, tmp_path, monkeypatch):
    monkeypatch.chdir(task[2].parent)
    quiet = {'default_hooks.logger.interval': 99, 'default_hooks.checkpoint.interval': 99}
    stock, own = stock_waits(task[0], tmp_path / 'stock'), {}
    for name in (name for name in RECIPES if RECIPES[name]['iters']):
        cfg = recipe_config(task, tmp_path / name, name, iters=3, **quiet)
        with standing_in() as device, running(cfg, torch.device('cuda'), quiet=True) as runner:
            runner.register_hook(waits := Waits(device))
            runner.train()
        own[name] = waits.most
    assert min(own.values()) > 0 and max(own.values()) <= stock, (stock, own)


@pytest.mark.parametrize('half', [torch.float16, torch.bfloat16])
@pytest.mark.parametrize('autocast', [False, True])
def test_sums_over_a_whole_large_image_neither_overflow_nor_stall(half, autocast):
    def measure(logits, labels, valid):
        places, before = logits.flatten(2)[0].T, logits.flip(1)
        return [
            HisSTLoss()(places, places.flip(1), labels.flatten(), valid.flatten()),
            ClassDiceLoss()(logits, labels, valid),
            DistillationLoss()(logits, before, valid),
            *moments(logits, valid),
        ]

    torch.manual_seed(0)
    logits, labels = (8 + torch.randn(1, 2, 1024, 2048)).to(half), torch.randint(2, (1, 1024, 2048))
    inputs = logits, labels, torch.rand(labels.shape) < 0.9
    exact = measure(logits.double(), *inputs[1:])
    with standing_in(), torch.autocast('cuda', half, enabled=autocast):
        found = [one.cpu() for one in measure(*(one.cuda() for one in inputs))]
    for value, right in zip(found, exact, strict=True):
        assert torch.allclose(value.double(), right.double(), rtol=0.01)
