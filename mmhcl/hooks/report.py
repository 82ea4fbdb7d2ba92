"""The report that ends a run."""

from pathlib import Path

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmhcl.io.outputs import write_json
from mmhcl.io.paths import user_path
from mmhcl.io.seals import check_replaceable, write_sealed
from mmhcl.io.wording import tell
from mmhcl.report.choices import choose_examples
from mmhcl.report.command import LABELS_FOLDER, EvaluateCommand
from mmhcl.report.groups import strips
from mmhcl.report.page import render_page
from mmhcl.report.record import build_record
from mmhcl.student.changes import COMPARED_WINDOWS
from mmhcl.student.state import RunState

from .export import ExportHook
from .teachers import TeacherHook


@HOOKS.register_module()
class ReportHook(Hook):
    """Writes ``report.html`` and ``report.json``. It reads no labels and changes no weights.

    Args:
        out_dir: Where to write; the work directory by default.
        images: Whether the page shows pictures.
        num_windows: How many windows the source and the result are compared on.
        config: The model's own config, for the page's ``evaluate`` command. By default, the run's.
        cfg_options: The overrides that this config was given.
    """

    priority = 'VERY_LOW'  # before the export, whose file tells that the run is finished

    def __init__(
        self,
        out_dir: str | None = None,
        images: bool = True,
        num_windows: int = COMPARED_WINDOWS,
        config: str | None = None,
        cfg_options: dict | None = None,
    ) -> None:
        if num_windows < 1:
            raise ValueError(f'num_windows must be 1 or more, not {num_windows}')
        self.out_dir = out_dir
        self.images = images
        self.num_windows = num_windows
        self.config = config
        self.cfg_options = cfg_options or {}

    def before_run(self, runner: Runner) -> None:
        for name, kind in (('report.html', 'page'), ('report.json', 'report')):
            check_replaceable(user_path(self.out_dir or runner.work_dir) / name, kind)

    @master_only
    def after_train(self, runner: Runner) -> None:
        run = RunState.of(runner)
        kept_source, changes = run.is_source(), run.changes(self.num_windows)
        examples = choose_examples(changes) if self.images else {}
        record = build_record(runner, kept_source, changes, examples)

        path = user_path(self.out_dir or runner.work_dir) / 'report.html'
        write_json(path.with_suffix('.json'), record, 'report')
        command = self._command(runner, path.parent, kept_source)
        check = dict(folder=LABELS_FOLDER, command=command.from_the_report())
        shown = strips(record['groups'], run.sample) if self.images else None
        write_sealed(path, render_page(record, examples, check, shown), 'page')
        runner.logger.info(f'Wrote {path}')
        tell(f'To check the result with a few labels: {command.anywhere()}')

    def _command(self, runner: Runner, folder: Path, kept_source: bool) -> EvaluateCommand:
        """The one that scores the result on a few labels."""
        exports = [hook.out_dir for hook in runner.hooks if isinstance(hook, ExportHook)]
        command = EvaluateCommand(
            folder=folder,
            config=self.config or runner.cfg.filename,
            cfg_options=self.cfg_options,
            adapted=Path(next(filter(None, exports), runner.work_dir), 'adapted.pth'),
            source=None if kept_source else RunState.of(runner).model.source_checkpoint,
            dataset=runner.cfg.train_dataloader.dataset,
        )
        for hook in runner.hooks:
            if isinstance(hook, TeacherHook) and (labelled := hook.labelled):
                command.label_format, command.label_map = labelled.label_format, labelled.label_map
        return command
