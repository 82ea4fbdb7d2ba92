"""Courses, scale and doubts, from the commands down."""

import json
import re
import shutil

import cv2
import numpy as np
import pytest
import torch
from mmengine import Config

import mmhcl
from mmhcl.cli import main
from mmhcl.evaluation.drawing import overlay, visible
from mmhcl.seg.configs.resizing import resized_config
from mmhcl.teaching.evidence.framing import training_view
from mmhcl.teaching.evidence.screening import is_blank
from mmhcl.views import RandomCropView, Window
from tests.default.test_prior import ColourPrior, whole
from tests.helpers import TASKS, needs_tasks, scenes_dataset, write_scenes, write_source
from tests.runs import SHORT_RUNS, same, weights

FEW = {'custom_hooks.TeacherHook.num_batches': 4}
SOURCE_TEACHES = FEW | {
    'custom_hooks.TeacherHook.teachers': [],
    'custom_hooks.TeacherHook.prior': dict(_delete_=True, type=ColourPrior.__name__),
}


def report_of(out):
    return json.loads((out / 'report.json').read_text())


def test_the_safe_course_trains_and_keeps_every_statistic_through_a_resume(world, tmp_path):
    options = SOURCE_TEACHES | {'default_hooks.checkpoint': dict(interval=4, max_keep_ckpts=-1)}
    settings = dict(iters=8, scale=1, cfg_options=options)
    source, adapted = (
        weights(world[1]),
        weights(mmhcl.adapt(*world[:2], world[3], tmp_path, **settings)),
    )
    assert report_of(tmp_path)['course'] == 'safe'
    saved = weights(tmp_path / 'run/iter_4.pth')
    assert all(torch.equal(saved[key], source[key]) for key in source if 'running' in key)
    assert all(torch.equal(adapted[key], source[key]) for key in source if 'running' in key)
    assert not same(saved, source)

    (tmp_path / 'adapted.pth').unlink()
    (tmp_path / 'run/last_checkpoint').write_text('iter_4.pth')
    assert same(weights(mmhcl.adapt(*world[:2], world[3], tmp_path, resume=True)), adapted)


def test_check_names_the_course_that_adapt_takes_and_writes_only_its_json(world, tmp_path, capsys):
    inputs = *map(str, world[:2]), str(world[3])
    options = '--scale', '1', '--cfg-options', 'custom_hooks.TeacherHook.num_batches=4'
    main(['check', *inputs, '--json', str(tmp_path / 'check.json'), *options])
    result = json.loads((tmp_path / 'check.json').read_text())
    assert [path.name for path in tmp_path.iterdir()] == ['check.json']
    assert (result['format_version'], result['scale'], result['course']) == (1, 1, 'bold')
    assert result['shifted'] and 'The look differs' in capsys.readouterr().out

    mmhcl.adapt(*inputs, tmp_path / 'out', iters=1, scale=1, cfg_options=FEW)
    report, shared = report_of(tmp_path / 'out'), ('course', 'scale', 'teachers', 'evidence')
    assert [report[key] for key in shared] == [result[key] for key in shared]
    assert report['reasons'][: len(result['reasons'])] == result['reasons']
    with pytest.raises(mmhcl.InputError, match='did not write it'):
        mmhcl.check(*inputs, json=world[3] / '0.png')


def test_check_finds_nothing_on_the_sources_own_images(world):
    result = mmhcl.check(*world[:3])
    assert (result['course'], result['scale'], result['doubts']) == ('keep', 1, [])


def test_teachers_see_the_sources_scale_and_the_printed_line_resizes(world, tmp_path, capsys):
    images, labels = write_scenes(tmp_path / 'large', count=16, size=(120, 144))
    options = SOURCE_TEACHES | {'custom_hooks.TeacherHook.prior': None}
    mmhcl.adapt(
        *world[:2],
        images,
        tmp_path / 'out',
        iters=4,
        scale=0.33,
        despite_doubts=True,
        cfg_options=options,
    )
    report = report_of(tmp_path / 'out')
    assert report['scale'] == 0.33
    saved = torch.load(tmp_path / 'out/run/iter_4.pth', weights_only=True)['mmhcl']['hooks']
    assert saved['TeacherHook']['scale'] == 0.33

    line = re.search(r"dict\(type='Resize'.*?\)", capsys.readouterr().out)[0]
    resizing = dict(test_pipeline=[dict(type='LoadImageFromFile'), eval(line)])
    assert resizing['test_pipeline'][1]['scale_factor'] == 0.33
    assert mmhcl.evaluate(*world[:2], images, labels, cfg_options=resizing)['mIoU'] > 85
    assert mmhcl.evaluate(tmp_path / 'out/resized.py', world[1], images, labels)['mIoU'] > 85

    mmhcl.adapt(*world[:2], images, tmp_path / 'out', method='source', overwrite=True)
    assert not list((tmp_path / 'out').glob('*resized.py'))


def test_the_resizing_config_works_in_stock_mmseg(tmp_path, monkeypatch):
    from mmseg.registry import DATASETS

    monkeypatch.chdir(tmp_path)
    write_scenes(tmp_path)
    dataset = scenes_dataset()
    dataset['pipeline'].insert(1, dict(type='Resize', scale=(24, 20), keep_ratio=True))
    loaders = {f'{split}_dataloader': dict(dataset=dataset) for split in ('train', 'test')}
    config, _ = write_source(tmp_path / 'model', **loaders)
    resized = resized_config(Config.fromfile(config), 3.0)
    item = DATASETS.build(resized.test_dataloader.dataset)[0]
    assert (item['inputs'].shape[1:], item['data_samples'].gt_sem_seg.shape) == ((60, 72), (40, 48))
    assert resized.train_dataloader.dataset == dataset
    assert [step['type'] for step in resized.test_pipeline].count('Resize') == 2


@pytest.mark.parametrize(
    ('best', 'tried'), [(1, [0.5, 1, 2]), (0.33, [0.33, 0.4, 0.5, 1, 2]), (3, [0.5, 1, 2, 3, 5])]
)
def test_the_search_for_a_scale_goes_on_only_where_its_first_step_holds(
    world, monkeypatch, best, tried
):
    def levels(source, crops):  # a model that is the less steady, the further a scale is from best
        scale = crops[0].images.shape[2] / 40 / float(crops[0].placement[0, 1, 1])
        return dict(steadiness=80 - 20 * abs(np.log2(scale / best)))

    monkeypatch.setattr('mmhcl.teaching.evidence.framing._levels', levels)
    options = FEW | {'custom_hooks.TeacherHook.teachers': []}
    result = mmhcl.check(*world[:3], prior='none', cfg_options=options)
    framings = result['evidence']['framings']
    assert [one['scale'] for one in framings] == tried
    assert result['scale'] == best and (framings[0]['mismatch'] is not None) == (best < 1)


def test_crops_widen_as_far_as_the_windows_have_room():
    view, windows = RandomCropView((32, 32)), [whole(torch.zeros(3, 50, 200))]
    assert view.widened(2, windows, 8).crop_size == (48, 64) and view.crop_size == (32, 32)


@pytest.mark.parametrize(
    'options', [dict(scale=0), dict(scale=float('nan')), dict(scale=2, method='hcl')]
)
def test_a_scale_that_means_nothing_is_refused(task, tmp_path, options):
    with pytest.raises(mmhcl.InputError, match='scale'):
        mmhcl.adapt(*task, tmp_path / 'out', **options)


def frames(kind, rng):
    noise = cv2.GaussianBlur(rng.normal(0, 4, (96, 128, 3)), (0, 0), 0.8)
    scene = cv2.resize(rng.uniform(40, 220, (6, 8, 3)), (128, 96), interpolation=cv2.INTER_NEAREST)
    crack = np.zeros((96, 128, 1))
    crack[47:50] = 1
    return {
        'lens cap': 8 + noise,
        'wall': np.linspace(90, 150, 128)[:, None] + noise,
        'dark': scene / 20,
        'blown out': 230 + scene,
        'scene': scene + noise,
        'dim scene': scene / 5 + noise,
        'a page': 255 - 255 * crack + 0 * noise,
        'one crack': 150 + noise - 40 * crack,
        'one bright line': 200 * crack + noise,
    }[kind].clip(0, 255).astype(np.uint8)  # fmt: skip


BLANK = 'lens cap', 'wall', 'dark', 'blown out'


@pytest.mark.parametrize(
    'kind', [*BLANK, 'scene', 'dim scene', 'one crack', 'one bright line', 'a page']
)
@pytest.mark.parametrize('dtype', [torch.uint8, torch.float32])
def test_which_windows_show_nothing(kind, dtype):
    for seed in range(5):
        image = torch.from_numpy(frames(kind, np.random.default_rng(seed))).permute(2, 0, 1)
        assert is_blank(whole(image.to(dtype))) == (kind in BLANK)


@pytest.mark.parametrize('kind', ['lens cap', 'scene'])
@pytest.mark.parametrize('factor', [1 / 255, 257])
def test_noise_is_told_from_a_scene_in_any_range(kind, factor):
    image = torch.from_numpy(frames(kind, np.random.default_rng(0))).permute(2, 0, 1).float()
    assert is_blank(whole(factor * image)) == (kind == 'lens cap')


@pytest.mark.parametrize('size', [(1, 1), (5, 7), (200, 9)])
def test_a_tiny_window_teaches_nothing(size):
    scene = cv2.resize(frames('scene', np.random.default_rng(0))[:24, :32], size)
    assert is_blank(whole(torch.from_numpy(scene).permute(2, 0, 1)))


@needs_tasks
@pytest.mark.parametrize(('site', 'is_other'), [('wbc/set2', True), ('cracks/cfd', False)])
def test_cells_are_strange_to_the_crack_model_and_other_cracks_are_not(site, is_other):
    model = (TASKS / f'models/deepcrack.{suffix}' for suffix in ('py', 'pth'))
    options = {
        'custom_hooks.TeacherHook.teachers': [dict(restore='norms', norm_amount=1, steps=12)]
    } | FEW
    result = mmhcl.check(*model, TASKS / f'data/{site}/adapt/images', scale=1, cfg_options=options)
    assert (result['evidence']['strangeness'] > 85) == is_other
    assert any('another subject' in doubt for doubt in result['doubts']) == is_other


def test_a_lens_cap_keeps_the_source_and_the_doubt_comes_first_and_last(world, tmp_path, capsys):
    (tmp_path / 'cap').mkdir()
    for seed in range(8):
        cv2.imwrite(
            str(tmp_path / f'cap/{seed}.jpg'), frames('lens cap', np.random.default_rng(seed))
        )
    adapted = mmhcl.adapt(*world[:2], tmp_path / 'cap', tmp_path / 'out', cfg_options=FEW)
    report = report_of(tmp_path / 'out')
    assert report['verdict'] == 'kept_source' and same(weights(adapted), weights(world[1]))
    (doubt,) = report['doubts']
    assert capsys.readouterr().out.splitlines()[-1] == f'Doubt: {doubt}'
    page = (tmp_path / 'out/report.html').read_text()
    assert page.index('featureless') < page.index('<h1>')
    # What was handed back is the source, so adapting it is no second pass.
    options = dict(cfg_options=SHORT_RUNS['default'])
    assert not mmhcl.check(world[0], adapted, world[2], **options)['doubts']


def test_a_second_pass_and_few_images_are_announced(world, tmp_path):
    settings = dict(iters=2, history=False, cfg_options=SHORT_RUNS['default'])
    first = mmhcl.adapt(*world[:2], world[3], tmp_path / 'first', **settings)
    (tmp_path / 'few').mkdir()
    shutil.copy(world[3] / '0.png', tmp_path / 'few')
    mmhcl.adapt(world[0], first, tmp_path / 'few', tmp_path / 'second', **settings)
    doubts = ' '.join(report_of(tmp_path / 'second')['doubts'])
    assert 'already adapted' in doubts and 'very few images' in doubts
    assert 'mIoU' not in ' '.join(report_of(tmp_path / 'first')['reasons'])


def test_no_iterations_export_no_statistics(world, tmp_path):
    adapted = mmhcl.adapt(*world[:2], world[3], tmp_path, iters=0)
    assert same(weights(adapted), weights(world[1]))
    assert report_of(tmp_path)['verdict'] == 'kept_source'


def test_a_grey_palette_is_drawn_in_colours_and_any_other_as_it_is():
    greys, street = [[0, 0, 0], [128, 128, 128], [255, 255, 255]], [[70, 70, 70], [220, 20, 60]]
    drawn = overlay(np.full((1, 3, 3), 128, np.uint8), np.array([[0, 1, 2]]), greys)[0].astype(int)
    assert np.ptp(drawn, axis=1).min() > 80 and abs(drawn - np.roll(drawn, 1, 0)).max(1).min() > 40
    assert visible(street) == street


def test_small_objects_are_trained_on_whole_unpadded_images():
    view = RandomCropView((64, 64), (0.9, 1.6))
    windows = [Window(torch.zeros(3, 60, 50), torch.ones(60, 50).bool(), i) for i in range(2)]
    whole, count = training_view(view, 2.0, windows, 4)
    assert (whole.crop_size, count) == ((60, 50), 2)
    assert training_view(view, 1.0, windows, 4) == (view, 2)
    larger = [Window(torch.zeros(3, 70, 50), torch.ones(70, 50).bool(), 0)]
    assert training_view(view, 2.0, larger, 4) == (view, 1)
