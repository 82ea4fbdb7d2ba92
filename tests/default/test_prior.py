"""Getting a prior, doing without it, and what it does to labels."""

import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from mmengine import Config
from mmengine.registry import MODELS

import mmhcl
from mmhcl.priors import DINOv2Prior, Prior
from mmhcl.priors.encoder import Encoder
from mmhcl.teaching import ProbeRefiner
from mmhcl.teaching.evidence.features import Features
from mmhcl.teaching.evidence.signals import CoherenceSignal, Glance
from mmhcl.views import RandomCropView, Window
from tests import USERS_ENVIRONMENT
from tests.helpers import ROOT
from tests.runs import SHORT_RUNS, same, weights


@pytest.fixture(scope='module')
def tiny_dino(tmp_path_factory):
    transformers = pytest.importorskip('transformers', minversion='4.48')
    if not transformers.is_torch_available():
        pytest.skip('this transformers needs a newer torch')
    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=1)
    folder = tmp_path_factory.mktemp('dino')
    transformers.Dinov2Model(config).save_pretrained(folder)
    return folder


def adapt(world, out, **options):
    options = dict(iters=4, cfg_options=SHORT_RUNS['default']) | options
    adapted = mmhcl.adapt(*world[:2], world[3], out, **options)
    stored = Config.fromfile(out / 'config.py').custom_hooks[0].prior
    return weights(adapted), json.loads((out / 'report.json').read_text()), stored


def whole(image, index=0):
    return Window(image, torch.ones(image.shape[1:], dtype=torch.bool), index)


def test_a_prior_judges_and_refines_and_a_resumed_run_keeps_it(world, tiny_dino, tmp_path):
    without, report, stored = adapt(world, tmp_path / 'none', prior='none')
    assert stored is None and report['prior'] is None and 'coherence' not in report['teachers'][0]
    assert not any('prior' in reason for reason in report['reasons'])

    refined, report, stored = adapt(world, tmp_path / 'out', prior=tiny_dino)
    assert (stored.name, report['prior']) == (str(tiny_dino), tiny_dino.name)
    assert 'coherence' in report['teachers'][0]
    assert not same(refined, without)
    (tmp_path / 'out/adapted.pth').unlink()
    with pytest.raises(mmhcl.InputError, match='Cannot resume.*prior'):
        adapt(world, tmp_path / 'out', prior='none', resume=True)
    again, report, _ = adapt(world, tmp_path / 'out', resume=True)
    assert same(again, refined) and report['prior'] == tiny_dino.name
    assert same(adapt(world, tmp_path / 'out', prior=tiny_dino, resume=True)[0], refined)


@pytest.mark.parametrize('lack', ['network', 'package'])
def test_a_run_goes_on_without_the_default_prior(world, tmp_path, monkeypatch, capsys, lack):
    if lack == 'package':
        monkeypatch.setitem(sys.modules, 'huggingface_hub', None)
    _, report, stored = adapt(world, tmp_path)
    assert stored.type == 'NoPrior' and report['verdict'] == 'adapted' and report['prior'] is None
    assert (
        'without a prior' in report['reasons'][0] and 'without a prior' in capsys.readouterr().out
    )


@pytest.mark.parametrize('name', ['facebook/dinov2-small', 'no/such/folder'])
def test_a_named_prior_that_is_missing_is_an_error(world, tmp_path, name):
    with pytest.raises(mmhcl.InputError, match=f'Cannot load the prior {name}'):
        adapt(world, tmp_path / 'out', prior=name)
    assert not (tmp_path / 'out/config.py').exists()


@pytest.mark.parametrize(
    ('change', 'words'),
    [(dict(model_type='bert'), 'bert model'), (dict(num_hidden_layers=2), 'weights lack')],
)
def test_a_folder_with_another_model_is_refused(tiny_dino, tmp_path, change, words):
    folder = shutil.copytree(tiny_dino, tmp_path / 'dino')
    settings = json.loads((folder / 'config.json').read_text())
    (folder / 'config.json').write_text(json.dumps(settings | change))
    with pytest.raises(mmhcl.InputError, match=words):
        DINOv2Prior(str(folder)).pin()


def test_nothing_in_a_priors_folder_runs(tiny_dino, tmp_path):
    folder, marker = shutil.copytree(tiny_dino, tmp_path / 'dino'), tmp_path / 'ran'
    (folder / 'custom.py').write_text(f'open({str(marker)!r}, "w")')
    settings = json.loads((folder / 'config.json').read_text())
    settings['auto_map'] = dict(AutoModel='custom.Model', AutoConfig='custom.Config')
    (folder / 'config.json').write_text(json.dumps(settings))
    DINOv2Prior(str(folder)).pin()
    assert not marker.exists()
    (folder / 'model.safetensors').rename(folder / 'pytorch_model.bin')
    with pytest.raises(mmhcl.InputError, match='no model.safetensors'):
        DINOv2Prior(str(folder)).pin()


@pytest.mark.parametrize(
    ('bands', 'dtype', 'top'),
    [(1, torch.uint8, 255), (3, torch.int32, 4095), (6, torch.float32, 1)],
)
def test_any_bands_and_depth_become_a_picture(tiny_dino, bands, dtype, top):
    ramp = torch.linspace(0, top, 80).expand(bands, 20, 80).to(dtype)
    picture = Prior.picture(whole(ramp))
    torch.testing.assert_close(
        picture, torch.linspace(0, 1, 80).expand(3, 20, 80), atol=0.02, rtol=0
    )
    prior = DINOv2Prior(str(tiny_dino))
    prior.load(torch.device('cpu'))
    features = prior(whole(ramp))
    assert features.shape == (16, 8, 32) and features.isfinite().all()


@pytest.mark.parametrize(
    ('kind', 'settings'),
    [
        ('Dinov2Model', {}),
        ('Dinov2Model', dict(use_swiglu_ffn=True, qkv_bias=False)),
        ('Dinov2ForImageClassification', {}),
        ('Dinov2WithRegistersModel', {}),
    ],
)
@pytest.mark.parametrize('size', [(56, 56), (42, 98)])
def test_the_encoder_computes_what_transformers_does(tiny_dino, tmp_path, kind, settings, size):
    torch.manual_seed(0)
    kind = getattr(sys.modules['transformers'], kind)
    shape = dict(hidden_size=24, num_hidden_layers=2, num_attention_heads=2, image_size=56)
    model, pixels = kind(kind.config_class(**shape, **settings)).eval(), torch.randn(2, 3, *size)
    for weight in model.parameters():
        weight.data.normal_(0, 0.3)
    model.save_pretrained(tmp_path)
    found = Encoder(tmp_path, torch.device('cpu'))(pixels).flatten(2).mT
    right = model.base_model(pixels).last_hidden_state[:, -found.shape[1] :]
    torch.testing.assert_close(found, right, atol=1e-4, rtol=0)


def test_the_real_prior_downloads_and_tells_textures_apart():
    script = """
import torch
from mmhcl.priors import DINOv2Prior
from mmhcl.views import Window
image = torch.randint(256, (3, 128, 128), generator=torch.manual_seed(0), dtype=torch.uint8)
image[..., 64:] = (torch.arange(64) // 4 % 2 * 200).byte()
prior = DINOv2Prior(optional=True)
print(prior.pin()['revision'])
features = prior(Window(image, torch.ones(128, 128, dtype=torch.bool), 0))
print(*torch.cosine_similarity(features[:, 4, 3, None], features[:, 11, [4, 12]], 0).tolist())
"""
    command = [sys.executable, '-c', script]
    result = subprocess.run(
        command, env=USERS_ENVIRONMENT, cwd=ROOT, capture_output=True, text=True
    )
    if 'PriorUnavailable' in result.stderr:
        pytest.skip('facebook/dinov2-small cannot be had here')
    revision, alike, unlike = result.stdout.split()[-3:]
    assert revision.startswith('ed25f3a31f01') and float(alike) > float(unlike) + 0.2


@MODELS.register_module()
class ColourPrior(Prior):
    def __call__(self, window):
        return torch.nn.functional.avg_pool2d(self.picture(window), 4)


def test_one_large_image_does_not_choose_the_axes():
    images = [torch.zeros((3, side, side), dtype=torch.uint8) for side in (16,) * 9 + (256,)]
    images[-1][:] = 255
    features = Features(ColourPrior(), [whole(image, index) for index, image in enumerate(images)])
    assert features.mean.max() < 0.25  # by its area, it would be 0.97


def test_a_fields_own_encoder_takes_the_place(world):
    options = SHORT_RUNS['default'] | {
        'custom_hooks.TeacherHook.prior': dict(_delete_=True, type='ColourPrior')
    }
    result = mmhcl.check(*world[:2], world[3], cfg_options=options)
    assert result['prior'] == 'ColourPrior' and result['teachers'][0]['coherence'] > 5


@pytest.mark.parametrize('seed', range(3))
def test_the_probe_repairs_regions_and_tells_the_better_teacher(seed):
    rng = np.random.default_rng(seed)

    def blocks(share):
        coarse = (rng.random((8, 8)) < share).astype(np.uint8)
        return torch.from_numpy(cv2.resize(coarse, (64, 64), interpolation=cv2.INTER_NEAREST))

    # The prior sees the true class in the first band. The second holds a teacher's noisy opinion.
    truths = [blocks(0.5) for _ in range(8)]
    images = [200 * torch.stack([truth, truth ^ blocks(0.1), truth]) for truth in truths]
    windows = [whole(image, index) for index, image in enumerate(images)]

    class FirstBand(Prior):
        def __call__(self, window):
            return torch.nn.functional.avg_pool2d(window.image[:1].float(), 8)

    features = Features(FirstBand(), windows)
    crops = [RandomCropView((64, 64))(windows, [[seed, index] for index in range(8)])]

    def teacher(band):
        return lambda x: torch.stack([0 * x[:, 0], x[:, band] / 200 - 0.5], 1)

    signal = CoherenceSignal()
    right, noisy = ([signal.observe(Glance(teacher(b), crops[0], features))] for b in (0, 1))
    assert signal.level(right) > 95 and 50 < signal.level(noisy) < 80

    refiner = ProbeRefiner(strength=2, decay=0)
    refiner.fit(features, [teacher(1)], crops)
    before = teacher(1)(images[0][None].float()).softmax(1)
    after = before.log() + refiner(windows[0], before)
    errors = [(scores[0].argmax(0) != truths[0]).float().mean() for scores in (before, after)]
    assert errors[1] < errors[0]

    # A class that the features say nothing of is left to the teacher.
    def speckled(x):
        return torch.stack([0 * x[:, 0], 4 * (x[:, 1] != x[:, 0]) - 2], 1)

    refiner.fit(features, [speckled], crops)
    assert not refiner(windows[0], before).any()
