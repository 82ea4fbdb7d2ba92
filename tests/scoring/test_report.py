import base64
import hashlib
import html
import json
import re
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from mmcv.transforms import TRANSFORMS
from mmengine import Config

import mmhcl
from mmhcl import InputError
from mmhcl.images.finding import find_images
from mmhcl.report.choices import choose_examples, suggest_images, with_content
from mmhcl.report.page import render_page
from mmhcl.seg.inference.predictor import Predictor
from mmhcl.student.changes import Change, predict_classes
from mmhcl.views import Window
from mmhcl.views.pictures import MASKED, Thumbnail
from tests.browser import open_pages
from tests.helpers import tiny_model_cfg, write_scenes, write_source
from tests.runs import run_config as bare_config
from tests.runs import same, train, weights

ODD_CLASS = '<script>alert("&lt;")</script>'
ODD_FILE = '<marquee onstart=x>"é 東京 &amp;.png'
ADABN = dict(type='AdaBNHook', num_batches=1)
# The teacher is plain AdaBN, so the student agrees with it far better than the source does.
TEACHER = dict(teachers=[dict(norm_amount=1.0)], scales=[1.0], balance=0.0, num_batches=2)
GUARDED = [
    dict(type='TeacherHook', min_support=None, **TEACHER),
    ADABN,
    dict(type='HistoryEMAHook'),
    dict(type='GuardHook', interval=2, num_batches=1),
]


def run_config(task, work_dir, method='Method', hooks=(ADABN,), iters=0, **options):
    # So slow that the verdict rests on AdaBN, not on the luck of a few steps.
    options = {'optim_wrapper.optimizer.lr': 1e-6, 'model.view.flip': False, **options}
    cfg = bare_config(task, work_dir, method, hooks, iters, **options)
    cfg.param_scheduler = None
    cfg.default_hooks.export = dict(type='ExportHook')
    cfg.default_hooks.setdefault('report', dict(type='ReportHook'))
    return cfg


def named_task(folder, classes, count=6, size=(40, 48)):
    palette = [[index, 255 - index, index * 37 % 256] for index in range(len(classes))]
    config, checkpoint = write_source(folder, tiny_model_cfg(len(classes)))
    meta = dict(dataset_meta=dict(classes=classes, palette=palette))
    torch.save(dict(state_dict=weights(checkpoint), meta=meta), checkpoint)
    return config, checkpoint, write_scenes(folder, count, size)[0]


def read_report(folder):
    def refuse(constant):
        raise AssertionError(f'{constant} is not JSON')

    return json.loads((folder / 'report.json').read_text(), parse_constant=refuse)


def pictures_in(folder):
    found = re.findall('base64,([^"]+)', (folder / 'report.html').read_text(encoding='utf-8'))
    return [cv2.imdecode(np.frombuffer(base64.b64decode(one), np.uint8), 1) for one in found]


def window_of(image, valid=None):
    valid = np.ones(image.shape[:2], bool) if valid is None else valid
    return Window(torch.from_numpy(image).permute(2, 0, 1), torch.from_numpy(valid), 0)


def change_of(name, changed, is_blank=False):
    """A hundred pixels of class 0, of which some became class 1."""
    areas = np.array([[100 - changed, 0], [100, 0], [100 - changed, changed]])
    return SimpleNamespace(name=name, areas=areas, is_blank=is_blank)


@pytest.fixture(scope='module')
def guarded(tmp_path_factory):
    """The folder of a guarded run with two classes, and odd names."""
    folder = tmp_path_factory.mktemp('guarded')
    task = named_task(folder, ['plain', ODD_CLASS], size=(32, 32))  # each crop is a whole image
    for path in task[2].iterdir():
        cv2.imwrite(str(path), cv2.imread(str(path)) // 4)
    (task[2] / '0.png').rename(task[2] / ODD_FILE)
    (task[2] / '<u>broken.jpg').write_bytes(b'no image')
    train(run_config(task, folder, 'TaughtHCL', GUARDED, iters=4))
    return folder


def test_shares_are_those_of_stock_predictions_outside_the_mask(task, tmp_path, capsys):
    config, checkpoint, images = task
    mask = np.zeros((40, 48), np.uint8)
    mask[:, 32:] = 255
    cv2.imwrite(str(tmp_path / 'mask.png'), mask)
    out = tmp_path / 'out'
    options = {'custom_hooks.0.num_batches': 1}
    mmhcl.adapt(
        *task, out, method='adabn', seed=7, ignore_mask=tmp_path / 'mask.png', cfg_options=options
    )
    report = read_report(out)

    for path in images.iterdir():  # as adaptation fills them
        image = cv2.imread(str(path))
        image[:, 32:] = image[:, :32].mean((0, 1))
        cv2.imwrite(str(path), image)
    masks = {}
    for key, path in dict(before=checkpoint, after=out / 'adapted.pth').items():
        predictor = Predictor(Config.fromfile(config), path, 'cpu')
        masks[key] = np.stack([predictor.predict(file)[:, :32] for file in find_images(images)])
        shares = [100 * np.mean(masks[key] == index) for index in range(3)]
        assert [entry[key] for entry in report['classes']] == pytest.approx(shares, abs=0.05)
    changed = 100 * (masks['before'] != masks['after']).mean((1, 2))
    assert changed.mean() > 1
    assert report['sample']['changed'] == pytest.approx(changed.mean(), abs=0.05)
    assert report['examples']['most_changed'][0]['name'] == f'{changed.argmax()}.png'

    assert (report['verdict'], report['checked'], report['seed']) == ('adapted', False, 7)
    assert report['reasons'][0].startswith('Nothing checked this result')
    assert report['source']['sha256'] == hashlib.sha256(checkpoint.read_bytes()).hexdigest()
    assert report['versions']['torch'] == torch.__version__
    assert report['settings']['custom_hooks'] == [dict(ADABN, amount=1.0)]
    assert report['images']['used'] == sorted(report['suggested_images'])
    assert all(abs(one[:, 40:] - np.array(MASKED)).mean() < 8 for one in pictures_in(out)[:3])
    last_lines = capsys.readouterr().out.splitlines()[-3:]
    assert 'Nothing in this report can say how accurate' in last_lines[2]
    assert last_lines[0].startswith('Verdict: adapted. Nothing checked')
    assert last_lines[1] == f'Report: {out / "report.html"}'


def test_no_images_leaves_no_picture_anywhere(tmp_path, capsys):
    visualizer = dict(vis_backends=[dict(type='LocalVisBackend')])
    task = *write_source(tmp_path, visualizer=visualizer), write_scenes(tmp_path)[0]
    for name, no_images in dict(shown=False, private=True).items():
        out = tmp_path / name
        mmhcl.adapt(*task, out, method='source', no_images=no_images)
        assert len(pictures_in(out)) == (0 if no_images else 8)
        assert len(list(out.rglob('*.png'))) == (0 if no_images else 4)
        assert read_report(out)['verdict'] == 'kept_source'
        assert read_report(out)['sample']['changed'] == 0
    hooks = Config.fromfile(tmp_path / 'private/config.py').default_hooks
    assert hooks.report.images is False and 'pictures' not in hooks

    assert 'holds pictures' not in capsys.readouterr().out
    mmhcl.adapt(*task, tmp_path / 'shown', method='source', no_images=True, resume=True)
    assert 'holds pictures' in capsys.readouterr().out


def test_findings_are_reported_and_survive_a_resume(guarded, tmp_path):
    report = read_report(guarded)
    assert (report['verdict'], report['checked']) == ('adapted', True)
    assert not any('Nothing checked' in reason for reason in report['reasons'])
    assert all([step for step, _ in curve] == [0, 2, 4] for curve in report['curves'].values())

    task = guarded / 'source.py', guarded / 'source.pth', guarded / 'images'
    resume = dict(resume=True, load_from=str(guarded / 'iter_2.pth'))
    train(run_config(task, tmp_path, 'TaughtHCL', GUARDED, iters=4, **resume))
    assert read_report(tmp_path) == report


def test_a_guard_that_saw_no_training_checked_nothing(task, tmp_path):
    train(run_config(task, tmp_path / 'run', 'TaughtHCL', GUARDED, iters=0))
    report = read_report(tmp_path / 'run')
    assert (report['verdict'], report['checked'], report['curves']) == ('kept_source', False, {})


def test_training_that_moves_no_weight_keeps_the_source(task, tmp_path):
    options = {'optim_wrapper.optimizer.lr': 0.0, 'model.method.batch_statistics': False}
    train(run_config(task, tmp_path / 'run', 'SelfTraining', (), iters=1, **options))
    assert same(weights(tmp_path / 'run/adapted.pth'), weights(task[1]))
    assert read_report(tmp_path / 'run')['verdict'] == 'kept_source'


def test_a_run_whose_source_was_replaced_is_not_marked_finished(task, tmp_path):
    def replace_source(runner, outputs):
        torch.save(dict(state_dict=weights(runner.model)), task[1])

    with pytest.raises(InputError, match='changed during the run'):
        train(run_config(task, tmp_path / 'run', 'SelfTraining', iters=1), replace_source)
    assert not (tmp_path / 'run/adapted.pth').exists()


def test_five_float_bands_with_nan_as_nodata(tmp_path):
    model = tiny_model_cfg(sigmoid=True)
    config, checkpoint = write_source(tmp_path, model)
    state = weights(checkpoint)
    state['backbone.conv1.weight'] = state['backbone.conv1.weight'][:, [0, 1, 2, 0, 1]]
    torch.save(dict(state_dict=state), checkpoint)
    model['backbone']['in_channels'] = 5
    model['data_preprocessor'].update(mean=[0.5], std=[0.3], bgr_to_rgb=False)
    config.write_text(f'model = {model!r}')
    ramp = np.repeat(np.tile(np.linspace(0, 1, 48, dtype='f4'), (40, 1))[..., None], 5, 2)
    ramp[:16] = np.nan
    (tmp_path / 'images').mkdir()
    np.save(tmp_path / 'images/a.npy', ramp)

    @TRANSFORMS.register_module(force=True)
    class LoadBandsForReport:
        def __call__(self, results):
            return {**results, 'img': np.load(results['img_path'])}

    dataset = dict(pipeline=[dict(type='LoadBandsForReport')], nodata=float('nan'))
    options = {f'train_dataloader.dataset.{key}': value for key, value in dataset.items()}
    task = config, checkpoint, tmp_path / 'images/a.npy'
    train(run_config(task, tmp_path / 'run', **options))
    report = read_report(tmp_path / 'run')
    assert sum(entry['after'] for entry in report['classes']) == pytest.approx(100)
    picture = pictures_in(tmp_path / 'run')[0]
    assert picture[30, 0, 0] < 10 and picture[30, -1, 0] > 245 and abs(picture[5, 0, 0] - 128.0) < 5


def test_a_large_window_counts_in_full_though_it_is_decided_smaller(task, tmp_path, monkeypatch):
    model = train(run_config(task, tmp_path / 'run', hooks=())).model.dense
    window = window_of(cv2.imread(str(task[2] / '0.png')))
    window.valid[20:] = False
    exact = Change.of(window, '', model, model, 3).areas
    monkeypatch.setattr('mmhcl.student.changes.MAX_PIXELS', 20 * 24)
    assert predict_classes(model, window).shape == (20, 24)
    rough = Change.of(window, '', model, model, 3).areas
    assert rough.sum(1).tolist() == [20 * 48] * 3
    assert rough == pytest.approx(exact, abs=50)


def test_examples_are_typical_or_most_changed_and_never_blank():
    changes = [change_of(str(share), share) for share in (30, 0, 90, 22, 5, 60, 20)]
    examples = choose_examples([change_of('blank', 100, is_blank=True), *changes], count=2)
    names = {kind: [change.name for change in chosen] for kind, chosen in examples.items()}
    assert names == dict(typical=['22', '20'], most_changed=['90', '60'])


def test_suggestions_are_distinct_images_with_content():
    windows = [change_of(f'{index // 3}.tif', index) for index in range(45)]

    def suggest(changes):
        return suggest_images(change.name for change in with_content(changes))

    assert suggest([change_of('blank', 22, is_blank=True), *windows]) == [
        f'{index}.tif' for index in range(10)
    ]
    assert suggest(windows[:3]) == ['0.tif']
    assert suggest([change_of('blank', 0, is_blank=True)]) == ['blank']


def test_the_page_stays_small_with_noise_and_many_long_names(guarded):
    rng, report = np.random.default_rng(0), read_report(guarded)
    names = [f'{index}/{"&" * 300}\udcff.png' for index in range(20_000)]
    report['images'] = dict(used=names, skipped=[dict(name=n, reason='<' * 300) for n in names])
    report['classes'] = [
        dict(name=name, colour=rng.integers(0, 256, 3).tolist(), before=0.1, after=0.1)
        for name in names[:1000]
    ]
    report['curves'] = {'long': [[step, step % 100] for step in range(50_000)]}
    thumbnail = Thumbnail(window_of(255 * rng.integers(0, 2, (480, 480, 3), dtype=np.uint8)))
    masks = rng.integers(0, 1000, (2, 480, 480))
    change = Change(names[0], np.ones((3, 1000)), thumbnail, *masks, False)
    page = render_page(report, dict(typical=[change] * 4, most_changed=[change] * 4))
    assert page.count('<img') == 32 and page.count('And 19,800 more') == 2
    assert len(page.encode(errors='backslashreplace')) < 5_000_000


def test_names_are_text_in_the_page(guarded):
    page = (guarded / 'report.html').read_text(encoding='utf-8')
    for name in (ODD_CLASS, ODD_FILE, '<u>broken.jpg'):
        assert name not in page and name in html.unescape(page)


def test_what_a_browser_shows(guarded, tmp_path):
    task = named_task(tmp_path, [f'class{"_long" * (n % 9)} {n}' for n in range(150)])
    hooks = [{**GUARDED[0], 'min_support': 1000}, *GUARDED[1:]]
    train(run_config(task, tmp_path, 'TaughtHCL', hooks, iters=4))
    views = [(folder, width) for folder in (guarded, tmp_path) for width in (1280, 360)]
    pages = open_pages(tmp_path, [(folder / 'report.html', width) for folder, width in views])

    for (folder, _), page in zip(views, pages, strict=True):
        report = read_report(folder)
        assert page['overflow'] == 0
        assert not {'script', 'link', 'iframe', 'marquee', 'u'} & set(page['tags'])
        assert all(link.startswith(('data:image/jpeg', '#')) for link in page['links'])
        facts = [*report['reasons'], *report['suggested_images'], report['source']['sha256']]
        assert all(fact in page['text'] for fact in [*facts, report['teachers'][0]['teacher']])
        rows = {name: (colour, share) for colour, name, _, share, *_ in page['classes']}
        assert len(rows) == len(report['classes'])
        for entry in report['classes']:
            colour, share = rows[entry['name']]
            assert colour == f'rgb{tuple(entry["colour"])}'
            assert float(share.strip('<%')) == pytest.approx(entry['before'], abs=0.1)

    adapted, kept = pages[0], pages[2]
    assert adapted['heading'] == 'The model was adapted' and '--against' in adapted['text']
    assert all(text in adapted['text'] for text in (ODD_CLASS, ODD_FILE, '<u>broken.jpg'))
    assert adapted['pictures'] == pages[1]['pictures'] == [True] * 24
    curves = read_report(guarded)['curves'].values()
    for drawn, curve in zip(adapted['curves'], curves, strict=True):
        assert [x for x, _ in drawn] == [36, 171, 306]
        top = max(100, 20 * np.ceil(max(value for _, value in curve) / 20))
        heights = [top * (134 - y) / 124 for _, y in drawn]
        assert heights == pytest.approx([value for _, value in curve], abs=0.2)
    assert kept['heading'] == 'The source model was kept' and '--against' not in kept['text']
    assert kept['pictures'] == [True] * 8 and len(kept['classes']) == 150
