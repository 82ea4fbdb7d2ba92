"""The docs' examples, run as they are printed."""

import json
import re
from collections import Counter
from pathlib import Path

import cv2
import mmseg
import pytest
from mmengine import Config

import mmhcl
from tests.helpers import ROOT, write_scenes, write_source
from tests.runs import python, same, weights

MMSEG = Path(mmseg.__file__).parent / '.mim'


def examples(page):
    return re.findall(r'```python\n(.*?)```', (ROOT / 'docs' / page).read_text('utf-8'), re.S)


def test_mmsegs_own_train_py_runs_the_example(tmp_path):
    example = examples('configs.md')[0]
    assert len(example.splitlines()) <= 26
    # A user's config: mmseg's runtime and schedule, and a dataset that is no longer there.
    project = {}
    for name in ('default_runtime.py', 'schedules/schedule_20k.py', 'datasets/cityscapes.py'):
        project.update(Config.fromfile(MMSEG / 'configs/_base_' / name).to_dict())
    del project['default_scope']
    project['test_dataloader']['dataset']['pipeline'][1]['scale'] = (48, 40)
    _, checkpoint = write_source(tmp_path, **project)
    write_scenes(tmp_path)
    (tmp_path / 'adapt.py').write_text(example)

    short = '--cfg-options', 'train_cfg.max_iters=3'
    python(MMSEG / 'tools/train.py', 'adapt.py', '--work-dir', 'out', *short, cwd=tmp_path)
    adapted = weights(tmp_path / 'out/adapted.pth')
    assert adapted.keys() == weights(checkpoint).keys() and not same(adapted, weights(checkpoint))
    assert same(adapted, weights(tmp_path / 'out/iter_3.pth'))


@pytest.mark.parametrize(
    ('recipe', 'term'), [('tent_hcl.py', 'loss_hisnce'), ('max_squares_recipe.py', 'loss_squares')]
)
def test_the_example_methods_run(task, tmp_path, capsys, recipe, term):
    names = 'tent_hcl.py', 'max_squares.py', 'max_squares_recipe.py'
    for name, text in zip(names, examples('methods.md'), strict=True):
        (tmp_path / name).write_text(text)
    adapted = mmhcl.adapt(*task, tmp_path / 'out', method=tmp_path / recipe, iters=2)
    assert f'{term}: ' in capsys.readouterr().out
    assert not same(weights(adapted), weights(task[1]))


def test_the_example_teacher_and_signal_take_part(world, tmp_path):
    names = 'negatives.py', 'negatives_recipe.py'
    for name, text in zip(names, examples('teachers.md'), strict=True):
        (tmp_path / name).write_text(text)
    (tmp_path / 'images').mkdir()
    for path in world[2].iterdir():
        cv2.imwrite(str(tmp_path / 'images' / path.name), 255 - cv2.imread(str(path)))
    inputs = *world[:2], tmp_path / 'images'
    adapted = mmhcl.adapt(*inputs, tmp_path / 'out', method=tmp_path / names[1], iters=40)
    (row,) = json.loads((tmp_path / 'out/report.json').read_text())['teachers']
    assert row['teacher'] == 'the negatives' and row['chosen'] and row['confidence'] != 0
    scores = mmhcl.evaluate(world[0], adapted, inputs[2], world[4], against=world[1])
    assert scores['mIoU'] > scores['against']['mIoU'] + 30


def anchors(page):
    """The ids that GitHub gives a page's headings."""
    text = re.sub(r'```.*?```', '', page.read_text('utf-8'), flags=re.S)
    seen = Counter()
    for heading in re.findall(r'^#+ (.+)', text, re.M):
        words = re.sub(r'\]\(.*?\)', '', heading.strip().lower())
        name = re.sub(r'[^\w -]', '', words).replace(' ', '-')
        yield f'{name}-{seen[name]}' if seen[name] else name
        seen[name] += 1


def test_links_lead_to_a_file_and_a_heading():
    for page in [*ROOT.glob('*.md'), *ROOT.glob('docs/**/*.md'), *ROOT.glob('configs/**/*.md')]:
        for link in re.findall(r'\]\((?!https?:)([^)\s]+)\)', page.read_text('utf-8')):
            name, _, anchor = link.partition('#')
            target = page.parent / (name or page.name)
            assert target.exists(), f'{page} links to {name}'
            assert not anchor or anchor in anchors(target), f'{page} links to {link}'
