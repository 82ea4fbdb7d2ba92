"""The last release's documented examples run as written, but for those that the changelog retires.

One that today's docs still show, word for word, is run by the tests of those docs.
"""

import json
import re
import shutil
from pathlib import Path

import cv2

import mmhcl
from mmhcl import cli
from tests.helpers import ROOT, write_scenes, write_source
from tests.project.test_manual import short_runs, steps  # noqa: F401
from tests.runs import same, tool, weights

BLOCKS = json.loads((Path(__file__).parent / '18eb574/examples.json').read_text())
EXAMPLES = {page: list(steps(''.join(blocks))) for page, blocks in BLOCKS.items()}


def test_each_example_that_has_left_the_docs_is_run_here():
    shown = [step for page in EXAMPLES for step in steps((ROOT / page).read_text('utf-8'))]
    left = {
        (page, at) for page in EXAMPLES for at, x in enumerate(EXAMPLES[page]) if x not in shown
    }
    assert left == {('docs/configs.md', 0), ('docs/remember.md', 2), ('docs/teachers.md', 1)}


def test_each_tool_is_where_it_was_or_in_the_changelog():
    changelog = (ROOT / 'CHANGELOG.md').read_text('utf-8')
    names = set(re.findall(r'tools/(\w+\.(?:py|sh))', str(BLOCKS)))
    moved = {name for name in names if not (ROOT / 'tools' / name).is_file()}
    assert 'train.py' in names - moved
    for name in moved:
        listed = 'study_*' if name.startswith('study_') else Path(name).stem
        is_moved = (ROOT / 'studies' / name).is_file() and f'`{listed}`' in changelog
        assert is_moved or f'`{name}` is gone' in changelog


def test_the_config_that_adapts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = write_source('.', train_dataloader={}, train_cfg={}, optim_wrapper={})
    write_scenes('.')
    Path('adapt.py').write_text(EXAMPLES['docs/configs.md'][0])
    tool('train.py', 'adapt.py', '--work-dir', 'out', '--cfg-options', 'train_cfg.max_iters=2')
    assert not same(weights('out/adapted.pth'), weights(task[1]))


def test_a_third_site_with_a_hook_by_its_number(task, monkeypatch, short_runs):  # noqa: F811
    monkeypatch.chdir(task[0].parent)
    Path('both').mkdir()
    for name, original in zip(('model.py', 'both/adapted.pth', 'rain'), task, strict=True):
        shutil.move(original, name)
    cli.main([*EXAMPLES['docs/remember.md'][2][1:], '--cfg-options', 'custom_hooks.5.interval=3'])
    report = json.loads(Path('all/report.json').read_text())
    assert report['remembered'] and report['curves']['largest class share'][1][0] == 3


def test_a_teacher_of_ones_own(world, tmp_path):
    """Today's rule asks more of it, which the changelog says."""
    names = 'negatives.py', 'negatives_recipe.py'
    for name, text in zip(names, EXAMPLES['docs/teachers.md'], strict=True):
        (tmp_path / name).write_text(text)
    (tmp_path / 'images').mkdir()
    for path in world[2].iterdir():
        cv2.imwrite(str(tmp_path / 'images' / path.name), 255 - cv2.imread(str(path)))
    inputs = *world[:2], tmp_path / 'images'
    mmhcl.adapt(*inputs, tmp_path / 'out', method=tmp_path / names[1], iters=2)
    (row,) = json.loads((tmp_path / 'out/report.json').read_text())['teachers']
    assert row['teacher'] == 'the negatives' and row['steadiness'] > 0 and row['confidence'] != 0
