"""Files that are either whole or absent."""

import errno

import numpy as np
import pytest

from mmhcl.errors import InputError
from mmhcl.images.array_cache import ArrayCache
from mmhcl.io.atomic import atomic_path


def test_writers_of_a_shared_file_do_not_mix(tmp_path):
    path = tmp_path / 'a.txt'
    with atomic_path(path, shared=True) as first:
        first.write_text('first')
        with atomic_path(path, shared=True) as second:
            second.write_text('second')
        assert path.read_text() == 'second'
    assert path.read_text() == 'first' and list(tmp_path.iterdir()) == [path]


def test_a_full_cache_names_its_setting_and_keeps_no_part(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, 'No space left on device')

    monkeypatch.setattr('os.fsync', fail)
    with pytest.raises(InputError, match='No space left.*cache_dir'):
        ArrayCache(tmp_path).store(np.zeros(3))
    assert not list(tmp_path.iterdir())
