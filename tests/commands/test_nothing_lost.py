"""No run mixes with another, overwrites an input, or loses its work to a file that changes."""

import errno
import json
import multiprocessing
import os
import shutil
import signal
import time
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

import mmhcl
from mmhcl import InputError
from mmhcl.apis.evaluate import Scorer
from mmhcl.engine import interrupts
from mmhcl.hooks.checkpoint import last_saved_run
from mmhcl.images.finding import find_images
from mmhcl.io.outputs import locked
from mmhcl.io.seals import is_untouched, sealed
from mmhcl.seg.data import datasets
from tests.helpers import write_scenes, write_source
from tests.runs import SHORT_RUNS, run_config, same, train, weights

CHECK = dict(prior='none', cfg_options=SHORT_RUNS['default'])
RELEASE = Path(__file__).parents[1] / 'release/18eb574'


@pytest.fixture(scope='module')
def source(tmp_path_factory):
    return write_source(tmp_path_factory.mktemp('source'))


@pytest.fixture
def scenes(tmp_path):
    return write_scenes(tmp_path, count=3)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob('*') if path.is_file()}


def invert(path):
    cv2.imwrite(str(path), 255 - cv2.imread(str(path)))


def test_a_folder_takes_one_run_at_a_time_and_a_killed_one_frees_it(tmp_path, source, scenes):
    out, context = tmp_path / 'out', multiprocessing.get_context('fork')
    holds = context.Event()

    def hold():
        with locked(out):
            holds.set()
            time.sleep(60)

    process = context.Process(target=hold)
    process.start()
    try:
        assert holds.wait(30)
        for run in (
            lambda: mmhcl.adapt(*source, scenes[0], out, method='source', overwrite=True),
            lambda: mmhcl.predict(*source, scenes[0], out, overwrite=True),
            lambda: train(run_config((*source, scenes[0]), out)),
        ):
            with pytest.raises(InputError, match='Another run is writing to'):
                run()
        assert len(os.listdir(out)) == 1
    finally:
        process.kill()
        process.join()
    mmhcl.predict(*source, scenes[0], out)
    assert sorted(os.listdir(out)) == ['masks', 'overlays']


@pytest.mark.parametrize('link', ['masks', 'masks/day'])
def test_predict_writes_through_no_link(tmp_path, source, link):
    images, labels = write_scenes(tmp_path, count=1)
    shutil.copytree(images, tmp_path / 'photos/day')
    (tmp_path / 'out' / link).parent.mkdir(parents=True)
    (tmp_path / 'out' / link).symlink_to(labels)
    before = contents(labels)
    with pytest.raises(InputError, match=f'{link} is a link to'):
        mmhcl.predict(*source, tmp_path / 'photos', tmp_path / 'out', overwrite=True)
    assert contents(labels) == before


def test_scores_replace_only_earlier_scores(tmp_path, source, scenes):
    before = contents(tmp_path)
    for path in (scenes[1] / '0.png', scenes[0] / '1.png'):
        with pytest.raises(InputError, match='mmhcl did not write it'):
            mmhcl.evaluate(*source, *scenes, json=path)
    assert contents(tmp_path) == before
    for images, count in ((scenes[0], 3), (scenes[0] / '0.png', 1)):
        mmhcl.evaluate(*source, images, scenes[1], json=tmp_path / 'scores.json')
        assert f'"num_images": {count}' in (tmp_path / 'scores.json').read_text()


def refused(folder, name, run):
    before = contents(folder)
    with pytest.raises(InputError, match=name):
        run()
    assert contents(folder) == before


def correct_in_place(path):
    with zipfile.ZipFile(path, 'a') as archive:  # which keeps the archive's comment
        archive.writestr('SegmentationClass/mine.png', b'hours of work')


def test_a_seal_shows_any_change_and_spoils_no_file(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / 'file'
    pixels = rng.integers(0, 256, (8, 8), np.uint8)
    plain = dict(png=bytes(cv2.imencode('.png', pixels)[1]), scores=b'{\n  "a": 1\n}\n', page=b'')
    for kind, data in plain.items():
        path.write_bytes(data := sealed(data, kind))
        assert is_untouched(path, kind) and not is_untouched(path, 'check')
        for at in rng.integers(len(data), size=30):
            for changed in (data[:at], data + b' ', data[:at] + b'\1\2' + data[at + 2 :]):
                path.write_bytes(changed)
                assert not is_untouched(path, kind)
    assert json.loads(sealed(plain['scores'], 'scores'))['a'] == 1
    decoded = cv2.imdecode(np.frombuffer(sealed(plain['png'], 'png'), np.uint8), 0)
    assert (decoded == pixels).all()


def test_scores_spare_a_users_json_and_scores_that_were_edited(tmp_path, source, scenes):
    path = tmp_path / 'scores.json'
    mmhcl.evaluate(*source, *scenes, json=path)
    for text in (path.read_text().replace('"num_images": 3', '"num_images": 4'), '{"mIoU": 71}'):
        path.write_text(text)
        refused(tmp_path, 'scores.json', lambda: mmhcl.evaluate(*source, *scenes, json=path))


def test_check_replaces_only_its_own_untouched_files(tmp_path, source, scenes):
    def check(**outputs):
        return lambda: mmhcl.check(*source, scenes[0], **outputs, **CHECK)

    zip_, result = tmp_path / 'c.zip', tmp_path / 'c.json'
    for other in (zip_, tmp_path / 'images/../C.zip', zip_ / 'inside.json'):
        refused(tmp_path, 'Two outputs', check(json=other, to_label=zip_))
    for _ in range(2):
        assert check(json=result, to_label=zip_)() == json.loads(result.read_text())
    refused(tmp_path, 'c.zip', check(json=zip_))
    refused(tmp_path, 'c.json', lambda: mmhcl.evaluate(*source, *scenes, json=result))
    correct_in_place(zip_)
    refused(tmp_path, 'c.zip', check(to_label=zip_))


def test_adapt_spares_whatever_a_user_has_changed_in_its_folder(tmp_path, source, scenes):
    out = tmp_path / 'out'

    def adapt(**options):
        return lambda: mmhcl.adapt(*source, scenes[0], out, method='tent', iters=1, **options)

    adapt()()
    assert same(
        torch.load(f'{out}/adapted.pth', mmap=True)['state_dict'], weights(out / 'adapted.pth')
    )
    names = 'adapted.pth', 'config.py', 'report.html', 'report.json', 'to_label.zip'
    for path in (out / name for name in (*names, 'replaced_report.html', 'run/notes.txt')):
        original = path.read_bytes() if path.exists() else None
        path.write_bytes((original or b'') + b'# mine\n')
        refused(out, path.name, adapt(overwrite=True))
        path.write_bytes(original) if original else path.unlink()

    correct_in_place(out / 'to_label.zip')
    before = contents(out)
    adapt(resume=True)()
    assert contents(out) == before

    for name in ('adapted.pth', 'to_label.zip'):  # as if it had been cut off
        (out / name).unlink()
    (out / 'report.html').write_text('<p>My own report</p>')
    refused(out, 'report.html', adapt(resume=True))
    hooks = [dict(type='ReportHook', out_dir=str(out))]
    cfg = run_config((*source, scenes[0]), tmp_path / 'work', 'Tent', hooks, 1)
    refused(out, 'report.html', lambda: train(cfg))


def test_the_files_of_an_older_release_outlive_an_overwrite(tmp_path, source, scenes):
    out = shutil.copytree(RELEASE / 'default_finished', tmp_path / 'out')
    correct_in_place(out / 'to_label.zip')
    before = contents(out)
    for _ in range(2):
        mmhcl.adapt(*source, scenes[0], out, method='source', overwrite=True)
    assert {path: (out / f'earlier_{path.name}').read_bytes() for path in before} == before


@pytest.mark.parametrize('no_images', [False, True])
def test_a_run_killed_before_its_archive_gets_it(tmp_path, source, scenes, monkeypatch, no_images):
    def die(*_):
        raise KeyboardInterrupt

    out = tmp_path / 'out'
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr('mmhcl.apis.run_folder.RunFolder.read_report', die)
        patch.setattr('mmhcl.apis.run_folder.RunFolder.end', die)
        mmhcl.adapt(*source, scenes[0], out, method='source', no_images=no_images)
    assert (out / 'adapted.pth').exists() and not (out / 'to_label.zip').exists()
    mmhcl.adapt(*source, scenes[0], out, method='source', resume=True)
    assert (out / 'to_label.zip').exists() != no_images


def test_predict_spares_a_corrected_mask(tmp_path, source, scenes):
    for _ in range(2):
        mmhcl.predict(*source, scenes[0], out := tmp_path / 'out', overwrite=True)
    invert(out / 'masks/2.png')
    refused(out, 'masks/2.png', lambda: mmhcl.predict(*source, scenes[0], out, overwrite=True))


def test_names_that_are_not_utf8_spoil_no_output(tmp_path, source, capsys):
    folder, odd = tmp_path / os.fsdecode(b'd\xe9'), os.fsdecode(b'caf\xe9.png')
    images, labels = (folder / one.name for one in write_scenes(tmp_path / 'plain', count=2))
    (tmp_path / 'plain').rename(folder)
    for parent in (images, labels):
        (parent / '0.png').rename(parent / odd)
    adapted = mmhcl.adapt(*source, images, folder / 'out', method='source')
    with zipfile.ZipFile(folder / 'out/to_label.zip') as archive:
        assert archive.read('ImageSets/Segmentation/default.txt') == b'1\n'
    assert odd in json.loads((folder / 'out/report.json').read_text())['images']['used']
    mmhcl.evaluate(*source, images, labels, against=adapted, json=folder / 'scores.json')
    assert json.loads((folder / 'scores.json').read_text())['against']['checkpoint'] == str(adapted)
    mmhcl.predict(*source, images, folder / 'predicted')
    assert (folder / 'predicted/masks' / odd).is_file()
    assert 'd\\udce9' in capsys.readouterr().out


def test_adapt_spares_listed_images_in_its_own_folder(tmp_path, source, scenes):
    mmhcl.adapt(*source, scenes[0], tmp_path / 'out', method='source')
    image = shutil.copy(scenes[0] / '0.png', next(tmp_path.glob('out/run/[0-9]*[0-9]')))
    (tmp_path / 'list.txt').write_text(image)
    with pytest.raises(InputError, match='would overwrite its input .*0.png'):
        mmhcl.adapt(*source, tmp_path / 'list.txt', tmp_path / 'out', overwrite=True)
    assert os.path.exists(image)


def test_results_among_the_images_feed_no_later_run(source, scenes):
    for out in (scenes[0] / 'first', scenes[0], scenes[0] / 'third'):
        assert len(mmhcl.predict(*source, scenes[0], out)['images']) == 3
    assert mmhcl.evaluate(*source, scenes[0], scenes[0] / 'first/masks')['mIoU'] == 100


def test_predict_refuses_a_folder_that_holds_masks(tmp_path, source, scenes):
    with pytest.raises(InputError, match='label maps among the images: labels/0.png'):
        mmhcl.predict(*source, tmp_path, tmp_path / 'out')
    assert not (tmp_path / 'out').exists()


def test_links_count_nothing_twice(tmp_path, source):
    images, labels = write_scenes(tmp_path / 'scenes', count=2)
    for name, folder in (('photos', images), ('truth', labels)):
        shutil.copytree(folder, tmp_path / name / 'monday')
        (tmp_path / name / 'latest').symlink_to('monday')
        (tmp_path / name / 'best.png').symlink_to('monday/1.png')
        (tmp_path / name / 'self').symlink_to('self')
    names = [file.name for file in find_images(tmp_path / 'photos')]
    assert names == ['monday/0.png', 'monday/1.png']
    linked = mmhcl.evaluate(*source, tmp_path / 'photos', tmp_path / 'truth')
    assert linked == mmhcl.evaluate(*source, images, labels)


@pytest.mark.parametrize(('harm', 'word'), [(os.unlink, 'vanished'), (invert, 'been replaced')])
def test_training_outlives_a_change_to_an_image(tmp_path, source, scenes, monkeypatch, harm, word):
    task, path, said = (*source, scenes[0]), scenes[0] / '1.png', []
    original = path.read_bytes()
    unbroken = weights(train(run_config(task, tmp_path / 'unbroken', iters=5)).model)

    def strike(runner, outputs):
        if runner.iter == 0:
            harm(path)

    monkeypatch.setattr(datasets, 'warn', said.append)
    assert same(weights(train(run_config(task, tmp_path / 'a', iters=5), strike).model), unbroken)
    assert len(said) == 1 and f'1.png has {word}' in said[0]

    # Where it has kept no copy, it saves and stops.
    path.write_bytes(original)
    monkeypatch.setattr(datasets, 'SPARE_BUDGET', 0)
    rarely = {'iters': 5, 'default_hooks.checkpoint.interval': 100}
    with pytest.raises(InputError, match=f'1.png has {word}.*--resume'):
        train(run_config(task, tmp_path / 'b', **rarely), strike)
    assert last_saved_run(tmp_path / 'b').name != 'iter_0.pth'
    path.write_bytes(original)
    assert same(
        weights(train(run_config(task, tmp_path / 'b', resume=True, **rarely)).model), unbroken
    )


def test_scoring_leaves_out_what_changes(source, scenes):
    scorer = Scorer(source[0], [source[1]], *scenes)
    (scenes[0] / '0.png').unlink()
    os.utime(scenes[0] / '1.png', (0, 0))
    invert(scenes[1] / '2.png')
    assert [file.name for file, _ in scorer.confusions()] == ['1.png']
    assert [entry['name'] for entry in scorer.skipped] == ['0.png', '2.png']


@pytest.mark.parametrize(('torchrun', 'pause', 'borne'), [(0, 0.001, 3), (0, 5, 1), (1, 5, 2)])
def test_one_ctrl_c_that_arrives_twice_is_one(monkeypatch, torchrun, pause, borne):
    if torchrun:
        monkeypatch.setenv('TORCHELASTIC_RUN_ID', 'a')
    monkeypatch.setattr(interrupts, 'monotonic', iter([0, pause, 2 * pause, 100]).__next__)
    with pytest.raises(KeyboardInterrupt), interrupts.deferred_signals() as received:
        for _ in range(4):
            signal.raise_signal(signal.SIGINT)
    assert len(received) == borne


@pytest.mark.parametrize('command', ['adapt', 'evaluate', 'predict'])
@pytest.mark.parametrize('name', ['self.py', 'n' * 300 + '.py', '~nobody-at-all/a.py'], ids=len)
def test_an_impossible_path_gets_a_message(tmp_path, monkeypatch, source, scenes, command, name):
    monkeypatch.chdir(tmp_path)
    os.symlink('self.py', 'self.py')
    for position in range(3 if name[0] == '~' else 4):
        arguments = [*source, scenes[0], scenes[1] if command == 'evaluate' else 'out']
        arguments[position] = name
        with pytest.raises(InputError, match=name[:12]):
            getattr(mmhcl, command)(*arguments)


def test_long_names_and_a_tilde_work(tmp_path, monkeypatch):
    monkeypatch.setenv('HOME', str(tmp_path))
    monkeypatch.chdir(tmp_path)
    write_source(tmp_path)
    images, _ = write_scenes(tmp_path, count=1)
    (images / '0.png').rename(images / f'{"n" * 250}.png')
    inputs = '~/source.py', '~/source.pth', '~/images'
    mmhcl.predict(*inputs, '~/out')
    scores = mmhcl.evaluate(
        *inputs, '~/out/masks', json='~/a.json', against='~/source.pth', reviewed=True
    )
    assert scores['mIoU'] == 100 and (tmp_path / 'a.json').exists()
    assert not (tmp_path / '~').exists()


def test_a_full_disk_during_predict(tmp_path, source, scenes, monkeypatch):
    def fill_up(descriptor):
        if (tmp_path / 'out/overlays/0.jpg').exists():
            raise OSError(errno.ENOSPC, 'No space left on device')

    monkeypatch.setattr('os.fsync', fill_up)
    with pytest.raises(InputError, match='1.png: the disk is full.*--overwrite'):
        mmhcl.predict(*source, scenes[0], tmp_path / 'out')
    assert sorted(path.name for path in contents(tmp_path / 'out')) == ['0.jpg', '0.png']
