"""Every ``mmhcl`` command and Python block of the README and the guide, as written and in order.

Each page runs in a folder of its own. When a page starts to use another file, add it to ``INPUTS``.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import mmhcl
from mmhcl import cli
from mmhcl.recipes import DEFAULT
from tests.helpers import ROOT
from tests.runs import SHORT_RUNS
from tests.world import COLOURS

# The pages' names for files, and the part of `tiny_files` that each gets a copy of.
INPUTS = {
    'model.py': 'config',
    'model.pth': 'checkpoint',
    'image.png': 'one_image',
    'images': 'new_images',
    'labels': 'labels',
    'new_site/images': 'new_images',
    'new_site/labels': 'few_labels',
    'new_site/test/images': 'new_images',
    'new_site/test/labels': 'labels',
    'old_site/images': 'old_images',
    'old_site/labels': 'labels',
}
# What each command must leave in its --out.
OUTPUTS = dict(adapt=['adapted.pth', 'report.html'], predict=['masks/0.png', 'overlays/0.jpg'])
SHELLS = ('bash', 'sh', 'shell', 'console')
_CODE = re.compile(r'^ *```(\w*)\n(.*?)^ *```|`(mmhcl \w+ [^`]+)`', re.M | re.S)


def steps(text):
    """A page's Python blocks, as text, and its commands, as lists of words.

    A command counts whether it is in a block or in a sentence, unless a sentence only names it, as
    in `mmhcl adapt --resume`.
    """
    for language, block, inline in _CODE.findall(text):
        if language == 'python':
            yield block
        elif inline and not inline.split()[2].startswith('-'):
            yield shlex.split(inline)
        elif language in SHELLS:
            lines = block.replace('\\\n', ' ').splitlines()
            commands = [
                line for line in lines if re.search(r'(^|[\s;&|])mmhcl ', line.split('#')[0])
            ]
            yield from (shlex.split(line, comments=True) for line in commands)


@pytest.fixture(scope='module')
def tiny_files(world, tmp_path_factory):
    config, checkpoint, light, dark, labels = world
    folder = tmp_path_factory.mktemp('manual')
    pipeline = [dict(type='LoadImageFromFile'), dict(type='PackSegInputs')]
    (folder / 'model.py').write_text(f'{config.read_text()}test_pipeline = {pipeline}\n')
    (folder / 'few').mkdir()
    for index in range(5):
        shutil.copy(labels / f'{index}.png', folder / 'few')
    return dict(
        config=folder / 'model.py',
        checkpoint=checkpoint,
        one_image=dark / '0.png',
        new_images=dark,
        old_images=light,
        labels=labels,
        few_labels=folder / 'few',
    )


@pytest.fixture
def short_runs(monkeypatch):
    """Give ``adapt`` and ``check`` the options of a short run, behind the page's back."""

    def shorten(command, **length):
        def run(*inputs, **options):
            short = SHORT_RUNS.get(options.get('method', 'default'), {})
            options['cfg_options'] = {**short, **(options.get('cfg_options') or {})}
            return command(*inputs, **options | length)

        return run

    monkeypatch.setattr(mmhcl, 'adapt', shorten(mmhcl.adapt, iters=4))
    monkeypatch.setattr(mmhcl, 'check', shorten(mmhcl.check))


@pytest.mark.parametrize('page', ['README.md', 'docs/guide.md'])
def test_a_page_runs_as_written(page, tiny_files, short_runs, tmp_path, monkeypatch, capsys):
    for name, part in INPUTS.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (shutil.copytree if tiny_files[part].is_dir() else shutil.copy)(
            tiny_files[part], tmp_path / name
        )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(DEFAULT['custom_hooks'][0], 'prior', COLOURS)  # a profile needs one
    monkeypatch.setattr('mmhcl.apis.profile.PRIOR', COLOURS)
    variables, commands = {}, set()
    for step in steps((ROOT / page).read_text('utf-8')):
        if isinstance(step, str):
            exec(compile(step, page, 'exec'), variables)
            continue
        assert step[0] == 'mmhcl', f'{page} has a command inside another: {shlex.join(step)}'
        cli.main(step[1:])
        assert capsys.readouterr().out, f'{shlex.join(step)} said nothing'
        for name in OUTPUTS.get(step[1], ()):
            assert Path(step[step.index('--out') + 1], name).is_file()
        commands.add(step[1])
    assert {'adapt', 'evaluate'} <= commands


def test_steps_are_found_in_blocks_and_in_sentences():
    text = (
        'Run `mmhcl check`, `mmhcl adapt --resume` or `mmhcl check a\nb c`.\n'
        '```bash\npip install .  # for mmhcl itself\nmmhcl adapt "a b" \\\n  --out c  # so\n```\n'
        '```text\nmmhcl said\n```\n```python\nimport mmhcl\n```\n'
    )
    assert list(steps(text)) == [
        ['mmhcl', 'check', 'a', 'b', 'c'],
        ['mmhcl', 'adapt', 'a b', '--out', 'c'],
        'import mmhcl\n',
    ]
