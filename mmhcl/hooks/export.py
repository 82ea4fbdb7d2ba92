"""The checkpoint that users deploy."""

import torch
from mmengine.dist import barrier, is_main_process
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmhcl.estimation.reading import teaching_of
from mmhcl.io.checkpoint import file_sha256
from mmhcl.io.paths import user_path
from mmhcl.io.seals import check_replaceable, sealed_path
from mmhcl.student.remembering.looks import has_sites
from mmhcl.student.state import RunState
from mmhcl.teaching.decision import doubts
from mmhcl.version import __version__

FORMAT_VERSION = 1


@HOOKS.register_module()
class ExportHook(Hook):
    """Writes ``adapted.pth``: the stock model's weights, the source's meta, and any origin.

    The file gets its name only once a fresh model has loaded it, and predicts as the run's does.

    Args:
        out_dir: Where to write; the work directory by default.
    """

    priority = 'LOWEST'  # the file's presence tells that the run is finished

    def __init__(self, out_dir: str | None = None) -> None:
        self.out_dir = out_dir

    def before_run(self, runner: Runner) -> None:
        check_replaceable(user_path(self.out_dir or runner.work_dir) / 'adapted.pth', 'weights')

    def after_train(self, runner: Runner) -> None:
        if is_main_process():
            self._export(runner)
        barrier()  # any rank may go on to read the file

    def _export(self, runner: Runner) -> None:
        run = RunState.of(runner)
        changed = not run.is_source()
        record = dict(
            format_version=FORMAT_VERSION,
            version=__version__,
            source_sha256=run.model.source_sha256,
            images_fingerprint=run.sample.dataset.fingerprint,
            adapted=changed or bool(doubts.of_source(run.model.source_meta)),
            teaching=run.teaching if changed else teaching_of(run.model.source_meta),
        )
        meta = run.model.source_meta
        if not changed and has_sites(meta):  # training without remembering voids them
            record['sites'] = meta['mmhcl']['sites']
        record.update(run.record)
        if labelled := _labelled_images(run, changed):
            record['labelled_images'] = labelled
        dataset_meta = meta['dataset_meta'] if isinstance(meta.get('dataset_meta'), dict) else {}
        checkpoint = dict(
            meta={**meta, 'dataset_meta': dataset_meta | run.model.class_info, 'mmhcl': record},
            state_dict={key: v.cpu().contiguous() for key, v in run.model.state_dict().items()},
            **run.attachments,
        )
        path = user_path(self.out_dir or runner.work_dir) / 'adapted.pth'
        with sealed_path(path, 'weights') as scratch:
            with open(scratch, 'wb') as file:
                torch.save(checkpoint, file)
            run.model.check_export(scratch, next(run.sample.batches(1, size=1)).images)
        runner.logger.info(f'Wrote {path}')


def _labelled_images(run: RunState, changed: bool) -> list[str]:
    """The hashes of the images whose labels the weights have seen, in this run or before."""
    earlier = run.model.source_meta.get('mmhcl')
    known = earlier.get('labelled_images', ()) if isinstance(earlier, dict) else ()
    names = set((run.findings.labels or {}).get('images', ()) if changed else ())
    files = (file for file in run.sample.dataset.files if file.name in names)
    return sorted({*known, *(file_sha256(file.path) for file in files)})
