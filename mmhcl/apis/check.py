"""``mmhcl check``: how good the model seems to be, and the default recipe up to its decision."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import torch
from mmengine import Config, DefaultScope
from mmengine.registry import HOOKS

from mmhcl.engine.launch import choose_device
from mmhcl.engine.loop import build_dataset
from mmhcl.errors import InputError, building
from mmhcl.hooks.teachers import TeacherHook
from mmhcl.images.finding import by_subfolder
from mmhcl.io.outputs import check_destinations, write_json
from mmhcl.io.paths import PathLike, refusing_empty_paths, user_path
from mmhcl.io.seals import write_sealed
from mmhcl.io.stopping import stopping_cleanly
from mmhcl.io.wording import abridge, say
from mmhcl.report.check_page import Pictures, check_lines, render_check
from mmhcl.report.choices import suggest_images
from mmhcl.report.groups import strips
from mmhcl.seg.data.datasets import TargetImages
from mmhcl.student.lineage import BEGUN
from mmhcl.student.origin import Origin
from mmhcl.student.remembering.looks import has_sites
from mmhcl.student.segmentor import AdaptiveSegmentor
from mmhcl.teaching import Teaching
from mmhcl.teaching.apart import TeachingApart
from mmhcl.teaching.decision import doubts
from mmhcl.teaching.findings import Findings, leading
from mmhcl.teaching.guidance.user_labels import UserLabels
from mmhcl.teaching.plan import make_plan
from mmhcl.teaching.shifts import describe_shift, describe_shifts
from mmhcl.views import TargetSample

from .arguments import CheckOptions
from .configuring import configure_run, crop_size, load_recipe
from .estimating import Examined, Examiner, Folder, open_model, rank
from .evaluate import find_some
from .label_options import set_labels
from .options import apply_options, split_options
from .resources import plan_memory, shrinking
from .source import Source
from .teaching_options import pin_prior, set_teaching, teacher_settings
from .to_label import export_masks, kind_of_drafts

FORMAT_VERSION = 1


@stopping_cleanly()
@refusing_empty_paths
def check(
    config: PathLike,
    checkpoint: PathLike,
    images: PathLike,
    *,
    json: PathLike | None = None,
    html: PathLike | None = None,
    to_label: PathLike | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Estimate the mIoU, and say how the images have shifted and what :func:`adapt` would do.

    Nothing is trained. The result is printed, returned, and written to any ``json`` or ``html``.
    ``to_label`` names a file for the model's masks of the images to label next: COCO JSON if
    it ends in ``.json``, or else a zip file for CVAT.
    The ``options`` are those of :class:`CheckOptions`.
    """
    asked = CheckOptions(**options)
    source_options, run_options = split_options(asked.cfg_options or {})
    source = Source.open(config, checkpoint, source_options)
    rivals = [
        Source.open(own or config, weights, {} if own else source_options)
        for own, weights in asked.rivals
    ]
    inputs = [config, checkpoint, images, asked.ignore_mask, asked.profile, asked.labels]
    inputs += [asked.label_map, *(path for pair in asked.rivals for path in pair)]
    drafts = {} if to_label is None else {kind_of_drafts(to_label): to_label}
    check_destinations(dict(check=json, page=html, **drafts), inputs)
    task = _Check.plan(source, rivals, images, asked)
    apply_options(cfg := task.cfg, run_options)

    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        device, targets = choose_device(asked.device), build_dataset(cfg, crop_size(cfg))
        pin_prior(cfg)
        plan_memory(cfg, targets, device, asked.max_memory)
        found, shown = shrinking(lambda: task.run(targets, device), cfg, device, asked.max_memory)
    today = datetime.date.today().isoformat()
    names = dict(date=today, folder=str(images), checkpoint=str(checkpoint))
    result = dict(format_version=FORMAT_VERSION, **names, **found)
    if to_label is not None:
        suggested = result['suggested_images']
        export_masks(source.cfg, checkpoint, targets, suggested, [user_path(to_label)], device)
    for line in check_lines(result):
        say(line)
    if html is not None:
        page = render_check(result, shown, targets.metainfo['palette'])
        write_sealed(user_path(html), page, 'page')
    if json is not None:
        write_json(user_path(json), result, 'check')
    return result


@dataclass
class _Check:
    asked: CheckOptions
    cfg: Config
    source: Source
    rivals: Sequence[tuple[Source, Config]]
    folder: Folder
    subfolders: Mapping[str, Folder]

    @classmethod
    def plan(
        cls, source: Source, rivals: Sequence[Source], images: PathLike, asked: CheckOptions
    ) -> '_Check':
        names = [file.name for file in find_some(images, asked.ignore_mask)]
        folder, parts = Folder.of(names, asked.sample, asked.seed), by_subfolder(names)
        subfolders = {
            name: Folder.of(own, asked.sample, asked.seed)
            for name, own in (parts.items() if asked.by_folder else ())
        }

        def configure(model: Source, only: Sequence[str] | None) -> Config:
            dataset = dict(asked.dataset(images), copies=False, only=only)
            return configure_run(model, dataset, load_recipe('default'), None, asked.seed)

        drawn = [name for one in (folder, *subfolders.values()) for name in one.drawn]
        cfg = configure(source, drawn if asked.quick and not asked.labels else None)
        set_teaching(cfg, asked)
        set_labels(cfg, asked, source)
        others = [(rival, configure(rival, folder.drawn)) for rival in rivals]
        classes = list(cfg.train_dataloader.dataset.metainfo.classes)
        for rival, own in others:
            if (theirs := list(own.train_dataloader.dataset.metainfo.classes)) != classes:
                raise InputError(
                    f'{rival.checkpoint} has other classes than {source.checkpoint}, or another '
                    f'order: {abridge(theirs, 20)}, against {abridge(classes, 20)}.'
                )
        return cls(asked, cfg, source, others, folder, subfolders)

    def run(self, targets: TargetImages, device: torch.device) -> tuple[dict, Pictures]:
        with building('the teachers'):
            hook: TeacherHook = HOOKS.build(teacher_settings(self.cfg))
        hook.take_profile(classes := targets.metainfo['classes'], targets.channels)
        model, sample = open_model(self.cfg, targets, device)
        labels = self._read_labels(hook, model, targets)
        result: dict[str, Any] = dict(doubts=[])
        if not self.asked.quick:
            result = _decide(hook.teaching, model, sample, self.asked.history)

        examine = Examiner(hook.teaching.prior, hook.teaching.profile, self.asked.sample)
        is_foreign = doubts.SUBJECT in result['doubts'] and not self.asked.despite_doubts
        own = None if is_foreign else examine(model, sample, self.folder, labels)
        worst, folders = own.doubted() if own else [], []
        for name, folder in self.subfolders.items():
            found = examine(model, sample, folder)
            folders.append(dict(name=name, images=folder.size, estimate=found and found.record()))
        estimate = own and own.record(labels.space.names if labels else classes)
        shown = (name for name in self.folder.drawn if not own or name in own.reading.names)
        result.setdefault('suggested_images', suggest_images(shown))
        return dict(
            result,
            estimate=estimate,
            worst_images=[dict(name=one.name, error=one.error) for one in worst],
            ranking=self._rank(own, examine, device) if own and self.rivals else [],
            folders=folders,
            fail_below=self.asked.fail_below,
            failed=self._failed([dict(name='all', estimate=estimate), *folders]),
            images=dict(used=len(targets.files), skipped=targets.skipped),
        ), Pictures(worst, strips(result.get('groups', ()), sample))

    def _read_labels(
        self, hook: TeacherHook, model: AdaptiveSegmentor, targets: TargetImages
    ) -> UserLabels | None:
        """Those that the checkpoint was trained on can't test it."""
        if hook.labelled is None:
            return None
        labels = hook.labelled.read(targets, self.cfg, model.source_meta, model.dense.segmentor)
        if labels.known:
            say(f'Left out, since the checkpoint was trained on them: {abridge(labels.known)}.')
        fair = {name: one for name, one in labels.windows.items() if name not in labels.known}
        return replace(labels, windows=fair)

    def _rank(self, own: Examined, examine: Examiner, device: torch.device) -> list[dict]:
        def names(source: Source) -> dict:
            paths = dict(checkpoint=str(source.checkpoint), config=str(source.config))
            return dict(paths, is_own=source is self.source)

        others = []
        for rival, cfg in self.rivals:
            model, sample = open_model(cfg, build_dataset(cfg, crop_size(cfg)), device)
            like = own if rival.config == self.source.config else None
            found = examine(model, sample, self.folder, like=like, members=own.survey.members)
            if found is None:
                raise InputError(f'Under {rival.config}, the images are blank or unlike the site.')
            others.append((names(rival), found))
        return rank((names(self.source), own), others)

    def _failed(self, rows: Sequence[dict]) -> list[str]:
        if (least := self.asked.fail_below) is None:
            return []
        return [x['name'] for x in rows if not x['estimate'] or x['estimate']['mIoU'] < least]


def _decide(
    teaching: Teaching, model: AdaptiveSegmentor, sample: TargetSample, history: bool
) -> dict[str, Any]:
    findings, targets = Findings(), sample.dataset
    classes, origin = targets.metainfo['classes'], Origin.behind(model) if history else None
    origin = origin if origin and origin.spares_frozen(model) else None
    if origin:
        model.load_state_dict(origin.weights)
        findings.note(BEGUN)
    if apart := TeachingApart.of(teaching, sample, findings):
        plans = [plan for _, plan in apart.plans(model.dense, classes)]
        findings.adopt_groups(apart.grouping, plans, apart.grouping.members)
        plan, usable = leading(plans), sample.among(list(chain(*apart.grouping.members)))
        shifted, shift = describe_shifts(plans)
    else:
        trial = teaching.examine(model.dense, sample, classes)
        findings.adopt(plan := make_plan(teaching.policy, trial.evidence))
        (shifted, shift), usable = describe_shift(plan), trial.sample
    if origin:
        model.init_weights()
        shift.insert(0, 'This is against the original that your checkpoint was adapted from.')

    again = [] if origin or has_sites(model.source_meta) else doubts.of_source(model.source_meta)
    moved = doubts.of_shares(classes, *plan.shares)
    foreign = [doubts.SUBJECT] if doubts.SUBJECT in plan.doubts else []
    return dict(
        shifted=shifted,
        shift=shift,
        course=plan.course,
        statistics='target' if plan.moves_statistics else 'source',
        scale=findings.scale,
        prior=findings.prior,
        forecast=findings.forecast,
        reasons=findings.reasons,
        doubts=list(dict.fromkeys([*again, *findings.doubts, *foreign, *moved])),
        groups=findings.groups,
        from_origin=origin is not None,
        teachers=findings.teachers,
        evidence=findings.evidence,
        suggested_images=suggest_images(map(targets.name, usable.indices)),
    )
