"""Models that were trained in part, or that decide otherwise than mmseg's, stay the user's own."""

import shutil

import cv2
import numpy as np
import pytest
import torch
from mmengine.model import BaseModule
from mmengine.structures import PixelData
from torch import nn

import mmhcl
from mmhcl import InputError
from mmhcl.images.finding import find_images
from mmhcl.seg.configs.reading import load_config
from mmhcl.seg.inference import predictor
from mmhcl.seg.inference.predictor import Predictor
from tests.helpers import tiny_model_cfg, write_scenes, write_source
from tests.runs import SHORT_RUNS, run_config, train, weights

from mmseg.models import EncoderDecoder, ResNet  # isort: skip (mmhcl makes it importable)
from mmseg.registry import MODELS  # isort: skip

QUICK = dict(method='hcl', iters=2, no_images=True, cfg_options=SHORT_RUNS['hcl'])
IMAGES = torch.randn(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))


class Conv2d(nn.Module):
    """Like loralib's, it has torch's name without being torch's, and merges in eval()."""

    def __init__(self, conv, goes_by_mode=False):
        super().__init__()
        self.conv, self.goes_by_mode, self.merged = conv.requires_grad_(False), goes_by_mode, False
        self.lora = nn.Parameter(torch.zeros_like(conv.weight))

    def train(self, mode=True):
        if mode == self.merged:
            self.conv.weight.data += -self.lora.data if mode else self.lora.data
        self.merged = not mode
        return super().train(mode)

    def forward(self, inputs):
        is_merged = not self.training if self.goes_by_mode else self.merged
        weight = self.conv.weight if is_merged else self.conv.weight + self.lora
        return self.conv._conv_forward(inputs, weight, None)


@MODELS.register_module(force=True)
class LowRankResNet(ResNet):
    def __init__(self, **settings):
        super().__init__(**settings)
        for index, block in enumerate([*self.layer1, *self.layer2]):
            block.conv2 = Conv2d(block.conv2, goes_by_mode=index % 2)
        self._freeze_stages()


@MODELS.register_module(force=True)
class SavesOnlyItsGain(BaseModule):
    """Like mmpretrain's LoRAModel, it neither saves its base nor misses it on loading."""

    def __init__(self, base, hides=True):
        super().__init__()
        self.base = MODELS.build(base).requires_grad_(False)
        self.gain = nn.Parameter(torch.ones(()))
        if hides:
            self._register_state_dict_hook(self.hide)
            self.register_load_state_dict_post_hook(lambda _, keys: keys.missing_keys.clear())

    @staticmethod
    def hide(_, state, *args):
        for key in [key for key in state if 'base.' in key]:
            del state[key]

    def forward(self, images):
        return [self.gain * level for level in self.base(images)]


@MODELS.register_module(force=True)
class KeepsUnsavedState(ResNet):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.register_buffer('gains', 3 * torch.rand(3, 1, 1), persistent=False)

    def forward(self, images):
        return super().forward(images * self.gains)


@MODELS.register_module(force=True)
class OwnDecision(EncoderDecoder):
    def __init__(self, multi_label, **settings):
        super().__init__(**settings)
        self.multi_label = multi_label

    def postprocess_result(self, logits, samples=None):
        samples = super().postprocess_result(logits, samples)
        for sample in samples:
            scores = sample.seg_logits.data
            masks = scores > 0 if self.multi_label else scores.argmin(0, keepdim=True)
            sample.pred_sem_seg = PixelData(data=masks.long())
        return samples


@pytest.fixture
def images(tmp_path):
    return write_scenes(tmp_path, count=2)[0]


def with_backbone(**settings):
    cfg = tiny_model_cfg()
    cfg['backbone'].update(settings)
    return cfg


def changed(before, after):
    after = weights(after)
    return {key for key, value in weights(before).items() if not torch.equal(value, after[key])}


def logits(config, checkpoint):
    return Predictor(load_config(config), checkpoint).model(IMAGES)


def split_source(folder, hides=True, address=None):
    """A source whose backbone is in base.pth alone, and the logits of the whole."""
    config, checkpoint = write_source(folder / 'whole')
    whole = weights(checkpoint)
    base = {k.removeprefix('backbone.'): whole.pop(k) for k in list(whole) if 'backbone' in k}
    torch.save(base, folder / 'base.pth')
    torch.save(whole | {'backbone.gain': torch.ones(())}, folder / 'part.pth')
    init_cfg = dict(type='Pretrained', checkpoint=address or str(folder / 'base.pth'))
    cfg = with_backbone(init_cfg=init_cfg, norm_eval=True)
    cfg['backbone'] = dict(type='SavesOnlyItsGain', base=cfg['backbone'], hides=hides)
    (folder / 'part.py').write_text(f'model = {cfg}')
    return folder / 'part.py', folder / 'part.pth', logits(config, checkpoint)


@pytest.mark.parametrize('hides', [True, False])
def test_frozen_weights_that_a_checkpoint_lacks_come_from_pretrained(tmp_path, hides):
    config, checkpoint, expected = split_source(tmp_path, hides)
    assert torch.equal(logits(config, checkpoint), expected)


def test_the_export_of_a_partial_checkpoint_needs_no_base(tmp_path, images):
    config, checkpoint, expected = split_source(tmp_path)
    adapted = mmhcl.adapt(config, checkpoint, images, tmp_path / 'out', method='source')
    (tmp_path / 'base.pth').unlink()
    assert torch.equal(logits(config, adapted), expected)
    assert not torch.load(adapted, weights_only=True)['meta']['mmhcl']['adapted']


def test_a_base_that_is_gone_or_unfit_is_never_made_up(tmp_path):
    config, checkpoint, _ = split_source(tmp_path)
    base = torch.load(tmp_path / 'base.pth', weights_only=True)
    del base['layer2.1.conv1.weight']
    torch.save(base, tmp_path / 'base.pth')
    with pytest.raises(InputError, match='missing: backbone.base.layer2.1.conv1.weight\n'):
        logits(config, checkpoint)
    (tmp_path / 'base.pth').unlink()
    with pytest.raises(InputError, match='part.pth lacks backbone.base.*base.pth does not exist'):
        logits(config, checkpoint)


def test_a_base_at_an_address_is_only_taken_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv('TORCH_HOME', str(tmp_path))
    config, checkpoint, expected = split_source(tmp_path, address='store://models/base.pth')
    with pytest.raises(InputError, match='is an address. Download it'):
        logits(config, checkpoint)
    (tmp_path / 'hub/checkpoints').mkdir(parents=True)
    shutil.move(tmp_path / 'base.pth', tmp_path / 'hub/checkpoints')
    assert torch.equal(logits(config, checkpoint), expected)


def test_a_trained_weight_never_comes_from_pretrained(tmp_path):
    init_cfg = dict(type='Pretrained', checkpoint=str(tmp_path / 'source.pth'), prefix='backbone.')
    config, checkpoint = write_source(tmp_path, with_backbone(init_cfg=init_cfg))
    for key in ('backbone.conv1.weight', 'backbone.bn1.running_mean'):
        torch.save({k: v for k, v in weights(checkpoint).items() if k != key}, tmp_path / 'cut.pth')
        with pytest.raises(InputError, match=f'missing: {key}\n'):
            logits(config, tmp_path / 'cut.pth')


@pytest.mark.parametrize('frozen_stages', [-1, 1])
def test_a_merging_lora_is_trained_and_exported_unmerged(tmp_path, images, frozen_stages):
    cfg = with_backbone(type='LowRankResNet', frozen_stages=frozen_stages)
    config, checkpoint = write_source(tmp_path, cfg)
    source = weights(checkpoint)
    updates = {key for key in source if key.endswith('lora')}
    source |= {key: 0.05 * torch.randn_like(source[key]) for key in sorted(updates)}
    torch.save(dict(state_dict=source), checkpoint)
    moved = changed(checkpoint, mmhcl.adapt(config, checkpoint, images, tmp_path / 'out', **QUICK))
    free = {key for key in updates if frozen_stages < 1 or 'layer2' in key}
    assert {key for key in moved if '.conv2.' in key} == free


def test_an_export_that_would_predict_otherwise_is_not_written(tmp_path, images):
    source = write_source(tmp_path, with_backbone(type='KeepsUnsavedState'))
    with pytest.raises(InputError, match="predicts otherwise than the run's model"):
        mmhcl.adapt(*source, images, tmp_path / 'out', method='source')
    assert not list((tmp_path / 'out').glob('*.pth'))


RATES = dict(custom_keys={'backbone': dict(lr_mult=0), 'backbone.layer2.1': dict(lr_mult=0.1)})


@pytest.mark.parametrize(('method', 'constructor'), [('hcl', None), ('tent', 'LongGone')])
def test_what_a_rate_of_zero_froze_stays(tmp_path, images, method, constructor):
    wrapper = dict(type='AmpOptimWrapper', paramwise_cfg=RATES, constructor=constructor)
    source = write_source(tmp_path, with_backbone(norm_eval=True), optim_wrapper=wrapper)
    adapted = mmhcl.adapt(*source, images, tmp_path / 'out', method=method, iters=1)
    parts = {key[:17] if 'backbone' in key else 'head' for key in changed(source[1], adapted)}
    assert parts == {'backbone.layer2.1', 'head'}


def test_a_rate_of_zero_in_a_runs_own_config_binds_its_hooks(task, tmp_path):
    options = {'optim_wrapper.paramwise_cfg': RATES}
    cfg = run_config(task, tmp_path / 'run', hooks=[], method='SelfTraining', iters=1, **options)
    cfg.custom_hooks = [dict(type='RememberHook', length=2, rate=1)]
    moved = changed(task[1], train(cfg).model)
    assert {key[:17] for key in moved if 'backbone' in key and 'conv' in key} == {
        'backbone.layer2.1'
    }


def test_a_method_with_nothing_left_to_train_says_so(task, tmp_path):
    frozen = ['backbone', 'decode_head.convs', 'decode_head.conv_cat']
    with pytest.raises(InputError, match='All that the method trains is frozen'):
        train(run_config(task, tmp_path / 'run', 'Tent', [], **{'model.frozen': frozen}))


def own_decision(folder, multi_label):
    return write_source(
        folder, tiny_model_cfg() | dict(type='OwnDecision', multi_label=multi_label)
    )


@pytest.mark.parametrize('most_logits', [1 << 28, 1], ids=['whole', 'windows'])
def test_a_models_own_decision_holds_on_any_size(tmp_path, images, monkeypatch, most_logits):
    config, checkpoint = own_decision(tmp_path, multi_label=False)
    model, file = Predictor(load_config(config), checkpoint), find_images(images)[0]
    pixels = torch.from_numpy(cv2.imread(str(file.path))).permute(2, 0, 1)
    inputs = model.model.data_preprocessor(dict(inputs=[pixels], data_samples=[]))['inputs']
    expected = model.model.predict(inputs)[0].seg_logits.data.argmin(0)
    monkeypatch.setattr(predictor, 'MAX_WHOLE_LOGITS', most_logits)
    np.testing.assert_array_equal(model.predict(file), expected)

    model.model.multi_label = True
    with pytest.raises(InputError, match='OwnDecision answers with 3 masks.*Multi-label'):
        model.predict(file)


def test_a_multi_label_model_is_not_adapted(tmp_path, images):
    source = own_decision(tmp_path, multi_label=True)
    with pytest.raises(InputError, match='OwnDecision answers with 3 masks.*Multi-label'):
        mmhcl.adapt(*source, images, tmp_path / 'out', **QUICK)
