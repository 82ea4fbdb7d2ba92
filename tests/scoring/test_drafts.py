"""A model's own masks are no labels, even after CVAT has traced them. Corrected ones are."""

import json
import shutil
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from mmengine import Config

import mmhcl
from mmhcl import InputError, cli
from mmhcl.labels.tracing import is_tracing
from mmhcl.seg.data.datasets import TargetImages
from mmhcl.teaching.guidance.labelled import LabelledImages
from tests.runs import SHORT_RUNS, run_config, train

RELEASE = Path(__file__).parents[1] / 'release/18eb574'


def traced(mask, gap=0):
    """As CVAT: outer contours with few corners, painted by class where a pixel's centre is in."""
    result, fine = np.full(mask.shape, gap, np.int16), 8
    for index in set(np.unique(mask).tolist()) - {gap}:
        canvas = np.zeros(np.multiply(mask.shape, fine), np.uint8)
        found = cv2.findContours(
            np.uint8(mask == index), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_TC89_KCOS
        )
        cv2.fillPoly(canvas, [fine * one for one in found[0] if len(one) > 2], 1)
        result[canvas[fine // 2 :: fine, fine // 2 :: fine] > 0] = index
    return result


def blobs(seed, noise=0.0):
    """Three classes, with specks and holes. ``noise`` moves their edges by about a pixel."""

    def field(seed):
        values = np.random.default_rng(seed).normal(size=(96, 128, 3))
        smooth = cv2.GaussianBlur(values, (0, 0), 7)
        return smooth / smooth.std()

    mask = (field(seed) + noise * field(seed + 1000)).argmax(2).astype(np.int16)
    rng = np.random.default_rng(seed)
    mask[rng.integers(96, size=12), rng.integers(128, size=12)] = rng.integers(3, size=12)
    return mask


def with_patch(mask, side=6):
    """With another class in the middle of the thickest part."""
    depths = [
        cv2.distanceTransform(np.pad(np.uint8(mask == k), 1), cv2.DIST_C, 3) for k in range(3)
    ]
    index, y, x = np.unravel_index(np.argmax(depths), np.shape(depths))
    mask = mask.copy()
    mask[y - side // 2 : y + side // 2, x - side // 2 : x + side // 2] = (index + 1) % 3
    return mask


@pytest.mark.parametrize('gap', [0, -1], ids=['background', 'none'])
def test_a_tracing_is_told_from_a_small_edit_and_from_a_persons_edges(gap):
    for seed in range(10):
        draft = blobs(seed)
        for label in (draft, traced(draft, gap)):
            assert is_tracing(label, draft, [gap]), seed
            assert not is_tracing(with_patch(label), draft, [gap]), seed
        assert not is_tracing(blobs(seed, noise=0.1), draft, [gap]), seed


def test_holes_may_fill_but_objects_and_lines_may_not_come_or_go():
    draft = np.zeros((80, 80), np.int16)
    cv2.circle(draft, (30, 30), 20, 1, thickness=12)
    draft[60:66, 60:66] = draft[73:76, 10:50] = 1
    assert traced(draft)[30, 30] == 1 and is_tracing(traced(draft), draft, [0])
    for place, index in ((np.s_[58:68, 58:68], 0), (np.s_[71:], 0), (np.s_[10:30, 70], 1)):
        for label in (draft.copy(), traced(draft)):
            label[place] = index
            assert not is_tracing(label, draft, [0])
    strokes = np.full_like(draft, -1)
    strokes[28:32] = draft[28:32]
    assert not is_tracing(strokes, draft, [-1, 0])


def through_cvat(archive, out, corrected):
    """Export the archive in other colours, and return the names of the images left untouched."""
    colours, untouched = np.uint8([[9, 9, 200], [9, 200, 9], [200, 9, 9], [0, 0, 0]]), []
    (out / 'SegmentationClass').mkdir(parents=True)
    with zipfile.ZipFile(archive) as files:
        lines = [line.split(':') for line in files.read('labelmap.txt').decode().splitlines()[2:]]
        own = np.array([line[1].split(',')[::-1] for line in lines], int)
        for number, name in enumerate(name for name in files.namelist() if name.endswith('.png')):
            picture = cv2.imdecode(np.frombuffer(files.read(name), np.uint8), cv2.IMREAD_COLOR)
            mask = traced((picture[:, :, None] == own).all(3).argmax(2), gap=-1)
            untouched += [Path(name).name] * (number >= corrected)
            cv2.imwrite(str(out / name), colours[with_patch(mask) if number < corrected else mask])
    legend = [f'{line[0]}:{r},{g},{b}::' for line, (b, g, r) in zip(lines, colours, strict=False)]
    (out / 'labelmap.txt').write_text('\n'.join(['background:0,0,0::', *legend]))
    return sorted(untouched)


@pytest.fixture
def export(world, tmp_path):
    """A run, and five of its ten drafts corrected, far from it. Also the others' names."""
    config, checkpoint, _, images, _ = world
    adapted = mmhcl.adapt(config, checkpoint, images, tmp_path / 'run', method='adabn')
    untouched = through_cvat(tmp_path / 'run/to_label.zip', tmp_path / 'export', corrected=5)
    (tmp_path / 'run/to_label.zip').unlink()
    return adapted, tmp_path / 'export', untouched


def test_scores_are_those_of_the_corrected_masks(world, export, tmp_path, monkeypatch, capsys):
    (config, source, _, images, _), (adapted, labels, untouched) = world, export

    def score(checkpoint=adapted, images=images, labels=labels, **options):
        return mmhcl.evaluate(config, checkpoint, images, labels, skip_unlabelled=True, **options)

    corrected = shutil.copytree(
        labels, tmp_path / 'right', ignore=shutil.ignore_patterns(*untouched)
    )
    right, result = (score(labels=one, against=source) for one in (corrected, labels))
    assert sorted(result.pop('drafts')) == untouched and result == right
    assert right['num_images'] == 5 and '--reviewed' in capsys.readouterr().out
    words = 'evaluate', config, adapted, images, labels, '--skip-unlabelled', '--reviewed'
    cli.main([*map(str, words)])
    assert 'of 10 image(s)' in capsys.readouterr().out

    # Under other names, and for a checkpoint that has not drawn them.
    renamed = shutil.copytree(images, tmp_path / 'photos'), shutil.copytree(labels, tmp_path / 'b')
    for path in (*renamed[0].glob('*.png'), *renamed[1].rglob('*.png')):
        path.rename(path.with_name(f'frame_{path.name}'))
    assert sorted(score(source, *renamed)['drafts']) == [f'frame_{name}' for name in untouched]

    # On another machine, the checkpoint knows its own.
    monkeypatch.setenv('XDG_STATE_HOME', str(tmp_path / 'elsewhere'))
    assert sorted(score(source, against=adapted)['drafts']) == untouched


def test_a_run_from_the_source_learns_from_the_corrected_masks_only(world, export, tmp_path):
    (config, source, _, images, _), (_, labels, untouched) = world, export
    options = dict(iters=1, prior='none', labels=labels, cfg_options=SHORT_RUNS['default'])
    mmhcl.adapt(config, source, images, tmp_path / 'out', no_images=True, **options)
    record = json.loads((tmp_path / 'out/report.json').read_text())['labels']
    seen = {*record['images'], *record['suspects']}
    assert sorted(record['drafts']) == untouched and len(seen - set(untouched)) == len(seen) == 5

    inputs = TargetImages(images), Config.fromfile(config), {}
    assert len(LabelledImages(labels, reviewed=True).read(*inputs).windows) == 10
    for name in seen:
        (labels / 'SegmentationClass' / name).unlink()
    with pytest.raises(InputError, match='No label is left to learn from.*--reviewed'):
        mmhcl.adapt(config, source, images, tmp_path / 'none', **options)
    assert not (tmp_path / 'none').exists()


def test_the_masks_of_predict_are_drafts_among_real_labels(world, tmp_path):
    config, source, images, _, truth = world
    mmhcl.predict(config, source, images, tmp_path)
    (labels := tmp_path / 'labels').mkdir()
    for path in (truth / '0.png', truth / '1.png', tmp_path / 'masks/2.png'):
        shutil.copy(path, labels)
    cv2.imwrite(str(labels / '3.png'), cv2.imread(str(tmp_path / 'masks/3.png'), 0))
    result = mmhcl.evaluate(config, source, images, labels, skip_unlabelled=True)
    assert result['drafts'] == ['2.png', '3.png'] and result['num_images'] == 2

    hook = dict(type='TeacherHook', num_batches=1, teachers=[{}], labelled=dict(labels=labels))
    hook.update(min_support=None, scale=1.0, prior=None)
    runner = train(run_config((config, source, images), tmp_path / 'run', 'TaughtHCL', [hook], 1))
    assert runner.train_loop.state.findings.labels['drafts'] == ['2.png', '3.png']


def test_an_older_releases_archive_is_found_but_not_what_was_corrected_in_it(tmp_path):
    archive = shutil.copy(RELEASE / 'default_finished/to_label.zip', tmp_path / 'drafts.zip')
    untouched = through_cvat(archive, labels := tmp_path / 'site/labels', corrected=2)
    with zipfile.ZipFile(archive, 'a') as files:
        for path in labels.rglob('*.png'):
            files.write(path, path.relative_to(labels))
    config, source = (shutil.copy(RELEASE / name, tmp_path) for name in ('source.py', 'source.pth'))
    result = mmhcl.evaluate(config, source, RELEASE / 'images', labels)
    assert result['drafts'] == untouched and result['num_images'] == 2
