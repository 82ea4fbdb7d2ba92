"""What release 1f1b9e9 let users write still means the same. Later releases may only add."""

import json
from pathlib import Path

import pytest
from mmengine import Config

import mmhcl
from mmhcl.apis.plan import load_recipe
from tests.helpers import ROOT
from tests.release import surface

PINNED = json.loads((Path(__file__).parent / '1f1b9e9/surface.json').read_text())
COMMANDS = list(dict.fromkeys(flag.split()[0] for flag in PINNED['flags']))


def breaks(old, new):
    """The arguments that would break a call written for ``old``."""

    def positional(words):
        stars = [at for at, word in enumerate(words) if word.startswith('*')]
        return words[: min(stars, default=len(words))]

    lost = [word for word in old if word not in new and word != '*']
    moved = [a for a, b in zip(positional(old), [*positional(new), *old], strict=False) if a != b]
    moved += [word for word in positional(old) if word not in positional(new)]
    required = [word for word in new if word not in old and '=' not in word and word[0] != '*']
    return sorted({*lost, *moved, *required})


@pytest.mark.parametrize(
    ('new', 'broken'),
    [
        ('a b=1 e=3 * d=0 c=2', []),
        ('a b=2 * c=2', ['b=1']),
        ('a e=3 b=1 * c=2', ['b=1']),
        ('a * b=1 c=2', ['b=1']),
        ('a b=1 * d', ['c=2', 'd']),
    ],
)
def test_only_optional_arguments_at_the_end_may_be_added(new, broken):
    assert breaks(['a', 'b=1', '*', 'c=2'], new.split()) == broken


@pytest.mark.parametrize('name', PINNED['names'])
def test_a_public_name_keeps_its_arguments(name):
    assert not breaks(PINNED['names'][name], surface.arguments(surface.find(name)))


@pytest.mark.parametrize('name', PINNED['registered'])
def test_a_registered_name_keeps_its_arguments(name):
    assert not breaks(PINNED['registered'][name], surface.registered()[name])


@pytest.mark.parametrize('command', COMMANDS)
def test_a_command_keeps_its_flags(command):
    old = {flag: v for flag, v in PINNED['flags'].items() if flag.split()[0] == command}
    new = surface.flags_of(command, ROOT)
    for flag, settings in old.items():
        assert {**new[flag], 'choices': None} == {**settings, 'choices': None}, flag
        assert not new[flag]['choices'] or settings['choices'], flag
        assert not new[flag]['choices'] or set(settings['choices']) <= set(new[flag]['choices'])
    subcommands = {flag.rpartition(' ')[0] for flag in old}
    added = [flag for flag in new.keys() - old if flag.rpartition(' ')[0] in subcommands]
    assert not [flag for flag in added if new[flag]['required']]


@pytest.mark.parametrize('name', PINNED['recipes'])
def test_a_number_in_custom_hooks_addresses_the_same_hook(name):
    old, new = PINNED['recipes'][name]['custom_hooks'], load_recipe(name)['custom_hooks']
    assert [hook['type'] for hook in new[: len(old)]] == [hook['type'] for hook in old]


@pytest.mark.parametrize('name', PINNED['recipes'])
def test_a_recipe_keeps_its_settings(name):
    """Once the default moves on, the release's is ``default-v1``."""
    kept = f'{name}-v1' if f'{name}-v1' in mmhcl.recipes.RECIPES else name
    assert json.loads(json.dumps(load_recipe(kept))) == PINNED['recipes'][name]


def test_a_runs_config_keeps_its_keys(task, tmp_path):
    mmhcl.adapt(*task, tmp_path / 'out', method='hcl', iters=1)
    keys = surface.keys(Config.fromfile(tmp_path / 'out/config.py').to_dict())
    assert not set(PINNED['config']['keys']) - set(keys)


def test_configs_and_tools_stay_where_they_were():
    paths = [path for paths in PINNED['files'].values() for path in paths]
    assert not [path for path in paths if not (ROOT / path).is_file()]
