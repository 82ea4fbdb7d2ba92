import json

import numpy as np
import pytest
import yaml

from mmhcl.errors import InputError
from mmhcl.labels.label_maps import read_label_map
from mmhcl.labels.label_space import NO_CLASS
from tests.helpers import ROOT

CLASSES = ['Road', 'no', 'traffic light']


def read(tmp_path, text, name='map.yaml', classes=CLASSES, encoding='utf-8'):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return read_label_map(tmp_path / name, classes)


@pytest.mark.parametrize(
    'name, text',
    [
        ('map.json', '[10, 2, 10]'),
        ('map.json', '{\r\n\t"2": 10.0, "1": "2", "0": 10}'),
        ('map.json', '{"mapping": [10, 2, 10], "format_version": 1}'),
        ('map.yaml', '- 010\n- 2\n- 10\n'),
        ('map.yml', 'road: 10\nno:\N{NO-BREAK SPACE}2\nTraffic  Light: 10  # a comment'),
        ('map.yaml', 'classes: {2: off, 10: flat}\nmap: {0: flat, no: off, 2: 10}'),
    ],
)
@pytest.mark.parametrize('encoding', ['utf-8', 'utf-8-sig', 'utf-16'])
def test_every_form_gives_the_same_map(tmp_path, name, text, encoding):
    space = read(tmp_path, text, name, encoding=encoding)
    assert (space.ids, space.from_model) == ([2, 10], [1, 0, 1])
    assert space.from_file == {2: 0, 10: 1, 255: NO_CLASS, 65535: NO_CLASS}


def test_random_maps_survive_each_form(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(20):
        ids = [0, 1, *rng.integers(0, 40, rng.integers(20)).tolist()]
        classes = [f'clásse {index}' for index in range(len(ids))]
        by_name = {classes[i]: ids[i] for i in rng.permutation(len(ids))}
        for document in (ids, by_name, dict(map=dict(enumerate(ids)))):
            for name, dump in (('map.json', json.dumps), ('map.yaml', yaml.safe_dump)):
                space = read(tmp_path, dump(document), name, classes)
                assert [space.ids[index] for index in space.from_model] == ids


@pytest.mark.parametrize('word', ['null', '~', 'ignore', '255', '-1'])
def test_a_model_class_may_have_no_counterpart(tmp_path, word):
    space = read(tmp_path, f'[1, {word}, 0]')
    assert (space.names, space.from_model) == (['traffic light', 'Road'], [1, NO_CLASS, 0])


def test_the_full_form(tmp_path):
    text = """
        classes: [flat, thing, animal]
        map: [flat, thing, thing]
        remap: {7: flat, 255: animal, 0: null}
        palette: [[0, 0, 0], [9, 9, 9], [255, 0, 0]]
    """
    space = read(tmp_path, text)
    assert space.from_file == {0: NO_CLASS, 1: 1, 2: 2, 7: 0, 255: 2, 65535: NO_CLASS}
    assert (space.from_model, space.palette[2]) == ([0, 1, 1], [255, 0, 0])


@pytest.mark.parametrize(
    'name, text, message',
    [
        ('map.json', '{"0": 0, "1": 1, "2": 1, "0": 1}', "'0' appears twice"),
        ('map.yaml', 'map:\n  0: 0\n  1: 1\n  1: 0\n  2: 1', "'1' appears twice"),
        ('map.yaml', '{0: 0, road: 1, 1: 1, 2: 1}', 'mapped twice'),
        ('map.yaml', '{0: 0, 1: 1}', 'not mapped: traffic light'),
        ('map.yaml', '{1: 0, 2: 1, 3: 1}', "no class '3'"),
        ('map.yaml', '0: 0\n1: 1\n2:\n', "mapped to ''"),
        ('map.json', '[0, 1]', 'lists 2 label ids, but the model has 3'),
        ('map.json', '[0, 1, 1.5]', 'mapped to 1.5'),
        ('map.json', '[0, 1, true]', 'mapped to True'),
        ('map.json', '[0, 1, -2]', 'mapped to -2'),
        ('map.json', '[0, 0, 255]', 'fewer than two classes'),
        ('map.json', '[0,\n1, 1,]', "line 2, '1, 1,]'"),
        ('map.yaml', 'map:\n\t0: 1', 'not valid YAML.*line 2'),
        ('map.yaml', '0, 1, 1', 'expected a list'),
        ('map.yaml', '\n', 'empty'),
        ('map.yaml', '\x01\x02', 'not a text file'),
        ('map.yaml', 'flat: [0, 1]\nthing: [2]', "unknown section 'flat'"),
        ('map.yaml', 'classes: [a, b]', 'no `map`'),
        ('map.yaml', 'classes: [a, b]\nmap: [0, 1, 2]', 'label classes: 0 a, 1 b'),
        ('map.yaml', 'classes: [1, 2]\nmap: [1, 1, 2]', 'could be any'),
        ('map.yaml', 'map: [0, 1, 1]\nremap: {5: 3}', 'id 5 in `remap`'),
        ('map.yaml', 'map: [0, 1, 1]\npalette: [[0, 0, 0], [0, 0, 256]]', '2 colours'),
        ('map.yaml', 'map: [0, 1, 1]\nformat_version: 2', 'format_version is 2'),
    ],
)
def test_faults_name_the_file_and_the_cause(tmp_path, name, text, message):
    with pytest.raises(InputError, match=f'{name}: .*{message}'):
        read(tmp_path, text, name)


def test_the_shipped_map_is_the_published_one():
    space = read_label_map(ROOT / 'configs/label_maps/camvid_to_idd.yaml', list('abcdefghijk'))
    assert space.from_model == [6, 5, 4, 0, 1, 5, 4, 4, 3, 2, 2]


ALIASES = ''.join(f'a{n + 1}: &a{n + 1} [{f"*a{n}, " * 30}]\n' for n in range(5))


@pytest.mark.parametrize(
    ('name', 'text', 'limit'),
    [
        ('deep.json', '[' * 900 + ']' * 900, 'more than 8 deep'),
        ('deeper.json', '[' * 90_000, 'more than 8 deep'),
        ('deep.yaml', '[' * 900 + ']' * 900, 'more than 8 deep'),
        ('long.json', f'[0, 1, {"9" * 5000}]', 'more than 18 digits'),
        ('long.yaml', f'[0, 1, {"9" * 5000}]', 'more than 18 digits'),
        ('aliases.yaml', f'a0: &a0 [0]\n{ALIASES}', 'more than 100,000 values'),
        ('large.yaml', '- 0\n' * 100_000, 'limit of 250,000 bytes'),
    ],
    ids=lambda value: value[:12],
)
def test_limits_are_stated(tmp_path, name, text, limit):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f'{name}.*{limit}'):
        read_label_map(tmp_path / name, ['a', 'b', 'c'])
