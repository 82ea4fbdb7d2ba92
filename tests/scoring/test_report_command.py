"""The report's ``evaluate`` command runs as it is pasted."""

import html
import re
import shlex
import shutil

import cv2
import numpy as np
import pytest

import mmhcl
from mmhcl import cli
from mmhcl.report.paths import seen_from
from tests.runs import SHORT_RUNS, run_config, train


def paste(report, labels, monkeypatch):
    """Do as the page says. Returns the scores and the command's options."""
    page, seen, evaluate = report.read_text('utf-8'), [], mmhcl.evaluate
    folder = report.with_name(re.search('<code>(.*check_labels)</code> beside', page)[1])
    shutil.copytree(labels, folder, ignore=shutil.ignore_patterns('0.png'))
    words = shlex.split(html.unescape(re.search('<pre>(mmhcl evaluate .*?)</pre>', page)[1]))
    monkeypatch.chdir(report.parent)
    monkeypatch.setattr(mmhcl, 'evaluate', lambda **given: seen.extend([evaluate(**given), given]))
    cli.main(words[1:])
    return seen


def test_the_command_of_adapt_has_the_runs_options(task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs = [path.relative_to(tmp_path) for path in task]
    sliding = {'model.test_cfg': dict(mode='slide', crop_size=(32, 32), stride=[24, 24])}
    out = tmp_path / "Bob's <run>"
    mmhcl.adapt(*inputs, out.name, method='tent', iters=1, nodata=[0, 0, 9], cfg_options=sliding)
    scores, given = paste(out / 'report.html', tmp_path / 'target/labels', monkeypatch)
    assert scores['num_images'] == 3 and task[1].samefile(scores['against']['checkpoint'])
    assert given['nodata'] == [0, 0, 9]
    assert given['cfg_options'] == {
        f'model.test_cfg.{key}': value for key, value in sliding['model.test_cfg'].items()
    }
    monkeypatch.undo()
    with pytest.raises(mmhcl.InputError, match="Give the model's own config"):
        mmhcl.evaluate(out / 'config.py', task[1], task[2], out / 'check_labels')


def test_the_command_of_a_users_adaptation_config(task, tmp_path, monkeypatch):
    hooks = [dict(type='ReportHook'), dict(type='ExportHook', out_dir=str(tmp_path / 'export'))]
    cfg = run_config(task, tmp_path / 'run', 'Tent', hooks, iters=1)
    (tmp_path / 'adapt.py').write_text(''.join(f'{k} = {v!r}\n' for k, v in cfg.to_dict().items()))
    train(type(cfg).fromfile(tmp_path / 'adapt.py'))
    scores, _ = paste(tmp_path / 'run/report.html', tmp_path / 'target/labels', monkeypatch)
    assert (tmp_path / 'export/adapted.pth').samefile(
        scores['checkpoint']
    ) and 'difference' in scores


def test_a_report_holds_no_folder_of_the_machine(task, tmp_path, capsys):
    (task[2] / 'broken.png').write_bytes(b'no image')
    cv2.imwrite(str(tmp_path / 'mask.png'), np.zeros((40, 48), np.uint8))
    (tmp_path / 'list.txt').write_text('\n'.join(map(str, task[2].iterdir())))
    options = {**SHORT_RUNS['default'], 'train_dataloader.dataset.cache_dir': tmp_path / 'cache'}
    settings = dict(labels=task[2].with_name('labels'), ignore_mask=tmp_path / 'mask.png')
    inputs = *task[:2], tmp_path / 'list.txt', tmp_path / 'out'
    mmhcl.adapt(*inputs, iters=1, prior='none', cfg_options=options, **settings)
    for name in ('report.html', 'report.json'):
        text = (tmp_path / 'out' / name).read_text('utf-8')
        assert tmp_path.parent.name not in text and 'source.pth' in text and 'broken.png' in text
    assert f'mmhcl evaluate {task[0]} {tmp_path / "out/adapted.pth"}' in capsys.readouterr().out


@pytest.mark.parametrize(
    ('folder', 'path', 'way'),
    [
        ('/users/ann/work/out', '/users/ann/models/a.pth', '../../models/a.pth'),
        ('/scratch/out', '/users/ann/models/a.pth', '~/models/a.pth'),
        ('/users/ann/out', '/users/bob/a.pth', None),
        ('/users/ann/out', '/clients/acme/a.pth', None),
        ('/scratch/out', '/scratch/out/-a.pth', './-a.pth'),
    ],
)
def test_a_way_from_the_report_never_spells_out_an_absolute_path(monkeypatch, folder, path, way):
    monkeypatch.setenv('HOME', '/users/ann')
    assert seen_from(folder, path) == way
