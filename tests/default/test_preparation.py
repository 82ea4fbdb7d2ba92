"""What comes before the first step reads each image few times, and is saved."""

import collections

import numpy as np
import pytest
import torch

import mmhcl
from mmhcl.engine.loop import AdaptLoop
from mmhcl.hooks import ImitationHook
from mmhcl.seg.data import datasets
from mmhcl.seg.data.datasets import TargetImages
from mmhcl.seg.data.reader import ImageReader
from mmhcl.teaching import Teaching
from mmhcl.views import reading
from tests.helpers import write_scenes
from tests.runs import SHORT_RUNS, same, weights


@pytest.fixture
def decodes(monkeypatch):
    """Counts by file name, with the dataset's copies on disk turned off, as for a large folder."""
    counts, read = collections.Counter(), ImageReader.read

    def counting(reader, file):
        counts.update([file.name])
        return read(reader, file)

    monkeypatch.setattr(ImageReader, 'read', counting)
    monkeypatch.setattr(datasets, 'CACHE_BUDGET', 0)
    monkeypatch.setattr(datasets, 'SPARE_BUDGET', 0)
    return counts


@pytest.mark.parametrize('room', [0, 3000, 1 << 20])
def test_the_reader_gives_the_datasets_windows_and_keeps_to_its_room(
    tmp_path, monkeypatch, decodes, room
):
    monkeypatch.setattr(reading, 'CACHE_BYTES', room)
    dataset = TargetImages(write_scenes(tmp_path)[0], window_size=(20, 24))
    reader, order = reading.WindowReader(dataset), np.random.default_rng(0).integers(0, 16, 60)
    expected = [dataset[index]['inputs'] for index in order]
    decodes.clear()
    found = list(reader(order.tolist(), keep=range(16)))
    assert all(torch.equal(a, torch.tensor(b)) for a, (b, _) in zip(expected, found, strict=True))
    # Each thread may finish the window that it has begun.
    assert sum(pixels.nbytes for pixels, _ in reader._kept.values()) <= room + 4 * 1440 * bool(room)
    assert (max(decodes.values()) == 1) == (room == 1 << 20)


@pytest.mark.parametrize('moment', [(ImitationHook, 'start'), (AdaptLoop, 'run_iter')])
def test_a_run_killed_once_it_has_labels_does_not_label_again(world, tmp_path, monkeypatch, moment):
    task = *world[:2], world[3]
    options = dict(iters=4, resume=True, cfg_options=SHORT_RUNS['default'])
    unbroken = weights(mmhcl.adapt(*task, tmp_path / 'unbroken', **options))

    def kill(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*moment, kill)
        mmhcl.adapt(*task, tmp_path / 'out', **options)
    monkeypatch.delattr(Teaching, '__call__')
    assert same(weights(mmhcl.adapt(*task, tmp_path / 'out', **options)), unbroken)
    assert not same(unbroken, weights(task[1]))
    saved = torch.load(tmp_path / 'out/run/iter_4.pth', weights_only=True)['mmhcl']['hooks']
    assert saved['ImitationHook'], 'the run had no first stage to fit'
    assert [path.name for path in tmp_path.glob('out/run/*.pth')] == ['iter_4.pth']
