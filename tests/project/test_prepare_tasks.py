"""Rebuilding the small tasks from generated downloads in the real ones' layouts."""

import cv2
import numpy as np
import pytest
import torch
from mmengine import Config

from mmhcl.seg.models.segmentors import build_segmentor
from tests.helpers import ROOT, TASKS, needs_tasks
from tools import prepare_tasks
from tools.prepare_tasks import DATASETS, LISTS, main

ORANGE_BGR = (10, 120, 240)


def list_name(split):
    return f'{split.replace("/", "_")}.txt'


def write(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), array)


def halves(left, right):
    return np.repeat(np.array([[left, right]] * 8, np.uint8), 6, axis=1)


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """Each dataset with the first two names of each list. Returns the tool's options."""
    monkeypatch.setenv('MMHCL_TASKS', 'restored afterwards')
    monkeypatch.setattr(prepare_tasks, 'LISTS', tmp_path)
    for path in LISTS.iterdir():
        names = path.read_text().split()[:2]
        (tmp_path / path.name).write_text('\n'.join(names))
        part = 'test' if 'test' in path.name else 'train'
        for name in names:
            if 'camvid' in path.name:
                files = f'camvid/CamVid/{part}/{name}.png', f'camvid/CamVid/{part}annot/{name}.png'
                label = halves(10, 11)
            elif 'idd' in path.name:
                stem = f'{part.replace("test", "val")}/{name.replace("_", "/")}'
                files = f'idd/leftImg8bit/{stem}_image.jpg', f'idd/gtFine/{stem}_label.png'
                label = halves(6, 255)
                write(tmp_path / f'idd/gtFine/{stem}_inst_label.png', halves(1, 1))
            elif 'hrf' in path.name:
                files = f'hrf/images/{name}.JPG', f'hrf/manual1/{name}.tif'
                label = halves(3, 255)
                write(tmp_path / f'hrf/mask/{name}_mask.tif', halves(255, 255))
            else:
                files = f'chase/{name}.jpg', f'chase/{name}_1stHO.png'
                label = halves(255, 0)
                write(tmp_path / f'chase/{name}_2ndHO.png', halves(0, 255))
            write(tmp_path / files[0], np.full((8, 12, 3), ORANGE_BGR, np.uint8))
            write(tmp_path / files[1], label)
    return {name: [f'--{name}', str(tmp_path / name)] for name in DATASETS}


@needs_tasks
def test_lists_and_sizes_are_those_of_the_shared_tasks():
    for dataset in DATASETS.values():
        for split in dataset.jpeg_quality_of_split:
            images = sorted((TASKS / 'data' / split / 'images').iterdir())
            assert (LISTS / list_name(split)).read_text().split() == [p.stem for p in images]
            assert cv2.imread(str(images[0])).shape[1::-1] == dataset.size


@pytest.mark.parametrize(
    'name, folder, size, left, right',
    [
        ('camvid', 'camvid/dusk', (180, 240), 10, 255),
        ('idd', 'idd', (180, 256), 6, 255),
        ('hrf', 'fundus/hrf', (384, 576), 0, 1),
        ('chase', 'fundus/chase', (384, 400), 1, 0),
    ],
)
def test_splits_have_the_right_names_pixels_and_labels(
    name, folder, size, left, right, downloads, tmp_path
):
    main([str(tmp_path / 'out'), *downloads[name]])
    test = tmp_path / 'out/data' / folder / 'test'
    names = (tmp_path / list_name(f'{folder}/test')).read_text().split()
    assert sorted(path.stem for path in (test / 'images').iterdir()) == names
    image = cv2.imread(str(test / f'images/{names[0]}.jpg'))
    label = cv2.imread(str(test / f'labels/{names[0]}.png'), cv2.IMREAD_UNCHANGED)
    assert image.shape[:2] == label.shape == size
    assert np.abs(image - np.array(ORANGE_BGR)).max() <= 3
    assert (label[:, : size[1] // 2] == left).all() and (label[:, size[1] // 2 :] == right).all()
    assert not list((tmp_path / 'out').rglob('adapt/labels'))


def test_faults_are_named_and_a_second_run_goes_on(downloads, tmp_path):
    arguments = [str(tmp_path / 'out'), *downloads['camvid']]
    label = tmp_path / 'camvid/CamVid/testannot/0001TP_008550.png'
    label.unlink()
    with pytest.raises(SystemExit, match='no file like .*annot.* for 0001TP_008550'):
        main(arguments)
    write(label, halves(0, 31))
    with pytest.raises(SystemExit, match='0001TP_008550.png does not hold the indices of 11'):
        main(arguments)
    assert [path.name for path in (tmp_path / 'out/data/camvid/dusk').iterdir()] == ['adapt']
    write(label, halves(0, 1))
    write(twin := tmp_path / 'camvid/copy/testannot' / label.name, halves(0, 1))
    with pytest.raises(SystemExit, match='0001TP_008550 could be'):
        main(arguments)
    twin.unlink()
    (mine := tmp_path / 'out/data/camvid/day/train/notes.txt').touch()
    main(arguments)
    assert mine.exists() and (tmp_path / 'out/data/camvid/dusk/test/labels' / label.name).exists()


@pytest.mark.parametrize('name, data', [('camvid_day', 'camvid'), ('hrf', 'hrf')])
def test_source_models_train(name, data, downloads, tmp_path):
    model = build_segmentor(Config.fromfile(ROOT / f'configs/_base_/models/{name}.py').model)
    arguments = [str(tmp_path / 'out'), *downloads[data], '--train', name, '--cfg-options']
    arguments += ['train_cfg.max_iters=1', 'train_dataloader.batch_size=2']
    arguments += ['val_dataloader.dataset.indices=1']
    if name == 'camvid_day':
        with pytest.raises(SystemExit, match='give --imagenet'):
            main(arguments)
        arguments += ['--imagenet', str(tmp_path / 'resnet.pth')]
        torch.save({'fc.weight': torch.ones(1)}, tmp_path / 'resnet.pth')
        with pytest.raises(SystemExit, match='resnet.pth has no conv1.weight'):
            main(arguments)
        torch.nn.init.constant_(model.backbone.bn1.weight, 5)
        torch.save(model.backbone.state_dict(), tmp_path / 'resnet.pth')
    main(arguments)
    checkpoint = torch.load(tmp_path / f'out/models/{name}.pth', weights_only=True)
    model.load_state_dict(checkpoint['state_dict'])
    assert len(checkpoint['meta']['dataset_meta']['classes']) == model.num_classes
    assert model.decode_head.conv_seg.bias.any()  # it starts at 0
    if name == 'camvid_day':
        assert (model.backbone.bn1.weight - 5).abs().max() < 0.01
