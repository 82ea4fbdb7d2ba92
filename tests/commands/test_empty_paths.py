"""An empty argument, as an unset variable leaves it, never stands for the working folder."""

import inspect

import pytest
from mmengine import Config

import mmhcl
from mmhcl.apis.arguments import AdaptOptions, CheckOptions
from mmhcl.seg.data.datasets import TargetImages
from mmhcl.teaching.guidance.labelled import LabelledImages
from tests.helpers import tiny_model_cfg, write_scenes

OPTIONS = dict(adapt=AdaptOptions, check=CheckOptions)


def paths_of(command):
    parameters = dict(inspect.signature(getattr(mmhcl, command)).parameters)
    if command in OPTIONS:
        parameters.update(inspect.signature(OPTIONS[command]).parameters)
    return {name: one for name, one in parameters.items() if 'PathLike' in str(one.annotation)}


@pytest.mark.parametrize('command', ['adapt', 'check', 'evaluate', 'predict'])
def test_each_empty_path_is_named_before_anything_is_read(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    needed = {name: name for name, one in paths_of(command).items() if one.default is one.empty}
    for name in paths_of(command):
        with pytest.raises(mmhcl.InputError, match=f'{name} is empty'):
            getattr(mmhcl, command)(**{**needed, name: ''})
    assert not list(tmp_path.iterdir())


def test_empty_labels_in_a_config_are_not_looked_for_in_the_working_folder(tmp_path, monkeypatch):
    images, labels = write_scenes(tmp_path, 1)
    monkeypatch.chdir(labels)
    with pytest.raises(mmhcl.InputError, match='path is empty'):
        LabelledImages('').read(TargetImages(images), Config(dict(model=tiny_model_cfg())), {})
