import sys
from pathlib import Path

import mmseg
import numpy as np
import pytest
from mmengine import Config

from mmhcl.apis.configuring import load_recipe
from mmhcl.errors import InputError
from mmhcl.seg.configs.classes import class_info
from mmhcl.seg.configs.label_conventions import dataset_label_space
from mmhcl.seg.configs.reading import image_pipeline, load_config, training_crop
from mmhcl.seg.inference.predictor import Predictor, load_stock_config
from tests.helpers import tiny_model_cfg, write_source

ZOO = Path(mmseg.__file__).parent / '.mim/configs'
LOAD = dict(type='LoadImageFromFile')
LABELS, PACK = dict(type='LoadAnnotations'), dict(type='PackSegInputs')


def resize(*scale):
    return dict(type='Resize', scale=scale, keep_ratio=True)


def config(num_classes=3, **settings):
    return Config(dict(model=tiny_model_cfg(num_classes), **settings))


def reduces_zero_label(cfg):
    return dataset_label_space(cfg, {}).ids[0] == 1


def zoo_dataset(name, num_classes=3, only=None):
    settings = Config.fromfile(ZOO / f'_base_/datasets/{name}.py').to_dict()
    return config(num_classes, **({only: settings[only]} if only else settings))


def test_a_config_with_only_a_model(tmp_path):
    model = tiny_model_cfg(crop=(32, 48))
    preprocessor = model.pop('data_preprocessor')
    (tmp_path / 'a.py').write_text(f'model = {model}\ndata_preprocessor = {preprocessor}')
    cfg = load_config(tmp_path / 'a.py', {'model.decode_head.num_classes': 300})
    assert cfg.default_scope == 'mmseg' and cfg.model.data_preprocessor == preprocessor
    assert image_pipeline(cfg) == [LOAD]
    assert training_crop(cfg) == (32, 48) and not reduces_zero_label(cfg)
    info = class_info(cfg, {})
    assert info['classes'][-1] == 'class_299' and len(set(map(tuple, info['palette']))) == 300


@pytest.mark.parametrize(
    ('name', 'text', 'message'),
    [
        ('a.py', None, 'does not exist'),
        ('a.pth', '', 'config comes first'),
        ('a.py', 'model = dict(', 'never closed'),
        ('a.py', '_base_ = "gone.py"', 'gone.py'),
        ('a.py', 'x = 1', 'has no model'),
        ('a.py', 'model = dict(type="A"); test_pipeline = ["Resize"]', 'not a list of dict'),
        ('a.py', 'model = dict(type="A"); data = img_norm_cfg = {}', '0.x'),
        ('a.py', 'model = dict(type="A"); test_pipeline = [dict(type="Collect")]', '0.x'),
        ('a.py', 'model = dict(type="EncoderDecoder")', 'normalisation.*img_norm_cfg'),
        ('a.py', 'model = dict(type="A"); custom_imports = dict(imports=["gone"])', "'gone'"),
    ],
)
def test_faulty_configs(tmp_path, monkeypatch, name, text, message):
    monkeypatch.setattr(sys, 'path', list(sys.path))
    if text is not None:
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f'{name}.*{message}'):
        load_config(tmp_path / name)


@pytest.mark.parametrize(
    ('name', 'text'),
    [
        ('a.yaml', 'note: !!python/object/apply:os.makedirs [ran]'),
        ('a.yml', 'note: !!python/tuple [!!python/object/apply:os.makedirs [ran]]'),
        ('a.yaml', '_base_: [base.yaml]'),
        ('a.py', '_base_ = "base.yaml"'),
        ('a.yaml', 'model: {type: os.makedirs, name: ran}'),
        ('a.json', '{"model": {"type": "os.makedirs", "name": "ran"}}'),
    ],
)
def test_yaml_and_json_run_no_code(tmp_path, monkeypatch, name, text):
    monkeypatch.setattr(sys, 'path', list(sys.path))
    monkeypatch.chdir(tmp_path)
    Path('base.yaml').write_text('note: !!python/object/apply:os.makedirs [ran]')
    Path(name).write_text(text)
    for read in (load_config, load_recipe):
        with pytest.raises(InputError, match=f'{name}.*os.makedirs.*could run'):
            read(name)
    assert not Path('ran').exists()


def test_mmengines_own_yaml_dump_loads(tmp_path):
    cfg = config(test_pipeline=[dict(type='mmcv.transforms.LoadImageFromFile'), resize(8, 6)])
    cfg.model.backbone.update(type='mmseg.models.ResNet', out_indices=range(2))
    cfg.pairs = ((1, 2), [(3,)])
    cfg.dump(tmp_path / 'base.yaml')
    (tmp_path / 'a.yaml').write_text('_base_: base.yaml\ndefault_scope: mmseg')
    assert load_config(tmp_path / 'a.yaml').to_dict() == dict(cfg.to_dict(), default_scope='mmseg')


def test_a_segmentor_of_ones_own_needs_a_normalisation_too(tmp_path):
    model = tiny_model_cfg() | dict(type='ShySegmentor', data_preprocessor=None)
    path, checkpoint = write_source(tmp_path, custom_imports=dict(imports=['tests.own_parts']))
    with pytest.raises(InputError, match='ShySegmentor has no data_preprocessor'):
        Predictor(load_config(path, {f'model.{k}': v for k, v in model.items()}), checkpoint)


def test_an_adaptation_config_lends_its_segmentor_the_top_level_preprocessor(tmp_path):
    stock = tiny_model_cfg()
    preprocessor = stock.pop('data_preprocessor')
    model = dict(type='AdaptiveSegmentor', segmentor=stock)
    (tmp_path / 'a.py').write_text(f'model = {model}\ndata_preprocessor = {preprocessor}')
    assert load_stock_config(tmp_path / 'a.py').model.data_preprocessor == preprocessor


def test_custom_imports_beside_the_config(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, 'path', list(sys.path))
    (tmp_path / 'users_own_module.py').write_text('ANSWER = 42')
    text = 'model = dict(type="A")\ncustom_imports = dict(imports=["users_own_module"])'
    (tmp_path / 'a.py').write_text(text)
    load_config(tmp_path / 'a.py')
    assert sys.modules.pop('users_own_module').ANSWER == 42


@pytest.mark.parametrize(
    ('name', 'count', 'scale', 'crop', 'reduces', 'first'),
    [
        ('cityscapes', 19, (2048, 1024), (512, 1024), False, ('road', [128, 64, 128])),
        ('ade20k', 150, (2048, 512), (512, 512), True, ('wall', [120, 120, 120])),
        ('potsdam', 6, (512, 512), (512, 512), True, ('impervious_surface', [255, 255, 255])),
        ('pascal_voc12_aug', 21, (2048, 512), (512, 512), False, ('background', [0, 0, 0])),
        ('drive', 2, (584, 565), (64, 64), False, ('background', [120, 120, 120])),
    ],
)
@pytest.mark.parametrize('only', [None, 'train_dataloader'])
def test_zoo_datasets(name, count, scale, crop, reduces, first, only):
    cfg = zoo_dataset(name, count, only)
    assert image_pipeline(cfg) == [LOAD, resize(*scale)]
    assert (training_crop(cfg), reduces_zero_label(cfg)) == (crop, reduces)
    info = class_info(cfg, {})
    assert (info['classes'][0], info['palette'][0]) == first
    assert len(info['classes']) == len(info['palette']) == count


def test_the_number_of_classes_is_the_built_models():
    model = tiny_model_cfg()
    updator = dict(type='KernelUpdator', in_channels=8, feat_channels=8, out_channels=8)
    sizes = dict(in_channels=8, out_channels=8, feedforward_channels=8, num_heads=1)
    update = dict(type='KernelUpdateHead', num_classes=80, kernel_updator_cfg=updator, **sizes)
    model['decode_head'] = dict(
        type='IterativeDecodeHead',
        num_stages=1,
        kernel_generate_head=model['decode_head'],
        kernel_update_head=[update],
    )
    assert class_info(Config(dict(model=model)), dict(CLASSES=[*'xyz']))['classes'] == [*'xyz']


def test_names_and_colours_survive_a_wider_head():
    saved = dict(classes=['sea', 'land'], palette=[[0, 0, 9], [9, 0, 0]])
    info = class_info(config(4), dict(dataset_meta=saved))
    assert info['classes'] == ['sea', 'land', 'class_2', 'class_3']
    assert info['palette'][:2] == saved['palette'] and len(info['palette']) == 4


def test_a_config_in_the_pure_python_style(tmp_path):
    (tmp_path / 'a.py').write_text(
        'from mmcv.transforms import LoadImageFromFile\n'
        'from mmseg.datasets import ADE20KDataset, LoadAnnotations\n'
        f'model = {tiny_model_cfg(150)}\n'
        'pipeline = [dict(type=LoadImageFromFile), dict(type=LoadAnnotations)]\n'
        'test_dataloader = dict(dataset=dict(type=ADE20KDataset, pipeline=pipeline))\n'
    )
    cfg = load_config(tmp_path / 'a.py')
    assert image_pipeline(cfg) == [dict(type='mmcv.transforms.loading.LoadImageFromFile')]
    assert class_info(cfg, {})['classes'][0] == 'wall' and reduces_zero_label(cfg)


def test_pipelines():
    own = [dict(type='LoadBands', bands=[1, 2]), dict(type='ResizeToMultiple', size_divisor=32)]
    cfg = config(test_pipeline=[own[0], dict(type='mmseg.LoadAnnotations'), own[1], PACK])
    assert image_pipeline(cfg) == own
    cfg.test_dataloader = dict(dataset=dict(type='A', pipeline=[LOAD, resize(8, 8), LABELS]))
    assert image_pipeline(cfg) == [LOAD, resize(8, 8)]
    assert image_pipeline(zoo_dataset('cityscapes', only='tta_pipeline')) == [LOAD]
    views = dict(type='MultiScaleFlipAug', scales=[(4, 4), (8, 8), (9, 9)], transforms=[PACK])
    assert image_pipeline(config(test_pipeline=[LOAD, views])) == [LOAD, resize(8, 8)]
    with pytest.raises(InputError, match='Change detection'):
        image_pipeline(zoo_dataset('levir_256x256'))


def test_where_classes_come_from():
    palette = [[1, 1, 1], [2, 2, 2], [3, 3, 3]]
    cfg = config(metainfo=dict(classes=('a', 'b', 'c'), palette=palette))
    assert class_info(cfg, {}) == dict(classes=['a', 'b', 'c'], palette=palette)
    assert class_info(cfg, dict(CLASSES=['too', 'few'], PALETTE=None)) == class_info(cfg, {})
    new = dict(dataset_meta=dict(classes=('x', 'y', 'z'), palette=np.array(palette[::-1])))
    for meta in (new, dict(CLASSES=('x', 'y', 'z'), PALETTE=palette[::-1])):
        info = class_info(cfg, meta)
        assert info == dict(classes=['x', 'y', 'z'], palette=palette[::-1])
        assert type(info['palette'][0][0]) is int


def test_a_subset_of_classes_keeps_its_colours():
    dataset = dict(type='CityscapesDataset', metainfo=dict(classes=('sky', 'road')))
    info = class_info(config(2, val_dataloader=dict(dataset=dataset)), {})
    assert info == dict(classes=['sky', 'road'], palette=[[70, 130, 180], [128, 64, 128]])
