import math
import re
import shutil
from pathlib import Path

import pytest
import torch
from mmengine import Config
from mmseg.registry import MODELS

from mmhcl import InputError
from mmhcl.history import HistoricalModel
from mmhcl.losses import HisNCELoss
from mmhcl.prediction import Prediction
from mmhcl.registry import METHODS
from mmhcl.views import RandomCropView, Window
from tests.helpers import ROOT, TASKS, needs_tasks, tiny_model_cfg, write_scenes, write_source
from tests.runs import run_config, same, tool, train, weights

TERMS = dict(
    HCL={'loss_hisnce', 'reliability', 'loss_hisst', 'consistency'},
    HCID={'loss_hisnce', 'reliability'},
    HCCD={'loss_hisst', 'consistency'},
    Tent={'loss_entropy'},
    SHOT={'loss_entropy', 'loss_diversity'},
    MeanTeacher={'loss_consistency'},
    SelfTraining={'loss_self_training', 'confident'},
)


@pytest.mark.parametrize('sigmoid', [False, True])
@pytest.mark.parametrize('method', ['HCL', 'HCID', 'HCCD'])
def test_a_run_logs_its_terms_and_saves_a_stock_checkpoint(tmp_path, method, sigmoid):
    task = *write_source(tmp_path, tiny_model_cfg(sigmoid=sigmoid)), write_scenes(tmp_path)[0]
    runner = train(run_config(task, tmp_path / 'run', method))
    last_line = re.findall(
        r'Iter\(train\).*', next(Path(runner.log_dir).glob('*.log')).read_text()
    )[-1]
    for term in TERMS[method]:
        assert 0 < float(re.search(rf' {term}: (\S+)', last_line)[1]) < math.inf

    saved = torch.load(tmp_path / 'run/iter_4.pth', weights_only=True)
    MODELS.build(Config.fromfile(task[0]).model).load_state_dict(saved['state_dict'], strict=True)
    key = 'backbone.conv1.weight'
    assert not torch.equal(saved['state_dict'][key], weights(task[1])[key])
    assert saved['mmhcl']['format_version'] == 2 and len(saved['meta']['dataset_meta']['palette'])


@pytest.mark.parametrize('method', ['Tent', 'SHOT', 'MeanTeacher', 'SelfTraining'])
def test_hcls_losses_can_be_added_to_any_baseline(task, tmp_path, method):
    seen = []
    cfg = run_config(task, tmp_path / 'run', dict(type=method, hisnce={}, hisst={}), iters=2)
    model = train(cfg, lambda _, outputs: seen.append(set(outputs))).model
    assert seen[-1] == {'loss', *TERMS[method], *TERMS['HCL']}
    before, after = weights(task[1]), weights(model)
    moved = {key for key in before if not torch.equal(before[key], after[key])}
    assert ('backbone.conv1.weight' in moved) == (method != 'Tent')
    assert ('decode_head.conv_seg.weight' in moved) == (method not in ('Tent', 'SHOT'))


class PerPixel(torch.nn.Module):
    """A model with no context, so that a padded pixel can act only through a loss."""

    def forward(self, images):
        return Prediction(images, images)

    def decide(self, logits):
        return logits.argmax(1)

    def resize(self, maps, size):
        return maps


@pytest.mark.parametrize('name', TERMS)
def test_padded_places_enter_no_loss(name):
    image = 3 * torch.randn(3, 5, 6, generator=torch.Generator().manual_seed(0))
    windows = [Window(image, torch.ones(5, 6, dtype=torch.bool), 0)]
    method, results = METHODS.build(dict(type=name)), []
    history = dict(past=HistoricalModel(PerPixel()))
    history['past'].module.register_forward_pre_hook(lambda _, args: args[0].roll(1, 1))
    for crop in [(5, 6), (12, 12)]:
        batch = RandomCropView(crop, flip=False)(windows, [[0]])
        batch.images = torch.where(batch.valid[:, None], batch.images, 9.0).requires_grad_()
        results.append(method(PerPixel(), history, batch))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    sum(value for key, value in results[1].items() if 'loss' in key).backward()
    moved = batch.images.grad.abs().sum(1) > 0
    assert moved[batch.valid].any() and not moved[~batch.valid].any()


def test_a_sigmoid_heads_labels_use_its_threshold(tmp_path):
    task = *write_source(tmp_path, tiny_model_cfg(sigmoid=True)), tmp_path
    dense = MODELS.build(run_config(task, tmp_path).model).dense
    probabilities = torch.tensor([[0.61, 0.39], [0.59, 0.41]])
    assert dense.decide(probabilities.log()).tolist() == [0, 1]


def test_weights_are_identical_with_and_without_labels_on_disk(task, tmp_path):
    hooks = [dict(type='AdaBNHook', num_batches=2), dict(type='SnapshotHook', interval=2)]
    with_labels = weights(train(run_config(task, tmp_path / 'a', hooks=hooks)).model)
    shutil.rmtree(task[2].with_name('labels'))
    assert same(with_labels, weights(train(run_config(task, tmp_path / 'b', hooks=hooks)).model))
    other_seed = run_config(task, tmp_path / 'c', hooks=hooks, **{'randomness.seed': 1})
    assert not same(with_labels, weights(train(other_seed).model))


@pytest.mark.parametrize(
    ('fault', 'message'),
    [('missing', 'source.pth'), ('damaged', 'source.pth'), ('classes', 'conv_seg.weight')],
)
def test_a_bad_source_stops_the_run_before_training(task, tmp_path, fault, message):
    checkpoint = task[1]
    if fault == 'missing':
        checkpoint.unlink()
    elif fault == 'damaged':
        checkpoint.write_bytes(checkpoint.read_bytes()[:2000])
    else:
        shutil.copy(write_source(tmp_path / 'other', tiny_model_cfg(5))[1], checkpoint)
    with pytest.raises(InputError, match=message):
        train(run_config(task, tmp_path / 'run'), lambda *_: pytest.fail('it trained'))


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'train_dataloader.dataset.type': 'CityscapesDataset'}, 'reads no labels'),
        ({'load_from': 'source.pth'}, 'load_from = None'),
        (
            {
                'train_cfg.val_interval': 1,
                'default_hooks.best': dict(type='CheckpointHook', save_best='mIoU'),
            },
            'labels choose',
        ),
    ],
)
def test_inherited_settings_that_would_mislead_are_refused(task, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train(run_config(task, tmp_path / 'run', **options))


def test_mixed_precision_runs_on_the_cpu(task, tmp_path):
    kinds = []

    def watch(runner, outputs):
        stem = runner.model.dense.segmentor.backbone.conv1
        stem.register_forward_hook(lambda *args: kinds.append(args[2].dtype))
        assert outputs['loss'].dtype == torch.float32 and outputs['loss'].isfinite()

    options = {'optim_wrapper.type': 'BFloat16OptimWrapper', 'model.method.batch_statistics': False}
    train(run_config(task, tmp_path / 'run', iters=2, **options), watch)
    assert kinds == [torch.bfloat16]


@needs_tasks
def test_the_tools_train_and_score_a_shared_task(tmp_path):
    config, env = ROOT / 'configs/hcl/hcl_idd.py', dict(MMHCL_TASKS=str(TASKS))
    short = ['train_cfg.max_iters=1', 'custom_hooks.0.num_batches=2']
    tool('train.py', config, '--work-dir', tmp_path, '--cfg-options', *short, env=env)
    assert same(weights(tmp_path / 'iter_1.pth'), weights(tmp_path / 'adapted.pth'))
    source = TASKS / 'models/camvid_day.pth'
    log = tool('test.py', config, source, '--work-dir', tmp_path, env=env).stdout
    assert float(re.findall(r'mIoU: (\S+)', log)[-1]) == pytest.approx(35.9, abs=0.1)


def test_a_pooling_head_trains_under_batch_statistics_on_single_crops(tmp_path):
    model = tiny_model_cfg()
    model['decode_head'] = dict(
        type='ASPPHead', in_channels=16, channels=8, num_classes=3, norm_cfg=dict(type='BN')
    )
    task = *write_source(tmp_path, model), write_scenes(tmp_path)[0]
    cfg = run_config(task, tmp_path / 'run', 'Tent', iters=2, **{'train_dataloader.batch_size': 1})
    assert train(cfg).train_loop.state.steps == 2


def test_hisnce_samples_as_few_places_of_a_2048_by_1024_image(tmp_path):
    task = *write_source(tmp_path), write_scenes(tmp_path, count=1, size=(1024, 2048))[0]
    options = {'train_dataloader.batch_size': 1, 'model.view': dict(crop_size=(1024, 2048))}
    options['model.method.batch_statistics'] = False
    shapes = []

    def watch(module, inputs):
        if isinstance(module, HisNCELoss):
            shapes.append(inputs[0].shape)

    with torch.nn.modules.module.register_module_forward_pre_hook(watch):
        train(run_config(task, tmp_path / 'run', 'HCID', iters=1, **options))
    assert shapes == [(256, 8)]


def test_a_head_that_predicts_other_logits_than_it_returns_is_refused(task, tmp_path, monkeypatch):
    head = MODELS.get('FCNHead')
    stock = head.predict
    monkeypatch.setattr(head, 'predict', lambda *args: -stock(*args))
    with pytest.raises(InputError, match='needs an adapter'):
        train(run_config(task, tmp_path / 'run'))


def test_norm_layers_that_the_source_froze_stay_frozen(task, tmp_path):
    options = {'model.segmentor.backbone.norm_eval': True}
    hooks = [dict(type='AdaBNHook'), dict(type='SourceModelHook')]
    after = weights(train(run_config(task, tmp_path, hooks=hooks, iters=1, **options)).model)
    for key, before in weights(task[1]).items():
        if 'running' in key:
            assert torch.equal(before, after[key]) == key.startswith('backbone')
