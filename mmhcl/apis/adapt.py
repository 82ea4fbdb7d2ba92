"""``mmhcl adapt``: write the config of a run, and run it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import barrier, is_main_process
from mmengine.registry import MODELS

from mmhcl.engine.launch import (
    choose_device,
    dist_settings,
    enable_amp,
    find_launcher,
    holding,
    join_ranks,
)
from mmhcl.engine.loop import build_dataset
from mmhcl.errors import InputError, building
from mmhcl.hooks.checkpoint import last_saved_run
from mmhcl.io.checkpoint import file_sha256, load_strictly, read_checkpoint
from mmhcl.io.paths import PathLike, user_path
from mmhcl.io.wording import say
from mmhcl.recipes import RECIPES
from mmhcl.seg.configs.reading import load_config
from mmhcl.seg.models.segmentors import build_segmentor, check_adaptable_config

from .label_options import check_labels, set_labels
from .options import apply_options, check_seed, merge_options, split_options
from .plan import describe, load_recipe, plan_run
from .remember_options import check_remembering, set_remembering
from .resources import check_max_memory, plan_memory, train
from .resume import check_same_run, recipe_record, resumed_config
from .run_folder import RunFolder
from .teaching_options import pin_prior, set_teaching
from .to_label import export_masks


def adapt(
    config: PathLike,
    checkpoint: PathLike,
    images: PathLike,
    out: PathLike,
    *,
    method: PathLike = 'default',
    iters: int | None = None,
    seed: int = 0,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    amp: bool | None = None,
    ignore_mask: PathLike | None = None,
    nodata: float | Sequence[float] | None = None,
    no_images: bool = False,
    prior: PathLike | None = None,
    scale: float | None = None,
    labels: PathLike | None = None,
    label_format: str = 'auto',
    label_map: PathLike | None = None,
    remember: bool = False,
    old_images: PathLike | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    max_memory: float | None = None,
    compile: bool = False,
) -> Path:
    """Adapt a segmentor to unlabelled images, and return the path of ``out/adapted.pth``.

    Args:
        config: The model's MMSegmentation config.
        checkpoint: Its trained weights.
        images: A folder, a list file or one image.
        out: The folder for ``adapted.pth``, ``config.py`` and the report.
        method: The name of a built-in recipe, or a recipe file.
        iters: The length of the run; by default it follows from the method and the images.
        seed: Decides every random draw.
        device: ``'cpu'``, ``'cuda'`` or ``'cuda:N'``; by default a GPU where there is one.
        resume: Go on with the run in ``out``, under the config that it stored, or start it if
            it has no checkpoint yet.
        overwrite: Replace an earlier run in ``out``.
        amp: Whether to use mixed precision; by default on CUDA, and on the CPU only for
            historical models.
        ignore_mask: A mask, or a folder of masks, non-zero where pixels are to be left out.
        nodata: The value of empty pixels, or one for each band.
        no_images: Write no pictures, to the report or to the visualiser.
        prior: The encoder that refines the labels: a Hugging Face name, a folder or ``'none'``.
            By default it is the recipe's, which is done without where it can't be had.
        scale: The factor that brings the images to the source's scale; by default it is searched.
        labels: A folder with labels, whole or partial, of any few of the images. Without it, no
            label is read.
        label_format, label_map: How to read them, as for :func:`evaluate`.
        remember: Keep the sites that the checkpoint serves now, with no images of them.
        old_images: Unlabelled images of the old site, to remember it by. They imply ``remember``.
        cfg_options: Settings by dotted key. Those of the stock model (``model.test_cfg.mode``)
            and ``test_*`` go to ``config``, and all others to the run's config. A hook goes by
            its type (``custom_hooks.GuardHook.interval``) or its number.
        max_memory: The GiB of the device's memory that the run may take; by default what is free
            on a GPU.
        compile: Whether to run the steps through ``torch.compile``.

    Raises:
        InputError: For anything that the user can mend.
    """
    _check_options(iters, seed, resume, overwrite)
    check_max_memory(max_memory)
    config, checkpoint, images, out = map(_absolute, (config, checkpoint, images, out))
    chosen_device = choose_device(device)
    launcher = find_launcher()
    folder = RunFolder(out)
    if method not in RECIPES:
        method = user_path(method)
        folder.check_inputs([method])
    with holding(out, launcher):
        folder.check(images, [config, checkpoint], may_reuse=resume or overwrite)
        recipe = load_recipe(method)

        source_options, run_options = split_options(cfg_options or {})
        source = load_config(config, source_options)
        join_ranks(chosen_device, dist_settings(source, run_options))
        check_adaptable_config(source.model)
        load_strictly(build_segmentor(source.model), checkpoint)
        dataset = dict(
            images=str(images),
            ignore_mask=ignore_mask and str(_absolute(ignore_mask)),
            nodata=nodata,
        )
        resuming = resume and (folder.is_started or folder.adapted.exists())
        if resuming:
            cfg = resumed_config(folder, source, dataset, recipe_record(method, recipe))
        else:
            cfg = plan_run(
                source, read_checkpoint(checkpoint), checkpoint, dataset, recipe, iters, seed
            )
            cfg.recipe = recipe_record(method, recipe)
        # Options by their keys in the run's config. Those that are given bind a resumed run too.
        given = {
            'model.source_checkpoint': str(checkpoint),
            'train_cfg.max_iters': iters,
            'randomness.seed': seed,
        }
        merge_options(cfg, {key: value for key, value in given.items() if value is not None})
        set_teaching(cfg, prior, scale)
        set_labels(cfg, labels, label_format, label_map, config, source_options)
        set_remembering(cfg, remember, old_images)
        if chosen_device.type == 'cuda' if amp is None else amp:
            enable_amp(cfg, chosen_device)
        elif amp is not None:
            cfg.train_cfg.pop('history_amp', None)
        if compile:
            cfg.train_cfg.compile = True
        if chosen_device.type == 'cuda':
            cfg.train_dataloader.update(num_workers=min(4, os.cpu_count() or 1), pin_memory=True)
        try:
            apply_options(cfg, run_options)
        finally:  # if the options don't fit since the method is another, that is the news
            if resuming:
                check_same_run(folder, cfg)
        cfg.default_hooks.get('report', {}).update(config=str(config), cfg_options=source_options)
        if no_images:
            cfg.default_hooks.get('report', {})['images'] = False
            cfg.default_hooks.pop('pictures', None)

        # The images are checked before an earlier run is touched.
        with building('model.view'):
            view = MODELS.build({'type': 'RandomCropView', **cfg.model.view})
        is_finished = resuming and folder.adapted.exists()
        last = folder.adapted if is_finished else last_saved_run(folder.work_dir)
        targets = build_dataset(cfg, view.crop_size, last if resuming else None)
        folder.check_inputs(targets.paths)
        check_labels(cfg, targets, folder, is_finished)
        check_remembering(cfg, targets, folder, resuming)
        if is_finished:
            _check_same_inputs(folder, checkpoint, targets.fingerprint)
            say(f'The run in {out} is finished already.')
            _say_verdict(folder, no_images)
            return folder.adapted
        if not resuming:
            pin_prior(cfg)
        plan_memory(cfg, targets, chosen_device, max_memory, folder if resuming else None)
        barrier()
        if is_main_process() and not resuming:
            folder.begin(cfg)
        barrier()

        say(f'Adapting to {len(targets.files)} images with {method!s}, on {chosen_device}.')
        say(describe(cfg))
        cfg.update(work_dir=str(folder.work_dir), resume=resuming, launcher=launcher)
        for hook in filter(None, map(cfg.default_hooks.get, ('export', 'report'))):
            hook.out_dir = str(out)
        train(cfg, targets, chosen_device, max_memory, folder)
        if is_main_process():
            folder.end()
            if not no_images and (report := folder.read_report()):
                names = report['suggested_images']
                export_masks(source, folder.adapted, targets, names, folder.to_label, chosen_device)
        barrier()
    for entry in targets.skipped:
        say(f'Skipped {entry["name"]}: {entry["reason"]}')
    say(f'Used {len(targets.files)} images and skipped {len(targets.skipped)}.')
    _say_verdict(folder, no_images)
    return folder.adapted


def _absolute(path: PathLike) -> Path:
    return user_path(path).absolute()


def _say_verdict(folder: RunFolder, no_images: bool) -> None:
    if not is_main_process() or not (report := folder.read_report()):
        return
    say(' '.join([f'Verdict: {report["verdict"]}.', *report['reasons']]))
    say(f'Report: {folder.path / "report.html"}')
    if no_images and report['examples']:
        say('It was written without --no-images, and holds pictures.')
    for doubt in report.get('doubts', ()):  # reports of the first release have none
        say(f'Doubt: {doubt}')


def _check_options(iters: int | None, seed: int, resume: bool, overwrite: bool) -> None:
    if iters is not None and (not isinstance(iters, int) or iters < 0):
        raise InputError(f'--iters must be a whole number from 0 up, not {iters!r}.')
    check_seed(seed)
    if resume and overwrite:
        raise InputError('Give --resume or --overwrite, not both.')


def _check_same_inputs(folder: RunFolder, checkpoint: Path, fingerprint: str) -> None:
    record = torch.load(folder.adapted, 'cpu', weights_only=True)['meta']['mmhcl']
    if record['source_sha256'] != file_sha256(checkpoint):
        raise InputError(f'The run in {folder.path} had another source checkpoint.')
    if record['images_fingerprint'] != fingerprint:
        raise InputError(f'The run in {folder.path} had other images.')
