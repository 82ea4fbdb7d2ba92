"""``--max-memory``, and going on after memory has run out."""

import itertools
from pathlib import Path

import cv2
import mmseg
import numpy as np
import pytest
import torch
from mmengine import Config

import mmhcl
from mmhcl import InputError
from mmhcl.apis.configuring import configure_run, crop_size, load_recipe
from mmhcl.apis.memory import Estimate
from mmhcl.apis.resources import GIB, USABLE
from mmhcl.apis.source import Source
from mmhcl.engine.loop import AdaptLoop, build_dataset
from mmhcl.limits import Limits, PassTooLarge
from mmhcl.seg.configs.reading import load_config
from mmhcl.seg.data.datasets import TargetImages
from mmhcl.seg.models.dense import DenseModel
from mmhcl.student import imitation
from tests.default.test_preparation import decodes  # noqa: F401
from tests.helpers import tiny_model_cfg, write_scenes, write_source
from tests.runs import SHORT_RUNS, same, train, weights

QUICK = {'default_hooks.checkpoint.interval': 2, 'model.method.batch_statistics': False}
SHORT = dict(iters=4, cfg_options=SHORT_RUNS['default'] | QUICK)


def memory_of(out):
    return Config.fromfile(out / 'config.py').train_cfg.get('memory')


def repeated(out):
    cfg = Config(Config.fromfile(out / 'config.py').to_dict())
    cfg.work_dir = str(out.with_name('repeated'))
    return weights(train(cfg).model)


def test_a_run_that_fits_is_left_as_it_is(task, tmp_path, capsys):
    options = dict(iters=1, device='cpu', max_memory=1, cfg_options=SHORT['cfg_options'])
    mmhcl.adapt(*task, tmp_path / 'out', remember=True, **options)
    assert not memory_of(tmp_path / 'out') and 'needs no limits' in capsys.readouterr().out


@pytest.mark.parametrize('budget', [0, -1, float('nan'), '8', True, 1e-6])
def test_an_impossible_budget_is_refused_before_anything_is_written(task, tmp_path, budget):
    with pytest.raises(InputError, match='--max-memory'):
        mmhcl.adapt(*task, tmp_path / 'out', max_memory=budget, method='adabn')
    assert not (tmp_path / 'out/config.py').exists()


def test_the_estimate_is_near_the_measured_peak_and_a_budget_holds(tmp_path, capsys):
    model = tiny_model_cfg(crop=(192, 192))
    model['backbone'].update(stem_channels=32, base_channels=32)
    model['decode_head'].update(in_channels=64)
    task = *write_source(tmp_path, model), write_scenes(tmp_path, size=(192, 192))[0]

    quick = {'model.method.batch_statistics': False, 'default_hooks.report': None}
    options = dict(method='hcl', iters=2, device='cpu', cfg_options=quick)

    def run(budget):
        with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
            torch.autograd._enable_record_function(False)  # allocations only
            mmhcl.adapt(*task, tmp_path / 'out', max_memory=budget, overwrite=True, **options)
            torch.autograd._enable_record_function(True)
        events = [one for one in profile.kineto_results.events() if one.name() == '[memory]']
        events.sort(key=lambda one: (getattr(one, 'start_ns', None) or one.start_us)())
        said = capsys.readouterr().out.partition('should take about ')[2].split()[0]
        return float(said), max(itertools.accumulate(one.nbytes() for one in events)) / GIB

    estimate, peak = run(1)
    assert estimate == pytest.approx(peak, rel=0.2)
    assert run(peak / 2)[1] < peak / 2 and memory_of(tmp_path / 'out')


def test_attention_over_an_enlarged_image_is_planned_into_8_gib(task, tmp_path):
    """SegFormer-B5 on whole images, with fewer blocks, as each takes time to trace."""
    name = 'segformer/segformer_mit-b5_8xb1-160k_cityscapes-1024x1024.py'
    options = {'model.test_cfg.mode': 'whole', 'model.backbone.num_layers': [3, 2, 1, 1]}
    source = load_config(Path(mmseg.__file__).parent / '.mim/configs' / name, options)
    cv2.imwrite(str(image := tmp_path / 'street.png'), np.zeros((1024, 2048, 3), np.uint8))
    dataset, recipe = dict(images=str(image)), load_recipe('default')
    cfg = configure_run(
        Source(task[0], {}, source, task[1], {}, weight_size=0.1), dataset, recipe, None, 0
    )
    estimate = Estimate(cfg, build_dataset(cfg, crop_size(cfg)), torch.device('cuda'))
    limits = estimate.fit(USABLE * 8 * GIB, Limits())
    assert estimate(limits) < USABLE * 8 * GIB < estimate(Limits())
    assert limits.recompute and limits.side is None
    assert limits.pixels < 1.4**2 * 2048 * 1024  # attention over an enlarged image


def run_out(monkeypatch, too_large):
    normalise = DenseModel.normalise

    def bounded(model, images):
        if too_large(model, images):
            raise torch.cuda.OutOfMemoryError
        return normalise(model, images)

    monkeypatch.setattr(DenseModel, 'normalise', bounded)


def test_a_run_shrinks_goes_on_and_can_be_repeated(task, tmp_path, monkeypatch):
    run_iter, begun = AdaptLoop.run_iter, []
    with monkeypatch.context() as patch:
        patch.setattr(
            AdaptLoop, 'run_iter', lambda loop, b: (begun.append(loop.iter), run_iter(loop, b))
        )
        # Someone else takes the memory after the checkpoint at iteration 2.
        run_out(patch, lambda _, images: 3 in begun and torch.is_grad_enabled() and len(images) > 2)
        adapted = mmhcl.adapt(*task, tmp_path / 'out', device='cpu', **SHORT)
    assert begun == [0, 1, 2, 3, 2, 2, 3]
    assert memory_of(tmp_path / 'out') == [dict(begin=2, recompute=True, crops=2)]
    assert 'To save memory' in (tmp_path / 'out/report.json').read_text()
    assert same(repeated(tmp_path / 'out'), weights(adapted))
    adapted.unlink()
    assert mmhcl.adapt(*task, tmp_path / 'out', device='cpu', resume=True, **SHORT).is_file()


def test_the_preparation_shrinks_its_passes_and_not_the_steps(task, tmp_path, monkeypatch):
    def too_large(model, images):
        is_step = any(layer.training for layer in model.modules())
        return not is_step and not torch.is_grad_enabled() and images[:, 0].numel() > 10_000

    run_out(monkeypatch, too_large)
    mmhcl.adapt(*task, tmp_path / 'out', device='cpu', **SHORT)
    (limits,) = memory_of(tmp_path / 'out')
    assert list(limits) == ['pixels'] and limits['pixels'] < 15_000


def test_a_run_that_shrinks_after_labelling_keeps_its_labels_and_can_be_repeated(
    world, tmp_path, monkeypatch
):
    def fit_front(model, *args, fit=imitation.fit_front):
        if not model.limits.pixels:
            raise PassTooLarge(4000)
        return fit(model, *args)

    monkeypatch.setattr(imitation, 'fit_front', fit_front)
    adapted = mmhcl.adapt(*world[:2], world[3], tmp_path / 'out', device='cpu', **SHORT)
    assert memory_of(tmp_path / 'out') == [dict(begin=-1, pixels=2666)]
    assert same(repeated(tmp_path / 'out'), weights(adapted))


def test_check_shrinks_too_and_gives_up_in_the_end(task, monkeypatch):
    options = {k: v for k, v in SHORT_RUNS['default'].items() if 'Guard' not in k}
    run_out(monkeypatch, lambda _, images: torch.is_grad_enabled() and len(images) > 1)
    assert mmhcl.check(*task, device='cpu', cfg_options=options)['course']
    run_out(monkeypatch, lambda *_: True)
    with pytest.raises(InputError, match='ran out of memory, although'):
        mmhcl.check(*task, device='cpu', cfg_options=options)


def test_the_default_decodes_an_image_at_most_four_times(task, tmp_path, monkeypatch, decodes):  # noqa: F811
    """Each image is four windows here, and the reads of training are left out."""
    getitem = TargetImages.__getitem__

    def uncounted(dataset, index):
        before, item = decodes.copy(), getitem(dataset, index)
        decodes.subtract(decodes - before)
        return item

    monkeypatch.setattr(TargetImages, '__getitem__', uncounted)
    for module in ('views.sample', 'teaching.labelling.labeller'):
        monkeypatch.setattr(f'mmhcl.{module}.MAX_WINDOWS', 6)
    options = {**SHORT['cfg_options'], 'train_dataloader.dataset.window_size': (32, 32)}
    options['custom_hooks.TeacherHook.scale'] = None
    options['default_hooks.report.num_windows'] = 4
    mmhcl.adapt(*task, tmp_path / 'out', iters=4, device='cpu', cfg_options=options)
    assert len(decodes) == 4 and max(decodes.values()) <= 4
