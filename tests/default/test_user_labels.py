"""`adapt --labels`: reading a few labels, putting them to the test, and learning from them."""

import json
import shutil
import zipfile
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from mmengine import Config
from PIL import Image

import mmhcl
from mmhcl import InputError
from mmhcl.evaluation.scores import mean_iou_present
from mmhcl.hooks.checkpoint import AtomicCheckpointHook
from mmhcl.images.finding import ImageFile
from mmhcl.labels.draft_files import DraftFiles
from mmhcl.labels.label_space import LabelSpace
from mmhcl.labels.piped_labels import PipedLabels
from mmhcl.labels.reading import Labels
from mmhcl.seg.data.datasets import TargetImages
from mmhcl.seg.data.reader import ImageReader
from mmhcl.teaching.guidance.correction import Correction
from mmhcl.teaching.guidance.holdout import cross_validate
from mmhcl.teaching.guidance.labelled import LabelledImages, place_label
from mmhcl.teaching.guidance.readings import Readings
from mmhcl.teaching.guidance.suspects import find_suspects
from mmhcl.teaching.guidance.user_labels import UserLabels
from mmhcl.teaching.supervision import Supervision, compress, decompress
from tests.runs import SHORT_RUNS, python, run_config, same, train, weights

TWO = LabelSpace.of_model(['tissue', 'polyp'], [[0, 0, 0], [200, 0, 0]])
EYE = torch.eye(3).bool()
OPTIONS = dict(iters=12, prior='none', cfg_options=SHORT_RUNS['default'])


def read_partial(tmp_path, image, label_format='auto'):
    image.save(path := tmp_path / 'a.png')
    return Labels([path], TWO, label_format, partial=True).read(path).tolist()


def picture(rows):
    return Image.fromarray(np.uint8(rows))


def with_clear_index():
    image = picture([[0, 1, 2]]).convert('P')
    image.putpalette([0, 0, 0, 200, 0, 0, 9, 9, 9])
    image.info['transparency'] = 2
    return image


@pytest.mark.parametrize(
    'image',
    [
        picture([[0, 1, 255]]),
        picture([[[0, 255], [1, 255], [0, 0]]]),
        picture([[[0, 255], [255, 255], [0, 0]]]),  # transparency is unpainted, so 255 isn't
        picture([[[0, 0, 0, 255], [200, 0, 0, 255], [0, 0, 0, 0]]]),
        picture([[[0, 0, 0, 255], [200, 0, 0, 255], [90, 0, 0, 128]]]),  # a brush's soft edge
        picture([[[0, 0, 0, 255], [1, 1, 1, 255], [7, 8, 9, 0]]]),
        with_clear_index(),
    ],
)
def test_what_is_unpainted_is_ignored(tmp_path, image):
    assert read_partial(tmp_path, image) == [[0, 1, -1]]


@pytest.mark.parametrize('mode', ['L', 'RGB'])
def test_255_is_not_guessed(tmp_path, mode):
    image = picture([[0, 255]]).convert(mode)
    with pytest.raises(InputError, match=r"a.png, 255 could mean 'polyp' or unpainted.*--label-f"):
        read_partial(tmp_path, image)
    assert read_partial(tmp_path, image, 'binary') == [[0, 1]]
    assert read_partial(tmp_path, image, 'ids') == [[0, -1]]


@pytest.mark.parametrize(
    'steps',
    [
        [],
        [dict(type='Resize', scale_factor=2.0)],
        [dict(type='RandomFlip', prob=1.0), dict(type='Pad', size=(64, 48))],
        [dict(type='Resize', scale_factor=2.0), dict(type='CenterCrop', crop_size=(30, 20))],
    ],
)
def test_labels_go_where_the_pipeline_puts_their_pixels(tmp_path, steps):
    label = np.random.default_rng(0).integers(1, 5, (6, 8)).repeat(4, 0).repeat(4, 1)
    cv2.imwrite(str(tmp_path / 'a.png'), np.uint8(50 * label))
    reader = ImageReader([dict(type='LoadImageFromFile'), *steps])
    image = reader.read(ImageFile(tmp_path / 'a.png', 'a.png'))
    box = slice(3, image.pixels.shape[0]), slice(5, image.pixels.shape[1])
    placed, pixels = place_label(label, image.placement, box), image.pixels[box][..., 0]
    assert (placed == -1).tolist() == (pixels == 0).tolist()
    assert (abs(50 * placed - pixels)[placed > 0] <= 25).mean() > 0.85  # but for blended edges


def readings(seed, flaw=0.0, count=400):
    """Class 2 hides in feature 0, and the teachers take ``flaw`` of it for class 1."""
    rng = torch.Generator().manual_seed(seed)
    labels = torch.randint(3, (count,), generator=rng)
    features = torch.randn(count, 4, generator=rng) + 4 * (labels == 2)[:, None] * EYE[0, 0]
    is_missed = (labels == 2) & (torch.rand(count, generator=rng) < flaw)
    scores = 3 * torch.eye(3)[labels.masked_fill(is_missed, 1)]
    return Readings(labels, torch.ones(count), scores, scores[:, None].repeat(1, 2, 1), features)


def miou(image, scores):
    return mean_iou_present(image.areas(scores, EYE))


def test_a_correction_repairs_images_that_it_has_not_seen_in_pixels_and_maps_alike():
    correction, unseen = Correction.fit([readings(s, 0.8) for s in range(3)], EYE), readings(9, 0.8)
    corrected = correction.of_pixels(unseen)
    assert miou(unseen, unseen.source) < 65 and miou(unseen, corrected) > 90
    scores, features = (one.T.view(1, -1, 20, 20) for one in (unseen.source, unseen.features))
    maps = correction.of_maps(scores, features.split([1, 3], 1))
    torch.testing.assert_close(maps.flatten(2)[0].T, corrected)


def test_strokes_of_one_class_do_not_spread_it():
    images = [readings(seed) for seed in range(3)]
    strokes = [replace(one, labels=one.labels.masked_fill(one.labels != 1, -1)) for one in images]
    assert miou(images[0], Correction.fit(strokes, EYE).of_pixels(images[0])) == 100
    assert cross_validate(strokes, EYE, must_gain=False).gain is None


def test_labels_choose_a_better_teacher():
    bad, good = readings(0, 0.9), readings(0)
    both = replace(bad, teachers=torch.stack([bad.source, good.source], 1))
    assert Correction.fit([both], EYE).teacher == 1
    assert Correction.fit([good], EYE).teacher == 0
    mistakes = both.labels.masked_fill(
        (both.labels == bad.source.argmax(1)) & (both.labels > 0), -1
    )
    mistakes[100:] = -1
    assert Correction.fit([replace(both, labels=mistakes)], EYE).teacher == 0


def test_the_estimate_is_of_images_held_out():
    def with_own_rule(seed):  # each image hides class 2 in a feature of its own
        one = readings(seed, 1.0)
        features = torch.zeros(400, 5)
        features[:, seed] = 4.0 * (one.labels == 2)
        return replace(one, features=features)

    images = [with_own_rule(seed) for seed in range(5)]
    seen = miou(images[0], Correction.fit(images, EYE).of_pixels(images[0]))
    assert seen > 90 and cross_validate(images, EYE, False).scores['corrected'] < 70

    estimate = cross_validate([readings(seed, 0.8) for seed in range(5)], EYE, False)
    assert estimate.choice == 'corrected' and estimate.proof == estimate.strength == 1
    assert 20 < estimate.interval[0] < estimate.gain < estimate.interval[1]
    assert cross_validate([readings(seed, 0.8) for seed in range(3)], EYE, False).interval is None


def test_the_source_stays_a_candidate():
    perfect = [readings(seed) for seed in range(5)]
    assert cross_validate(perfect, EYE, must_gain=True).choice == 'source'
    assert cross_validate(perfect, EYE, must_gain=False).strength == 0.5
    assert cross_validate(perfect[:1], EYE, must_gain=True).choice == 'source'
    assert cross_validate([readings(0, 0.8)], EYE, must_gain=True).choice == 'corrected'
    worse = [
        replace(readings(seed, 0.8), source=one.source, features=torch.zeros(400, 1))
        for seed, one in enumerate(perfect)
    ]
    assert cross_validate(worse, EYE, must_gain=False).choice == 'source'


def test_faulty_labels_are_named_and_hard_ones_are_not():
    images = {name: readings(seed, 0.1) for seed, name in enumerate('abcde')}
    images['hard'], images['easy'] = readings(5, 1.0), readings(6)
    images['swapped'] = replace(images['a'], labels=torch.tensor([0, 2, 1])[images['a'].labels])
    images['other'] = replace(images['a'], labels=images['b'].labels)
    assert find_suspects(images, EYE, ['sky', 'road', 'car']) == dict(
        swapped="'road' and 'car' seem to be swapped",
        other='it seems to belong to another image',
    )
    strokes = replace(images['swapped'], labels=images['swapped'].labels.clone())
    strokes.labels[50:] = -1  # they may cover just the mistakes
    assert not find_suspects(dict(a=strokes), EYE, 'xyz')
    untouched = replace(images['a'], labels=torch.zeros(400).long())
    found = find_suspects(dict(a=images['a'], b=untouched, c=untouched), EYE, 'xyz')
    assert list(found) == ['b', 'c'] and 'one class' in found['b']


def test_labels_of_coarser_classes_are_painted_over_the_teachers_and_drawn_more_often():
    space = replace(TWO, from_model=[0, 1, 1])
    labels = UserLabels({'a': [0]}, lambda _: torch.tensor([[1, 1, 0, -1]]), space, '', share=0.25)
    maps = dict.fromkeys(range(13), compress(torch.tensor([[0, 1, 2, 2]])))
    painted = labels.paint(Supervision(torch.tensor([0.5, 0.1, 0.4]), maps), [0])
    assert decompress(painted.maps[0], (1, 4)).tolist() == [[2, 1, 0, 2]]
    assert painted.repeats == {0: 4} and painted.maps[1] is maps[1]


@pytest.fixture
def few(world, tmp_path):
    """The config, the checkpoint, the dark images, and labels of five of them."""
    config, checkpoint, _, images, labels = world
    (tmp_path / 'few').mkdir()
    for path in sorted(labels.iterdir())[:5]:
        shutil.copy(path, tmp_path / 'few')
    return config, checkpoint, images, tmp_path / 'few'


def test_windows_of_a_large_image_get_their_own_parts(few):
    config, _, images, labels = few
    targets = TargetImages(images, window_size=(20, 24))
    read = LabelledImages(labels).read(targets, Config.fromfile(config), {})
    name, indices = next(iter(read.windows.items()))
    a, b, c, d = (read.read(index).numpy() for index in indices)
    assert (np.block([[a, b], [c, d]]) == cv2.imread(str(labels / name), 0)).all()


def test_a_config_learns_from_labels_and_scores_none_that_the_source_knows(few, tmp_path):
    config, checkpoint, images, labels = few
    teachers = dict(type='TeacherHook', num_batches=1, teachers=[{}], labelled=dict(labels=labels))
    hooks = [dict(teachers, min_support=None), dict(type='ExportHook')]
    first = train(run_config((config, checkpoint, images), tmp_path / 'a', 'TaughtHCL', hooks, 2))
    run = first.train_loop.state
    assert run.findings.labels['scored'] == 5 and len(run.windows) == 16
    again = config, tmp_path / 'a/adapted.pth', images
    findings = train(
        run_config(again, tmp_path / 'b', 'TaughtHCL', hooks, 2)
    ).train_loop.state.findings
    assert len(findings.labels['images']) == 5 and findings.labels['gain'] is None


def test_transparency_holds_under_a_configs_own_label_step(tmp_path):
    picture([[[0, 255], [1, 255], [0, 0]]]).save(path := tmp_path / 'a.png')
    labels = PipedLabels({ImageFile(path, 'a'): path}, TWO, lambda *_: np.array([[0, 1, 0]]), True)
    assert labels.read(path).tolist() == [[0, 1, -1]]


def test_mistakes_are_named_before_anything_is_written(few, tmp_path):
    *inputs, labels = few
    first = min(labels.iterdir())

    def refused(message, **options):
        with pytest.raises(InputError, match=message):
            mmhcl.adapt(*inputs, tmp_path / 'out', **{'labels': labels, 'prior': 'none', **options})
        assert not (tmp_path / 'out').exists()

    refused('needs a method with teachers', method='hcl')
    refused('how to read --labels', labels=None, label_format='ids')
    shutil.copy(first, labels / 'stray.png')
    refused('No image matches the label .*stray.png')
    (labels / 'stray.png').unlink()
    cv2.imwrite(str(first), np.ones((4, 4), np.uint8))
    refused(f'Size mismatch: the label .*{first.name}')


def test_a_run_learns_reports_resumes_and_refuses_changed_labels(few, world, tmp_path, monkeypatch):
    *inputs, labels = few
    faulty = max(labels.iterdir())
    cv2.imwrite(str(faulty), (cv2.imread(str(faulty), 0) + 1) % 3)
    options = dict(OPTIONS, labels=labels)
    whole = mmhcl.adapt(*inputs, tmp_path / 'whole', **options)
    report = json.loads((tmp_path / 'whole/report.json').read_text())
    assert list(report['labels']['suspects']) == [faulty.name] and faulty.name in str(
        report['doubts']
    )
    assert len(report['labels']['images']) == 4 and report['labels']['gain'] > 5
    assert not set(report['suggested_images']) & set(report['labels']['images'])
    assert 'Measured on your labels' in (tmp_path / 'whole/report.html').read_text()
    before, after = (mmhcl.evaluate(few[0], one, few[2], world[4]) for one in (few[1], whole))
    assert after['mIoU'] > before['mIoU'] + 5

    def stop(hook, runner, *args, **kwargs):
        hook._save(runner, runner.iter + 1)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(AtomicCheckpointHook, 'after_train_iter', stop)
        mmhcl.adapt(*inputs, tmp_path / 'cut', **options)
    changed = shutil.copytree(labels, tmp_path / 'changed')
    (changed / min(labels.iterdir()).name).unlink()
    for out in ('cut', 'whole'):
        with pytest.raises(InputError, match='its labels differed'):
            mmhcl.adapt(*inputs, tmp_path / out, resume=True, **dict(options, labels=changed))
    with pytest.raises(InputError, match='learns from labels'):
        mmhcl.adapt(*inputs, tmp_path / 'cut', resume=True, **OPTIONS)
    moved = dict(options, labels=labels.rename(tmp_path / 'moved'))
    assert same(
        weights(mmhcl.adapt(*inputs, tmp_path / 'cut', resume=True, **moved)), weights(whole)
    )


def test_two_processes_learn_from_labels(few, world, tmp_path):
    *inputs, labels = few
    pairs = [f'{key}={value}' for key, value in SHORT_RUNS['default'].items() if value in (1, 2, 5)]
    python(
        *('-m', 'torch.distributed.run', '--standalone', '--nproc_per_node=2', '-m', 'mmhcl'),
        *('adapt', *inputs, '--out', tmp_path / 'out', '--labels', labels, '--iters', 12),
        *('--prior', 'none', '--cfg-options', *pairs),
    )
    report = json.loads((tmp_path / 'out/report.json').read_text())
    low, high = report['labels']['interval']
    assert report['verdict'] == 'adapted' and low < report['labels']['gain'] < high
    scored = few[1], tmp_path / 'out/adapted.pth'
    before, after = (mmhcl.evaluate(few[0], one, few[2], world[4])['mIoU'] for one in scored)
    assert after > before + 5


def test_masks_for_cvat_read_back_as_the_models_own(few, tmp_path):
    config, checkpoint, images, _ = few
    options = dict(prior='none', cfg_options=SHORT_RUNS['default'])
    result = mmhcl.check(config, checkpoint, images, to_label=tmp_path / 'next.zip', **options)
    with zipfile.ZipFile(tmp_path / 'next.zip') as archive:
        archive.extractall(tmp_path / 'next')
    listed = (tmp_path / 'next/ImageSets/Segmentation/default.txt').read_text().split()
    assert len(listed) == 10 and {f'{stem}.png' for stem in listed} == {*result['suggested_images']}
    scored = config, checkpoint, images, tmp_path / 'next'
    assert mmhcl.evaluate(*scored, skip_unlabelled=True, reviewed=True)['mIoU'] == 100
    with pytest.raises(InputError, match='No image is left to score.*--reviewed'):
        mmhcl.evaluate(*scored, skip_unlabelled=True)


def test_cvats_legend_holds_any_names_and_colours():
    drafts = DraftFiles(['a:b', '#\n', 'background'], [[0, 0, 0], [0, 0, 0], [9, 9, 9]])
    names, colours = drafts.names, drafts.colours
    assert names == ['a b', 'unnamed', 'background']
    assert colours[2] == [0, 0, 0] and len(set(map(tuple, colours))) == 3
