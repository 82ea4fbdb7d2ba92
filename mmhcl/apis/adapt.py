"""``mmhcl adapt``: write the config of a run, and run it."""

import os
from pathlib import Path
from typing import Any

import torch
from mmengine import Config
from mmengine.dist import barrier, is_main_process

from mmhcl.engine.launch import (
    choose_device,
    dist_settings,
    enable_amp,
    find_launcher,
    holding,
    join_ranks,
)
from mmhcl.engine.loop import build_dataset
from mmhcl.engine.run_config import resolve
from mmhcl.io.paths import PathLike, absolute_path, refusing_empty_paths
from mmhcl.io.stopping import stopping_cleanly
from mmhcl.io.wording import say
from mmhcl.recipes import RECIPES
from mmhcl.seg.data.datasets import TargetImages
from mmhcl.student.remembering.looks import has_sites

from .arguments import AdaptOptions
from .configuring import configure_run, crop_size, describe, load_recipe
from .group_lists import write_group_lists
from .label_options import check_labels, set_labels
from .options import apply_options, merge_options, split_options
from .remember_options import check_remembering, set_remembering
from .resources import plan_memory, train
from .resume import check_same_inputs, check_same_run, current_method, recipe_record, resumed_config
from .run_folder import RunFolder
from .source import Source
from .stock_configs import set_added_classes, write_stock_config
from .teaching_options import check_profile, pin_prior, set_teaching
from .to_label import finish


@stopping_cleanly()
@refusing_empty_paths
def adapt(
    config: PathLike, checkpoint: PathLike, images: PathLike, out: PathLike, **options: Any
) -> Path:
    """Adapt a segmentor to unlabelled images, and return the path of ``out/adapted.pth``.

    Args:
        config: The model's MMSegmentation config.
        checkpoint: Its trained weights.
        images: A folder, a list file or one image.
        out: The folder for ``adapted.pth``, ``config.py`` and the report.
        options: The flags of ``mmhcl adapt``, as :class:`AdaptOptions` describes them.

    Raises:
        InputError: For anything that the user can mend.
    """
    asked = AdaptOptions(**options)
    folder = RunFolder(absolute_path(out), adds_classes=bool(asked.new_classes))
    device, launcher = choose_device(asked.device), find_launcher()
    method = current_method(asked, folder)
    inputs = [config, checkpoint, *([] if method in RECIPES else [method])]
    inputs += [asked.profile] if asked.profile else []
    with holding(folder.path, launcher):
        folder.check(absolute_path(images), list(map(absolute_path, inputs)))
        folder.check_contents(asked.resume, asked.overwrite)
        source_options, run_options = split_options(asked.cfg_options or {})
        source = Source.open(config, checkpoint, source_options, asked.new_classes)
        join_ranks(device, dist_settings(source.cfg, run_options))
        resuming = asked.resume and (folder.is_started or folder.adapted.exists())
        cfg = _configure(source, images, method, asked, device, folder, resuming)
        targets = _open_images(cfg, source, folder, resuming)

        if resuming and folder.adapted.exists():
            check_same_inputs(folder, source.checkpoint, targets.fingerprint)
            say(f'The run in {folder.path} is finished already.')
        else:
            _begin(cfg, targets, asked, device, folder, resuming)
            how = f'with {method}' if 'recipe' in cfg else 'as the stored config says'
            say(f'Adapting to {len(targets.files)} images {how}, on {device}.\n{describe(cfg)}')
            cfg.update(work_dir=str(folder.work_dir), resume=resuming, launcher=launcher)
            for hook in filter(None, map(cfg.default_hooks.get, ('export', 'report'))):
                hook.out_dir = str(folder.path)
            train(cfg, targets, device, asked.max_memory, folder)
        write_stock_config(folder, source)
        write_group_lists(folder, source, targets)
        finish(folder, source.cfg, targets, device, asked.no_images)
        barrier()
    _say_outcome(folder, targets, asked.no_images)
    return folder.adapted


def _configure(
    source: Source,
    images: PathLike,
    method: PathLike,
    asked: AdaptOptions,
    device: torch.device,
    folder: RunFolder,
    resuming: bool,
) -> Config:
    """A new run's config, or the stored one. What is asked binds both."""
    recipe, dataset, remember = load_recipe(method), asked.dataset(images), asked.remember
    if resuming:
        cfg = resumed_config(folder, source, dataset, recipe_record(method, recipe))
        length = {} if asked.iters is None else {'train_cfg.max_iters': asked.iters}
        merge_options(cfg, {'randomness.seed': asked.seed, **length})
    else:
        cfg = configure_run(source, dataset, recipe, asked.iters, asked.seed)
        cfg.recipe = recipe_record(method, recipe)
        remember = True if remember is None and has_sites(source.meta) else remember
    set_added_classes(cfg, source)
    set_teaching(cfg, asked)
    set_labels(cfg, asked, source)
    set_remembering(cfg, remember, asked.old_images)
    _set_machine(cfg, asked, device)
    try:
        apply_options(cfg, split_options(asked.cfg_options or {})[1])
        resolve(cfg)
    finally:  # if the options don't fit since the method is another, that is the news
        if resuming:
            check_same_run(folder, cfg)
    report = cfg.default_hooks.get('report', {})
    report.update(config=str(source.config), cfg_options=source.options)
    if source.added:
        report.update(config=str(folder.stock_config), cfg_options={})
    if asked.no_images:
        report['images'] = False
        cfg.default_hooks.pop('pictures', None)
    return cfg


def _set_machine(cfg: Config, asked: AdaptOptions, device: torch.device) -> None:
    if device.type == 'cuda' if asked.amp is None else asked.amp:
        enable_amp(cfg, device)
    elif asked.amp is not None:
        cfg.train_cfg.history_amp = False
    if asked.compile:
        cfg.train_cfg.compile = True
    if device.type == 'cuda':
        cfg.train_dataloader.update(num_workers=min(4, os.cpu_count() or 1), pin_memory=True)


def _open_images(cfg: Config, source: Source, folder: RunFolder, resuming: bool) -> TargetImages:
    """Check the images, their labels and any old images, before an earlier run is touched."""
    targets = build_dataset(cfg, crop_size(cfg), folder.last_state if resuming else None)
    folder.check_inputs(targets.paths)
    check_labels(cfg, source, targets, folder, resuming)
    check_remembering(cfg, source, targets, folder, resuming)
    return targets


def _begin(
    cfg: Config,
    targets: TargetImages,
    asked: AdaptOptions,
    device: torch.device,
    folder: RunFolder,
    resuming: bool,
) -> None:
    if not resuming:
        pin_prior(cfg)
        check_profile(cfg, targets)
    plan_memory(cfg, targets, device, asked.max_memory, folder if resuming else None)
    barrier()
    if is_main_process() and not resuming:
        folder.begin(cfg)
    barrier()


def _say_outcome(folder: RunFolder, targets: TargetImages, no_images: bool) -> None:
    for entry in targets.skipped:
        say(f'Skipped {entry["name"]}: {entry["reason"]}')
    say(f'Used {len(targets.files)} images and skipped {len(targets.skipped)}.')
    if not is_main_process() or not (report := folder.read_report()):
        return
    say(' '.join([f'Verdict: {report["verdict"]}.', *report['reasons']]))
    say(f'Report: {folder.path / "report.html"}')
    if no_images and report['examples']:
        say('It was written without --no-images, and holds pictures.')
    if lines := report.get('headline'):
        say(f'{lines["title"]}. {lines["certainty"]} {lines["advice"]}')
    for doubt in report.get('doubts', ()):  # reports of the first release have none
        say(f'Doubt: {doubt}')
