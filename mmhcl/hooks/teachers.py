"""Choosing teachers, or none, before training, and having them label the target."""

import math
from collections.abc import Sequence

import torch
from mmengine.registry import DATASETS, HOOKS, MODELS
from mmengine.runner import Runner

from mmhcl.errors import InputError, building
from mmhcl.io.paths import user_path
from mmhcl.priors import PriorUnavailable
from mmhcl.recipes import PRIOR, RULE
from mmhcl.student.new_classes import check_rows
from mmhcl.student.state import RunState
from mmhcl.teaching import Supervision, Teaching
from mmhcl.teaching.apart import TeachingApart
from mmhcl.teaching.grouping import check_mode
from mmhcl.teaching.guidance.labelled import LabelledImages
from mmhcl.teaching.guidance.user_labels import UserLabels
from mmhcl.teaching.plan import Policy
from mmhcl.teaching.profile import Profile, read_profile
from mmhcl.views import source_view

from .base import StatefulHook

TEACHERS = (
    dict(restore='norms', mixes=True),
    dict(norm_amount=1.0, norm_depth=0.4),
    dict(restore='norms', mixes=True, norm_amount=1.0, norm_depth=0.4),
    dict(restore='inputs', fallback=True),
)
SIGNALS = tuple(
    dict(type=f'{name}Signal') for name in ('Steadiness', 'Certainty', 'Coherence', 'Accord')
)
REFINER = dict(type='ProbeRefiner')


@HOOKS.register_module()
class TeacherHook(StatefulHook):
    """Labels the target before training, or ends the run if no teacher beats the source.

    Args:
        teachers: Configs of the candidates, each a :class:`SourceTeacher` by default.
        min_support: The mIoU by which the low end of the best forecast must clear the rule's
            floor. With None, every candidate teaches, despite any doubt.
        scales: The scales that labels are averaged over, mirrored too if the model's view flips.
        balance: Probabilities are divided by their class's share to this power, which keeps
            rare and thin classes alive.
        num_batches: How many batches of four crops the candidates are fitted and judged on.
        view: The ``crop_size`` and ``scale_range`` of those crops; by default the model's. They
            should be the source's in training, or a change of scale or of framing passes for a
            shift.
        signals: Configs of the :class:`Signal` classes that judge the candidates.
        rule: Config of what decides from their evidence: a :class:`FittedRule`.
        prior: Config of a :class:`Prior`, or None.
        refiner: Config of what improves the labels where there is a prior, or None.
        scale: The factor that brings the images to the source's scale. With None, it is searched.
        labelled: Config of the :class:`LabelledImages` among the run's. Without it, no label is
            read.
        moves_statistics: Whether the student takes the target's norm statistics; by default if
            its teachers have them.
        despite_doubts: Whether to train although the images seem to show another subject, and to
            hand over a model that has lost a class.
        edges: How far the labels' borders are drawn towards the edges in the images, from 0 to 1.
        profile: The path of a profile of the source's site, as ``mmhcl profile`` writes it.
        groups: How a folder of several looks is split, so that each has its own teacher: by a
            ``'search'``, by its ``'subfolders'``, or ``'none'``.
    """

    priority = 'VERY_HIGH'  # while the model is still the source
    takes_source_view = True  # `mmhcl adapt` fills in ``view``

    def __init__(
        self,
        teachers: Sequence[dict] = TEACHERS,
        min_support: float | None = 0.0,
        scales: Sequence[float] = (1.0, 1.4),
        balance: float = 0.4,
        num_batches: int = 12,
        view: dict | None = None,
        signals: Sequence[dict] = SIGNALS,
        rule: dict = RULE,
        prior: dict | None = PRIOR,
        refiner: dict | None = REFINER,
        scale: float | None = None,
        labelled: dict | None = None,
        moves_statistics: bool | None = None,
        despite_doubts: bool = False,
        edges: float = 0.5,
        profile: str | None = None,
        groups: str = 'search',
    ) -> None:
        super().__init__()
        check_scale(scale)
        check_mode(groups)
        self.profile = profile
        self.labelled = build_labelled(labelled) if labelled else None
        self.teaching = Teaching(
            teachers=teachers,
            policy=Policy(MODELS.build(rule), min_support, moves_statistics, despite_doubts),
            scales=scales,
            balance=balance,
            num_batches=num_batches,
            view=source_view(view),
            signals=[MODELS.build(signal) for signal in signals],
            prior=prior,
            refiner=refiner,
            scale=scale,
            edges=edges,
            groups=groups,
        )

    def before_train(self, runner: Runner) -> None:
        run = RunState.of(runner)
        run.heeds_doubts = self.teaching.policy.heeds_doubts
        run.prior, run.profile = self.teaching.prior, self.profile
        super().before_train(runner)

    def start(self, runner: Runner) -> None:
        run = RunState.of(runner)
        if not run.max_iters:  # other hooks would change the model, and nothing would check that
            run.findings.note('With no iterations nothing is taught, so the source is kept.')
            run.supervise(None)
            return
        if run.model.added:
            check_rows(run)
        # Labelling may cost as much as training, whose steps are each three forward passes.
        budget = 3 * math.prod(run.model.view.crop_size) * run.max_iters * run.batch_size
        model, labels = run.model, self._read_labels(runner)
        self.take_profile(model.class_info['classes'], run.sample.dataset.channels)
        task = model.class_info['classes'], budget, run.findings
        if apart := TeachingApart.of(self.teaching, run.sample, run.findings, labels is not None):
            run.supervise(apart(model.dense, *task))
        else:
            run.supervise(self.teaching(model.dense, run.sample, *task, labels))

    def resume(self, runner: Runner, state: dict) -> None:
        run, has_labels = RunState.of(runner), state.get('maps')
        if run.max_iters:
            labels = self._read_labels(runner, resuming=True)
            check_same_labels(labels, run.findings.labels, runner.work_dir)
        run.supervise(Supervision.from_state_dict(state, run.sample.device) if has_labels else None)

    def state(self, runner: Runner) -> dict:
        supervision = RunState.of(runner).supervision
        return supervision.state_dict() if supervision else {}

    def take_profile(self, classes: Sequence[str], bands: int) -> None:
        """Give the teaching any profile."""
        if self.profile:
            self.teaching.profile = open_profile(self.profile, classes, bands, self.teaching.prior)

    def _read_labels(self, runner: Runner, resuming: bool = False) -> UserLabels | None:
        if self.labelled is None:
            return None
        run = RunState.of(runner)
        model = run.model.source_meta, run.model.dense.segmentor
        return self.labelled.read(run.sample.dataset, runner.cfg, *model, resuming)


def open_profile(path: str, classes: Sequence[str], bands: int, prior: dict | None) -> Profile:
    """Read it, and stop unless it suits the run's classes, images and prior."""
    profile, cpu = read_profile(user_path(path)), torch.device('cpu')
    profile.check_model(path, classes, bands)
    with torch.random.fork_rng(devices=[]):
        encoder = MODELS.build(prior) if prior else None
        try:
            if encoder:
                encoder.load(cpu)
        except PriorUnavailable as error:
            raise InputError(f'The profile {path} needs its prior. {error}') from error
        profile.check_prior(path, encoder, cpu)
    return profile


def build_labelled(config: dict) -> LabelledImages:
    with building('the labelled images'):
        return DATASETS.build({'type': LabelledImages, **config})


def check_same_labels(labels: UserLabels | None, record: dict | None, folder: object) -> None:
    """Stop unless a run that has this ``record`` of its labels would go on with the same."""
    if (labels and labels.fingerprint) != (record and record['fingerprint']):
        raise InputError(
            f'Cannot resume the run in {folder}: its labels differed. Restore them, or start '
            'afresh with --overwrite or in another folder.'
        )


def check_scale(scale: float | None) -> None:
    if scale is not None and not (isinstance(scale, int | float) and 0.05 <= scale <= 8):
        raise InputError(f'The scale must be a number between 0.05 and 8, not {scale!r}.')
