"""``mmhcl check``: the default recipe, up to its decision."""

from typing import Any

import torch
from mmengine import Config, DefaultScope
from mmengine.registry import HOOKS, MODELS
from mmengine.runner import set_random_seed

from mmhcl.engine.launch import choose_device
from mmhcl.engine.loop import build_dataset, impose
from mmhcl.errors import building
from mmhcl.hooks.teachers import TeacherHook
from mmhcl.io.outputs import check_destinations, write_json
from mmhcl.io.paths import PathLike, refusing_empty_paths, user_path
from mmhcl.io.stopping import stopping_cleanly
from mmhcl.io.wording import say
from mmhcl.limits import PREPARATION, Limits
from mmhcl.report.choices import suggest_images
from mmhcl.seg.data.datasets import TargetImages
from mmhcl.student.remembering.looks import has_sites
from mmhcl.teaching.decision import doubts
from mmhcl.teaching.findings import Findings
from mmhcl.teaching.plan import make_plan
from mmhcl.teaching.shifts import describe_shift
from mmhcl.views import TargetSample

from .arguments import CheckOptions
from .configuring import configure_run, crop_size, load_recipe
from .options import apply_options, split_options
from .resources import plan_memory, shrinking
from .source import Source
from .teaching_options import pin_prior, set_teaching, teacher_settings
from .to_label import export_masks, kind_of_drafts

FORMAT_VERSION = 1
COURSES = dict(
    keep='keep your checkpoint as it is',
    safe="train on the source's own labels, repaired",
    bold='train on the labels of teachers that see the images corrected',
)


@stopping_cleanly()
@refusing_empty_paths
def check(
    config: PathLike,
    checkpoint: PathLike,
    images: PathLike,
    *,
    json: PathLike | None = None,
    to_label: PathLike | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Say whether the images have shifted, how, and which course :func:`adapt` would take.

    Nothing is trained. The result is printed, returned, and written to ``json`` if that is given.
    ``to_label`` names a file for the model's masks of the images to label next: COCO JSON if
    it ends in ``.json``, or else a zip file for CVAT.
    The ``options`` are those of :class:`CheckOptions`.
    """
    asked = CheckOptions(**options)
    source_options, run_options = split_options(asked.cfg_options or {})
    source = Source.open(config, checkpoint, source_options)
    dataset = dict(asked.dataset(images), copies=False)
    cfg = configure_run(source, dataset, load_recipe('default'), None, asked.seed)
    set_teaching(cfg, asked)
    apply_options(cfg, run_options)
    inputs = [config, checkpoint, images, asked.ignore_mask, asked.profile]
    drafts = {} if to_label is None else {kind_of_drafts(to_label): to_label}
    check_destinations(dict(check=json, **drafts), inputs)

    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        device, targets = choose_device(asked.device), build_dataset(cfg, crop_size(cfg))
        pin_prior(cfg)
        plan_memory(cfg, targets, device, asked.max_memory)
        result = shrinking(lambda: _judge(cfg, targets, device), cfg, device, asked.max_memory)
    if to_label is not None:
        names = result['suggested_images']
        export_masks(source.cfg, checkpoint, targets, names, [user_path(to_label)], device)
    say(f'Shift: {" ".join(result["shift"])}')
    say(' '.join([f'Course: {result["course"]}.', *result['reasons']]))
    say(f'mmhcl adapt would {COURSES[result["course"]]}.')
    say(f'To label next: {", ".join(result["suggested_images"])}')
    for doubt in result['doubts']:
        say(f'Doubt: {doubt}')
    if json is not None:
        write_json(user_path(json), result, 'check')
    return result


def _judge(cfg: Config, targets: TargetImages, device: torch.device) -> dict[str, Any]:
    seed, findings = cfg.randomness.seed, Findings()
    set_random_seed(seed)
    with building('the model'):
        model = MODELS.build(cfg.model)
    model.init_weights()
    with building('the teachers'):
        hook: TeacherHook = HOOKS.build(teacher_settings(cfg))
    hook.take_profile(targets.metainfo['classes'], targets.channels)
    teaching = hook.teaching
    sample = TargetSample(targets, model.view, cfg.train_dataloader.batch_size, seed, device)
    impose(Limits.at(cfg.train_cfg.get('memory', ()), PREPARATION), model, sample)
    model.to(device).eval().dense.probe(next(sample.batches(1, size=1)).images)
    trial = teaching.examine(model.dense, sample, targets.metainfo['classes'])
    findings.adopt(plan := make_plan(teaching.policy, trial.evidence))

    shifted, shift = describe_shift(plan)
    before, after = plan.shares
    again = [] if has_sites(model.source_meta) else doubts.of_source(model.source_meta)
    moved = doubts.of_shares(trial.evidence.classes, before, after)
    suggested = suggest_images(map(targets.name, trial.sample.indices))
    return dict(
        format_version=FORMAT_VERSION,
        shifted=shifted,
        shift=shift,
        course=plan.course,
        statistics='target' if plan.moves_statistics else 'source',
        scale=findings.scale,
        prior=findings.prior,
        forecast=findings.forecast,
        reasons=findings.reasons,
        doubts=list(dict.fromkeys([*again, *plan.doubts, *moved])),
        teachers=findings.teachers,
        evidence=findings.evidence,
        images=dict(used=len(targets.files), skipped=targets.skipped),
        suggested_images=suggested,
    )
