"""`adapt --add-class`: a wider head, its stock config, and learning what the source lacks."""

import json
import shutil
from dataclasses import replace
from unittest.mock import patch

import cv2
import numpy as np
import pytest
import torch
from mmengine import Config, DefaultScope
from mmengine.structures import PixelData
from mmseg.apis import inference_model, init_model
from mmseg.registry import DATASETS
from mmseg.structures import SegDataSample

import mmhcl
from mmhcl import InputError, cli
from mmhcl.apis.source import Source
from mmhcl.hooks.checkpoint import AtomicCheckpointHook
from mmhcl.images.finding import find_images
from mmhcl.seg.inference.predictor import Predictor
from mmhcl.student.changes import Change, comparable_shares
from mmhcl.teaching.guidance.correction import Correction
from mmhcl.teaching.guidance.readings import Readings
from tests.helpers import tiny_model_cfg, write_source
from tests.runs import SHORT_RUNS, same, weights

AS_IT_IS = {**SHORT_RUNS['default'], 'custom_hooks.TeacherHook.teachers': [{}]}
OPTIONS = dict(iters=30, prior='none', cfg_options=AS_IT_IS)
NAMES = ['1', "{{it's}}"]  # neither a number nor a variable of a config
SPOTS = {3: (250, 0, 250), 4: (0, 250, 0)}


@pytest.fixture(scope='module', autouse=True)
def quick_fits():
    with patch('mmhcl.teaching.guidance.correction.MAX_PIXELS', 1500):
        yield


@pytest.fixture(scope='module')
def site(world, tmp_path_factory):
    """The source's own scenes, with two things in each that it has never seen. Five labels."""
    config, checkpoint, images, _, labels = world
    folder, rng = tmp_path_factory.mktemp('site'), np.random.default_rng(0)
    for name in ('images', 'truth', 'few'):
        (folder / name).mkdir()
    for number in range(10):
        name = f'{number}.png'
        image, label = cv2.imread(str(images / name)), cv2.imread(str(labels / name), 0)
        for (id_, colour), left in zip(SPOTS.items(), rng.permutation([4, 28]), strict=True):
            spot = np.s_[(top := rng.integers(24)) : top + 16, left : left + 16]
            image[spot], label[spot] = colour, id_
        cv2.imwrite(str(folder / 'images' / name), image)
        for kind in ('truth', 'few')[: 1 + (number < 5)]:
            cv2.imwrite(str(folder / kind / name), label)
    pipeline = [dict(type='LoadImageFromFile'), dict(type='PackSegInputs')]
    (folder / 'model.py').write_text(f'{config.read_text()}test_pipeline = {pipeline}\n')
    return folder / 'model.py', checkpoint, folder / 'images', folder / 'few', folder / 'truth'


def adapt(site, out, **options):
    return mmhcl.adapt(*site[:3], out, **dict(OPTIONS, labels=site[3], add_class=NAMES) | options)


def ious(site, out, **options):
    result = mmhcl.evaluate(out / 'adapted.py', out / 'adapted.pth', site[2], site[4], **options)
    return result, {one['name']: one['IoU'] for one in result['classes']}


@pytest.fixture(scope='module')
def out(site, tmp_path_factory):
    return adapt(site, tmp_path_factory.mktemp('wider') / 'out').parent


def test_new_classes_are_learnt_and_stock_mmseg_loads_them(site, out):
    result, scores = ious(site, out, against=site[1])
    before = [one['IoU'] for one in result['against']['classes']]
    assert result['num_images'] == 5 and min(scores[name] for name in NAMES) > 50, scores
    assert before[3:] == [0, 0] and np.mean([*scores.values()][:3]) > np.mean(before[:3])
    report = json.loads((out / 'report.json').read_text())
    assert list(report['labels']['new_classes']) == NAMES and not report['labels']['suspects']
    assert report['verdict'] == 'adapted' and not any('class' in one for one in report['doubts'])
    assert 'mmhcl evaluate adapted.py adapted.pth' in (out / 'report.html').read_text()

    model = init_model(str(out / 'adapted.py'), str(out / 'adapted.pth'), device='cpu')
    assert list(model.dataset_meta['classes'][3:]) == NAMES
    assert list(model.cfg.metainfo.classes[3:]) == NAMES
    assert len({*map(tuple, model.dataset_meta['palette'])}) == 5
    assert {3, 4} < {
        *inference_model(model, str(site[2] / '9.png')).pred_sem_seg.data.unique().tolist()
    }
    with pytest.raises(InputError, match='new classes. Its config is the adapted.py'):
        mmhcl.evaluate(site[0], out / 'adapted.pth', site[2], site[4])


def test_a_run_resumes_exactly_and_only_with_its_classes(site, out, tmp_path, monkeypatch):
    def die(hook, runner, *args, **kwargs):
        if runner.iter == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(AtomicCheckpointHook, 'after_train_iter', die)
        adapt(site, tmp_path)
    for others in (None, NAMES[::-1]):
        with pytest.raises(InputError, match='Cannot resume'):
            adapt(site, tmp_path, resume=True, add_class=others)
    assert same(weights(adapt(site, tmp_path, resume=True)), weights(out / 'adapted.pth'))

    (tmp_path / 'adapted.py').write_text(text := (out / 'adapted.py').read_text() + 'mine = 1\n')
    with pytest.raises(InputError, match='adapted.py exists'):
        adapt(site, tmp_path, overwrite=True)
    assert (tmp_path / 'adapted.py').read_text() == text
    shutil.copy(out / 'adapted.py', tmp_path)
    mmhcl.adapt(*site[:3], tmp_path, method='source', overwrite=True, no_images=True)
    assert not list(tmp_path.glob('*adapted.py'))  # it would not fit the new checkpoint


def test_remembering_keeps_the_new_classes(site, tmp_path):
    adapt(site, tmp_path, remember=True, no_images=True)
    assert min(map(ious(site, tmp_path)[1].get, NAMES)) > 40


def test_a_run_that_keeps_the_source_says_that_nothing_was_learnt(site, tmp_path, capsys):
    words = 'adapt', *site[:3], '--out', tmp_path, '--labels', site[3], '--iters', 0, '--no-images'
    cli.main([*map(str, words), '--add-class', NAMES[0], '--add-class', NAMES[1]])
    assert 'Doubt: Not learnt' in capsys.readouterr().out
    assert ious(site, tmp_path, against=site[1])[0]['difference']['verdict'] == 'same'


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(labels=None), 'Give --labels'),
        (dict(add_class=[' ']), 'takes a name'),
        (dict(add_class=7), 'takes a name'),
        (dict(add_class='CLASS_1'), "the model has the class 'class_1'"),
        (dict(add_class=['car', 'Car ']), 'given twice'),
        (dict(add_class=[*NAMES, 'bus']), "No label shows the new class 'bus'.*id 5"),
        (dict(cfg_options={'model.decode_head.ignore_index': 4}), 'ignore_index'),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(site, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        adapt(site, tmp_path / 'out', **options)
    assert not (tmp_path / 'out').exists()


def test_a_frozen_classifier_and_a_head_without_one_are_refused(site, tmp_path):
    with pytest.raises(InputError, match='which the config freezes'):
        adapt(site, tmp_path / 'out', cfg_options={'model.frozen': ['decode_head']})
    model = tiny_model_cfg()
    model['decode_head'] = dict(
        type='SegmenterMaskTransformerHead', in_channels=16, channels=16, num_classes=3
    ) | dict(num_layers=1, num_heads=1, embed_dims=16)
    with pytest.raises(InputError, match='SegmenterMaskTransformerHead has none'):
        Source.open(*write_source(tmp_path, model), {}, ['car'])


def sigmoid_with_auxiliary_head():
    model = tiny_model_cfg(sigmoid=True)
    model['decode_head']['loss_decode']['class_weight'] = [3.0]
    return dict(model, auxiliary_head=dict(model['decode_head'], in_channels=8, in_index=0))


def with_three_classifiers():
    model, loss = tiny_model_cfg(), dict(type='CrossEntropyLoss', class_weight=[1, 2, 3])
    head = dict(type='DAHead', in_channels=16, channels=8, pam_channels=4, num_classes=3)
    return dict(model, decode_head=dict(head, loss_decode=[loss]))


@pytest.mark.parametrize('make', [sigmoid_with_auxiliary_head, with_three_classifiers])
def test_a_wider_model_predicts_as_its_source_and_trains_in_mmseg(site, tmp_path, make):
    config, checkpoint = write_source(tmp_path, make())
    cfg = Source.open(config, checkpoint, {}, ['car']).cfg
    narrow, wide = (Predictor(one, checkpoint) for one in (Config.fromfile(config), cfg))
    image = narrow.reader.read(find_images(site[2])[0])
    assert np.ptp(mask := narrow.segment(image)) and np.array_equal(mask, wide.segment(image))
    assert wide.classes == [*narrow.classes, 'car']

    labels = SegDataSample(gt_sem_seg=PixelData(data=torch.full((1, 32, 32), len(narrow.classes))))
    losses = wide.model.loss(torch.randn(1, 3, 32, 32), [labels])
    assert all(value > 5 for key, value in losses.items() if 'loss' in key)


def test_a_dataset_with_fixed_names_makes_way_for_one_that_reads_the_same_files(tmp_path):
    dataset = dict(type='ISPRSDataset', data_prefix=dict(img_path=str(tmp_path)))
    loaders = dict(test_dataloader=dict(dataset=dataset))
    loaders['train_dataloader'] = dict(dataset=dict(type='ConcatDataset', datasets=[dataset] * 2))
    cfg = Source.open(*write_source(tmp_path, tiny_model_cfg(6), **loaders), {}, ['pool']).cfg
    for settings in (cfg.test_dataloader.dataset, *cfg.train_dataloader.dataset.datasets):
        with DefaultScope.overwrite_default_scope('mmseg'):
            built = DATASETS.build(dict(settings, lazy_init=True))
        assert built.metainfo['classes'][-2:] == ('clutter', 'pool')
        assert built.reduce_zero_label and built.img_suffix == '.png'


def test_what_strokes_leave_unpainted_is_not_taught_as_an_old_class():
    def image(seed):
        rng = torch.Generator().manual_seed(seed)
        truth = torch.randint(3, (900,), generator=rng)
        features = torch.randn(900, 4, generator=rng) + 4 * (truth == 2)[:, None] * torch.eye(4)[0]
        scores = 5 * torch.eye(3)[truth.clamp_max(1)] - torch.tensor([0, 0, 20])
        return Readings(truth, torch.ones(900), scores, scores[:, None], features)

    images, unseen = [image(seed) for seed in range(3)], image(9)
    strokes = [replace(x, labels=x.labels.where(torch.arange(900) < 45, -1)) for x in images]
    found = Correction.fit(strokes, torch.eye(3).bool(), added=1).of_pixels(unseen).argmax(1)
    assert (found == unseen.labels).float().mean() > 0.95


def test_a_class_is_not_lost_where_a_new_one_has_taken_its_place(site):
    added = Source.open(*site[:2], {}, ['car']).added
    change = Change('', None, None, np.array([[0, 1, 2, 2]]), np.array([[0, 3, 0, 0]]), False)
    before, after = comparable_shares([change], added)
    assert before[1] == after[1] == 0 and before[2] > after[2] == 0
