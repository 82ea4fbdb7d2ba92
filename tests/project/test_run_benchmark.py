"""One command from the downloads to the table, with narrowed models on generated data."""

import json
import runpy
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from mmengine import Config

import mmhcl
from mmhcl.errors import InputError
from mmhcl.images.finding import find_images
from mmhcl.labels.pairing import pair_labels
from mmhcl.seg.benchmarks.labels import SYNTHIA_13, SYNTHIA_16
from mmhcl.seg.benchmarks.preparation import unpack
from mmhcl.seg.models.segmentors import build_segmentor
from tests.project.test_benchmark_configs import data, load, shrink_model  # noqa: F401
from tests.runs import SHORT_RUNS, weights
from tools import run_benchmark


@pytest.fixture
def downloads(data, tmp_path, monkeypatch):  # noqa: F811
    """A working folder whose datasets are zip files, without the files that are made of them."""
    for dataset in data.iterdir():
        (tmp_path / 'data' / dataset.name).mkdir(parents=True)
        with zipfile.ZipFile(tmp_path / 'data' / dataset.name / 'all.zip', 'w') as archive:
            for path in dataset.rglob('*.png'):
                if '_gt_' in path.name or '_labelTrainIds' not in path.name:
                    archive.write(path, path.relative_to(dataset))
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv('MMHCL_DATA')
    return tmp_path / 'data'


def narrow(name, folder, monkeypatch, iters=2):
    """Put a small copy of a source config where the tool looks for it."""
    cfg = load(name, folder / 'source')
    shrink_model(cfg.model)
    if 'train_cfg' in cfg:
        cfg.train_cfg.update(max_iters=iters, val_interval=9)
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(''.join(f'{k} = {v!r}\n' for k, v in cfg.to_dict().items()))
    monkeypatch.setattr(run_benchmark, 'CONFIGS', folder)
    return cfg


def read_runs(name):
    with open(f'work_dirs/benchmark/{name}/{name}.json') as file:
        return json.load(file)['runs']


@pytest.mark.parametrize('target', run_benchmark.TARGETS)
def test_a_target_adapts_on_train_and_is_scored_on_val(downloads, target):
    task = run_benchmark.prepare_target(target, downloads)
    pairs = pair_labels(find_images(task['test_images']), task['test_labels'])
    assert len(pairs) == len(find_images(task['images'])) == (4 if target == 'acdc' else 1)
    assert all('train' in file.path.parts for file in find_images(task['images']))
    assert all('val' in image.path.parts and 'val' in label.parts for image, label in pairs.items())


def test_the_default_and_hcl_from_the_zoos_model(downloads, tmp_path, monkeypatch):
    cfg = narrow('cityscapes_to_acdc/source_segformer.py', tmp_path / 'configs', monkeypatch)
    state = build_segmentor(cfg.model).state_dict()
    monkeypatch.setattr('torch.hub.download_url_to_file', lambda _, to, __: torch.save(state, to))
    options = [f'{key}={value}' for key, value in SHORT_RUNS['hcl'].items() if 'Snapshot' in key]
    options += ['custom_hooks.TeacherHook.num_batches=1', 'custom_hooks.TeacherHook.scale=1.0']
    options += ['custom_hooks.TeacherHook.prior=None', 'model.test_cfg.stride=(64,64)']
    flags = ['cityscapes_to_acdc', '--iters', '2', '--cfg-options', *options]
    run_benchmark.main(flags)
    stored = Config.fromfile(next(Path('work_dirs').rglob('hcl/seed_0/config.py')))
    assert stored.custom_hooks[1].interval == 4 and tuple(
        stored.model.segmentor.test_cfg.stride
    ) == (64, 64)
    runs = read_runs('cityscapes_to_acdc_segformer')
    assert [run['method'] for run in runs] == ['source', 'hcl', 'default']
    assert all(len(run['IoU']) == 19 and 0 <= run['mIoU'] < 50 for run in runs)

    monkeypatch.setattr(mmhcl, 'adapt', None)  # a second call repeats nothing
    run_benchmark.main(flags)
    assert read_runs('cityscapes_to_acdc_segformer') == runs


def test_synthia_trains_its_source_and_scores_16_and_13_classes(downloads, tmp_path, monkeypatch):
    name, configs = 'synthia_to_cityscapes/source_deeplabv2.py', tmp_path / 'configs'

    def in_this_process(command):  # which spares the seconds that importing takes
        monkeypatch.setattr('sys.argv', list(map(str, command[1:])))
        runpy.run_path(str(command[1]), run_name='__main__')
        return SimpleNamespace(returncode=0)

    monkeypatch.setattr(run_benchmark, 'subprocess', SimpleNamespace(run=in_this_process))
    narrow(name, configs, monkeypatch, iters=1)  # as if it was cut off there
    run_benchmark.prepare_target('cityscapes', downloads)
    first = run_benchmark.obtain_source('synthia', configs / name, downloads)
    saved = torch.load(first, weights_only=True)
    frozen = saved['state_dict']['backbone.bn1.weight'].fill_(0.5)  # only a resumed run has this
    torch.save(saved, first)
    narrow(name, configs, monkeypatch)
    run_benchmark.main(['synthia_to_cityscapes', '--model', 'deeplabv2', '--methods', 'source'])
    assert torch.equal(weights(first.with_name('iter_2.pth'))['backbone.bn1.weight'], frozen)
    runs = read_runs('synthia_to_cityscapes_deeplabv2')
    for run, classes in zip(runs, (SYNTHIA_16, SYNTHIA_13), strict=True):
        assert run['task'] == f'{len(classes)} classes' and tuple(run['IoU']) == classes
        assert run['mIoU'] == pytest.approx(sum(run['IoU'].values()) / len(classes), abs=0.01)


def test_every_download_is_checked_before_a_label_is_converted(downloads):
    (downloads / 'gta5/all.zip').unlink()
    with pytest.raises(InputError, match='pretrain/DeepLab.*gta5/images'):
        run_benchmark.main(['gta5_to_cityscapes', '--model', 'deeplabv2'])
    assert not list(downloads.rglob('*.png'))
    run_benchmark.check_downloads([*run_benchmark.TARGETS, 'synthia'], downloads)
    for option in 'optimizer.lr=1', 'custom_hooks.NoHook.n=1':
        with pytest.raises(InputError, match=option[:-2]):
            run_benchmark.main(['cityscapes_to_acdc', '--cfg-options', option])


def test_missing_and_damaged_downloads_are_named(tmp_path):
    with pytest.raises(InputError, match='dark_zurich/rgb_anon/train/night'):
        run_benchmark.check_downloads(['dark_zurich'], tmp_path)
    (tmp_path / 'gt.zip').write_text('<html>Please log in.</html>')
    with pytest.raises(InputError, match='gt.zip is damaged'):
        unpack(tmp_path)


def test_unpacking_replaces_nothing_and_stays_in_its_folder(tmp_path):
    (tmp_path / 'set').mkdir()
    (tmp_path / 'set/README').write_text('mine')
    with zipfile.ZipFile(tmp_path / 'set/a.zip', 'w') as archive:
        archive.writestr('README', 'theirs')
        archive.writestr('../beside', 'theirs')
    with pytest.raises(InputError, match='outside its folder'):
        unpack(tmp_path / 'set')
    assert (tmp_path / 'set/README').read_text() == 'mine' and not (tmp_path / 'beside').exists()
