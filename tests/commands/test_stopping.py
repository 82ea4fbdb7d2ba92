"""SIGTERM outside the training steps, and a full disk."""

import io
import multiprocessing
import pkgutil
import resource
import signal
import sys
import tempfile

import pytest

import mmhcl
from mmhcl import cli
from mmhcl.hooks.checkpoint import last_saved_run
from tests.runs import same, weights

QUICK = dict(method='tent', iters=3, resume=True, no_images=True)


def exit_code(call):
    process = multiprocessing.get_context('fork').Process(target=call)
    process.start()
    process.join()
    return process.exitcode


@pytest.mark.parametrize(
    ('moment', 'saved'),
    [
        ('mmhcl.seg.models.dense.DenseModel.probe', None),
        ('mmengine.runner.Runner.save_checkpoint', 'iter_3.pth'),
        ('mmhcl.hooks.report.build_record', 'iter_3.pth'),
    ],
)
def test_sigterm_loses_no_save_and_leaves_no_images(task, tmp_path, monkeypatch, moment, saved):
    out, temporary = tmp_path / 'out', tmp_path / 'tmp'
    temporary.mkdir()

    def adapt_until_terminated():
        stock = pkgutil.resolve_name(moment)

        def terminate(*args, **kwargs):
            assert list(temporary.glob('mmhcl-*/*.npy'))
            signal.raise_signal(signal.SIGTERM)
            return stock(*args, **kwargs)

        monkeypatch.setattr(tempfile, 'tempdir', str(temporary))
        monkeypatch.setattr(moment, terminate)
        mmhcl.adapt(*task, out, **QUICK)

    assert exit_code(adapt_until_terminated) == 128 + signal.SIGTERM
    assert getattr(last_saved_run(out / 'run'), 'name', None) == saved
    assert not list(temporary.glob('mmhcl-*')) and not list(out.rglob('.partial*'))
    if saved:
        assert same(weights(mmhcl.adapt(*task, out, **QUICK)), weights(out / 'run' / saved))


@pytest.mark.parametrize('room', [0, 300, 7000, 20_000])
def test_a_full_disk_is_one_message_whenever_it_fills(task, tmp_path, room):
    reader, writer = multiprocessing.Pipe(duplex=False)

    def adapt():
        sys.stderr = sys.stdout = io.StringIO()
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        tempfile.tempdir = None
        words = 'adapt', *task, '--out', tmp_path / 'out', '--method', 'tent', '--iters', 1
        with pytest.raises(SystemExit) as stop:
            cli.main(list(map(str, words)))
        writer.send((stop.value.code, 'Traceback' in sys.stderr.getvalue()))

    assert exit_code(adapt) == 0
    message, has_traceback = reader.recv()
    assert 'the disk is full' in message and 'the config' not in message and not has_traceback
