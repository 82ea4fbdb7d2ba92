import importlib
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmengine import Config
from PIL import Image

import mmhcl
from mmhcl import InputError
from mmhcl.cli import main
from mmhcl.io.config_text import config_text
from mmhcl.recipes import RECIPES
from tests.helpers import tiny_model_cfg, write_scenes, write_source
from tests.runs import python, same, weights

QUICK = dict(method='hcl', iters=2, cfg_options={'custom_hooks.0.num_batches': 1})

OWN_BACKBONE = """
from mmseg.models import ResNet
from mmseg.registry import MODELS

@MODELS.register_module()
class OwnResNet(ResNet):
    pass
"""

# Stock mmseg on mmcv-lite needs its compiled operators stubbed, with or without mmhcl.
WITHOUT_MMHCL = """
import sys, importlib.util
from unittest.mock import MagicMock
sys.modules['mmhcl'] = None
from mmcv.utils import ext_loader
if not importlib.util.find_spec('mmcv._ext'):
    ext_loader.load_ext = lambda *args: MagicMock()
from mmseg.apis import inference_model, init_model
model = init_model(sys.argv[1], sys.argv[2], device='cpu')
print(list(model.dataset_meta['classes']), model.dataset_meta['palette'])
print(inference_model(model, sys.argv[3]).pred_sem_seg.data[0].tolist())
"""


def test_the_result_runs_in_stock_mmseg_and_the_config_repeats_it(tmp_path, capsys, monkeypatch):
    pipeline = [dict(type='LoadImageFromFile'), dict(type='PackSegInputs')]
    metainfo = dict(classes=['a', "it's", '<b>'], palette=[[0, 0, 0], [1, 2, 3], [9, 9, 9]])
    gone = dict(type='BaseSegDataset', data_root='gone', metainfo=metainfo, pipeline=pipeline)
    model = tiny_model_cfg(norm='SyncBN')
    model['backbone']['type'] = 'OwnResNet'
    (tmp_path / 'own_backbone.py').write_text(OWN_BACKBONE)
    model['backbone']['init_cfg'] = dict(type='Pretrained', checkpoint='open-mmlab://resnet18_v1c')
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module('own_backbone')
    config, checkpoint = write_source(
        tmp_path,
        model,
        custom_imports=dict(imports=['own_backbone']),
        test_pipeline=pipeline,
        test_dataloader=dict(dataset=gone),
    )
    images = write_scenes(tmp_path / "l'été {{ fileDirname }} 東京")[0]
    (images / 'broken.jpg').write_bytes(b'no image')
    out = tmp_path / 'out'
    main(
        [
            'adapt',
            *map(str, (config, checkpoint, images)),
            '--out',
            str(out),
            '--iters',
            '3',
            '--method',
            'hcl',
        ]
    )
    said = capsys.readouterr().out
    assert 'Chose 3 iterations' in said and 'eta:' in said
    assert 'Skipped broken.jpg' in said[said.rindex('Iter(train)') :]

    assert weights(out / 'adapted.pth').keys() == weights(checkpoint).keys()
    assert not same(weights(out / 'adapted.pth'), weights(checkpoint))
    mmhcl.predict(config, out / 'adapted.pth', images / '0.png', tmp_path / 'masks')
    mask = np.array(Image.open(tmp_path / 'masks/masks/0.png'))
    lines = python(
        '-c', WITHOUT_MMHCL, config, out / 'adapted.pth', images / '0.png', cwd=tmp_path
    ).stdout.splitlines()
    assert f'{metainfo["classes"]} {metainfo["palette"]}' in lines
    assert str(mask.tolist()) in lines

    python('tools/train.py', out / 'config.py', '--work-dir', tmp_path / 'again')
    assert same(weights(tmp_path / 'again/adapted.pth'), weights(out / 'adapted.pth'))


@pytest.mark.parametrize('method', [name for name in RECIPES if 'default' not in name])
def test_every_method_runs_by_name(task, tmp_path, method):
    iters = min(RECIPES[method]['iters'], 2)
    adapted = weights(mmhcl.adapt(*task, tmp_path / 'out', method=method, iters=iters))
    source = weights(task[1])
    assert same(adapted, source) == (method == 'source')
    if method == 'adabn':
        assert all(torch.equal(adapted[k], source[k]) == ('running' not in k) for k in source)


@pytest.mark.parametrize(
    ('crop', 'size', 'chosen', 'batch'),
    [((32, 32), (40, 48), (32, 32), 8), ((512, 1024), (150, 500), (160, 512), 4)],
)
def test_the_plan_follows_the_config_and_the_images(tmp_path, crop, size, chosen, batch):
    source = write_source(tmp_path, tiny_model_cfg(crop=crop))
    mmhcl.adapt(*source, write_scenes(tmp_path, 1, size)[0], tmp_path / 'out', method='source')
    cfg = Config.fromfile(tmp_path / 'out/config.py')
    assert (cfg.model.view.crop_size, cfg.train_dataloader.batch_size) == (chosen, batch)


def test_mixed_sizes_down_to_a_few_pixels_and_a_model_without_batchnorm(tmp_path):
    source = write_source(tmp_path, tiny_model_cfg(norm='GN'))
    for index, size in enumerate([(5, 7), (33, 90), (700, 41)]):
        write_scenes(tmp_path / f'images/{index}', 1, size)
        shutil.rmtree(tmp_path / f'images/{index}/labels')
    adapted = weights(mmhcl.adapt(*source, tmp_path / 'images', tmp_path / 'out', **QUICK))
    assert all(value.isfinite().all() for value in adapted.values())
    assert not same(adapted, weights(source[1]))


def test_masked_pixels_stay_out_of_the_statistics(task, tmp_path):
    mask = np.zeros((40, 48), np.uint8)
    mask[24:] = 255
    cv2.imwrite(str(tmp_path / 'bonnet.png'), mask)

    def stem_mean(name, shade, **options):
        for path in task[2].iterdir():
            image = cv2.imread(str(path))
            image[30:] = shade
            cv2.imwrite(str(path), image)
        path = mmhcl.adapt(*task, tmp_path / name, method='adabn', **options)
        return weights(path)['backbone.bn1.running_mean']

    masked = dict(ignore_mask=tmp_path / 'bonnet.png')
    dark = stem_mean('a', 0, **masked)
    torch.testing.assert_close(dark, stem_mean('b', 255, **masked))
    assert (dark - stem_mean('c', 255)).abs().max() > 0.05


def test_an_earlier_result_is_replaced_only_when_asked(task, tmp_path):
    out = tmp_path / 'out'
    first = weights(mmhcl.adapt(*task, out, **QUICK))
    with pytest.raises(InputError, match='earlier run'):
        mmhcl.adapt(*task, out, seed=1, **QUICK)
    with pytest.raises(InputError, match='overwrite its input'):
        mmhcl.adapt(task[0], out / 'adapted.pth', task[2], out, overwrite=True, **QUICK)
    (tmp_path / 'empty').mkdir()
    with pytest.raises(InputError, match='empty'):
        mmhcl.adapt(*task[:2], tmp_path / 'empty', out, overwrite=True, **QUICK)
    assert same(first, weights(out / 'adapted.pth'))
    with pytest.raises(InputError, match='typo'):
        mmhcl.adapt(*task, out, overwrite=True, cfg_options={'model.method.typo': 1})
    assert same(first, weights(out / 'replaced_adapted.pth'))
    assert not same(first, weights(mmhcl.adapt(*task, out, seed=1, overwrite=True, **QUICK)))
    assert not list(out.glob('replaced_*'))


def test_a_users_own_config_in_the_folder_is_never_replaced(task, tmp_path):
    (tmp_path / 'config.py').write_text('mine = 1')
    with pytest.raises(InputError, match='not from mmhcl'):
        mmhcl.adapt(*task, tmp_path, overwrite=True, **QUICK)
    assert (tmp_path / 'config.py').read_text() == 'mine = 1'


@pytest.mark.parametrize(
    ('extra', 'message'),
    [
        (['--method', 'magic'], 'Unknown method'),
        (['--device', 'tpu'], 'tpu'),
        (['--iters', '-1'], '--iters'),
        (['--cfg-options', 'lr'], 'KEY=VALUE'),
        (['--cfg-options', 'lr=1'], 'sets nothing'),
        (['--cfg-options', 'model.method.temprature=1'], 'temprature'),
        (['--cfg-options', 'optim_wrapper.optimizer.type=Adamm'], 'optim_wrapper'),
        (['--cfg-options', 'train_dataloader.dataset.size=1'], 'size'),
        (['--cfg-options', 'model.decode_head.num_classes=7'], 'conv_seg'),
        (['--cfg-options', 'model.decode_head.type=Nope'], 'Nope'),
        (['--cfg-options', 'train_cfg.max_iter=3'], 'max_iter'),
        (['--cfg-options', 'train_dataloader.batchsize=2'], 'batchsize'),
        (['--cfg-options', 'model.view.crop_size=32'], 'a height and a width'),
        (['--cfg-options', 'default_hooks.checkpoint.interval=0'], 'interval'),
        (['--cfg-options', 'custom_hooks.GuardHook.interval=1'], '0 AdaBNHook, 1 SnapshotHook'),
        (['--method', 'adabn', '--iters', '2'], 'no loss'),
        (['--nodata', '-9999,-1e38'], 'nodata'),
        (['--ignore-mask', 'absent.png'], 'absent.png'),
    ],
)
def test_a_mistake_gets_one_message(task, tmp_path, extra, message):
    with pytest.raises(SystemExit) as exit:
        main(['adapt', *map(str, task), '--out', str(tmp_path / 'out'), '--method', 'hcl', *extra])
    assert exit.value.code.startswith('mmhcl: error: ') and message in exit.value.code
    assert not (tmp_path / 'out/adapted.pth').exists()


def test_help_imports_nothing_heavy():
    script = Path(sys.executable).with_name('mmhcl')
    if not script.exists():
        pytest.skip('the mmhcl script is not installed beside this Python')
    result = python('-X', 'importtime', script, 'adapt', '--help')
    assert '--ignore-mask' in result.stdout
    assert 'torch' not in result.stderr and 'numpy' not in result.stderr


@pytest.mark.parametrize('start', [('-m', 'mmhcl'), ('-c', 'import _mmhcl_command as c; c.main()')])
def test_the_command_registers_what_it_runs(task, tmp_path, start):
    python(*start, 'adapt', *task, '--out', tmp_path / 'out', '--method', 'adabn')
    assert not same(weights(tmp_path / 'out/adapted.pth'), weights(task[1]))


def test_importing_mmhcl_registers_everything_whatever_the_program_is_called():
    code = "import sys; sys.argv[0] = 'mmhcl'; import mmhcl; from mmengine import HOOKS; "
    assert python('-c', code + "print('GuardHook' in HOOKS)").stdout.split()[-1] == 'True'


@pytest.mark.parametrize('seed', range(5))
def test_any_text_survives_a_config(tmp_path, seed):
    rng = np.random.default_rng(seed)
    pieces = [
        '{{',
        '}}',
        '$HOME:x',
        ' fileDirname ',
        '_base_.a',
        "'",
        '"',
        '\\',
        '\n',
        'é',
        '東',
        '#',
    ]
    texts = [''.join(rng.choice(pieces, 6)) for _ in range(20)]
    texts += ['{{ fileDirname }}', '{{$HOME:x}}', '{{_base_.a}}']
    settings = dict(a=dict(b=texts, c=(1,), d=float('inf'), e=[dict(f=None)]))
    (tmp_path / 'config.py').write_text(config_text(settings))
    assert Config.fromfile(tmp_path / 'config.py').to_dict() == settings
