"""The zoo check passes a sound model, and notices each fault that it looks for."""

import json

import pytest

from mmhcl.seg.adapters import DenseOutput, dense_forward
from mmhcl.seg.models import dense
from studies import check_zoo
from studies.check_zoo import FAMILIES, QUICK, ZOO, Family, all_families, main, outcome_of
from tests.helpers import tiny_model_cfg, write_source


def test_every_family_has_a_config():
    names = all_families()
    assert {*FAMILIES, *QUICK} <= set(names)
    for name in names:
        assert list((ZOO / name).glob(FAMILIES.get(name, Family()).pattern)), name


def test_table_and_a_second_run_that_repeats_nothing(tmp_path, capsys, monkeypatch):
    arguments = ['--families', 'fastscnn', 'san', '--results', str(tmp_path / 'zoo.json')]
    assert main(arguments) == 0
    first = capsys.readouterr().out
    rows = [line.split(' | ') for line in first.splitlines()[2:]]
    assert [row[2] for row in rows] == ['passes', 'refused by name']

    monkeypatch.setattr(check_zoo, 'outcome_of', lambda *_: 'FAILS: a | b')
    assert main(arguments) == 0
    assert capsys.readouterr().out == first
    assert main([*arguments, '--again']) == 1
    assert '| FAILS: a b |' in capsys.readouterr().out
    assert json.loads((tmp_path / 'zoo.json').read_text())['format_version'] == 1


@pytest.mark.parametrize(
    'spoil, message',
    [
        (lambda output: DenseOutput(1.005 * output.logits, output.features), 'logits differ'),
        (lambda output: DenseOutput(*(x.detach() + 0 * x for x in output)), 'gradients have'),
    ],
)
def test_faults_are_noticed(spoil, message, tmp_path, monkeypatch):
    config, _ = write_source(tmp_path)
    monkeypatch.setattr(dense, 'dense_forward', lambda *inputs: spoil(dense_forward(*inputs)))
    assert message in outcome_of(config, Family(crop=32), 'hcl')


def test_missing_package_is_named(tmp_path):
    imports = dict(imports=['absent_backbones.models'])
    config, _ = write_source(tmp_path, tiny_model_cfg(), custom_imports=imports)
    assert outcome_of(config, Family(), 'hcl') == 'needs absent_backbones'
