import gc
import os

import pytest
import torch

from tests import GPU
from tests.helpers import write_scenes, write_source
from tests.world import make_world

torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    for item in items:
        if 'gpu' in item.keywords and GPU != 'cpu' and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason='needs a CUDA device'))


def pytest_collection_finish():
    """Collecting garbage among all that the stack has imported would take much of a test's time."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture
def tmp_path(tmp_path):
    """One folder further from other tests', whose archives of drafts would be found."""
    (tmp_path / 'own').mkdir()
    return tmp_path / 'own'


@pytest.fixture
def task(tmp_path):
    """The config, checkpoint and image folder of a tiny adaptation."""
    return *write_source(tmp_path / 'model'), write_scenes(tmp_path / 'target')[0]


@pytest.fixture(scope='session')
def world(tmp_path_factory):
    return make_world(tmp_path_factory.mktemp('world'), 'BN')


@pytest.fixture(scope='session', autouse=True)
def no_drafts_in_the_users_home(tmp_path_factory):
    os.environ['XDG_STATE_HOME'] = str(tmp_path_factory.mktemp('state'))


@pytest.fixture(autouse=True)
def own_drafts(tmp_path_factory, monkeypatch):
    """Tests share images, and one's drafts are not another's."""
    monkeypatch.setenv('XDG_STATE_HOME', str(tmp_path_factory.mktemp('state')))


@pytest.fixture(autouse=True)
def unformatted_configs(monkeypatch):
    """mmengine's yapf passes over each config would take most of a tiny run's time."""
    for module in ('mmengine.config.config', 'yapf.yapflib.yapf_api'):  # by mmengine's version
        monkeypatch.setattr(f'{module}.FormatCode', lambda text, **_: (text, False), raising=False)
