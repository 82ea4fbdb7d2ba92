"""The options of ``check`` and ``adapt``, which are checked before anything is read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from mmhcl.errors import InputError
from mmhcl.estimation.survey import SAMPLE
from mmhcl.hooks.teachers import check_scale
from mmhcl.io.paths import PathLike, absolute_path, refuse_empty_path, user_path
from mmhcl.teaching.grouping import check_mode


@dataclass(frozen=True, kw_only=True)
class PlanOptions:
    """What ``check`` and ``adapt`` have in common.

    Args:
        seed: Decides every random draw.
        device: ``'cpu'``, ``'cuda'`` or ``'cuda:N'``; by default a GPU where there is one.
        ignore_mask: A mask, or a folder of masks, non-zero where pixels are to be left out.
        nodata: The value of empty pixels, or one for each band.
        tiles: Whether the images keep their own scale, without the test pipeline's resize.
        prior: The encoder that refines the labels: a Hugging Face name, a folder or ``'none'``.
            By default it is the recipe's, which is done without where it can't be had.
        profile: A profile of the source's site, as :func:`profile` writes it.
        scale: The factor that brings the images to the source's scale; by default it is searched.
        groups: How a folder of several looks is split: by a ``'search'``, which is the default, by
            its ``'subfolders'``, or ``'none'``.
        history: With False, any original source that the checkpoint holds is not used, and
            ``adapted.pth`` holds none.
        despite_doubts: Adapt although the images seem to show another subject, or a class is lost.
        cfg_options: Settings by dotted key. Those of the stock model (``model.test_cfg.mode``)
            and ``test_*`` go to its config, and all others to the run's. A hook goes by its type,
            as in ``custom_hooks.GuardHook.interval``.
        max_memory: The GiB of the device's memory that the run may take; by default what is free
            on a GPU.
        labels: A folder or an export with labels, whole or partial, of any few of the images.
            Without it, no label is read.
        label_format, label_map, reviewed: How to read them, as for :func:`evaluate`.
    """

    seed: int = 0
    device: str | None = None
    ignore_mask: PathLike | None = None
    nodata: float | Sequence[float] | None = None
    tiles: bool | None = None
    prior: PathLike | None = None
    profile: PathLike | None = None
    scale: float | None = None
    groups: str | None = None
    history: bool = True
    despite_doubts: bool = False
    cfg_options: Mapping[str, Any] | None = None
    max_memory: float | None = None
    labels: PathLike | None = None
    label_format: str = 'auto'
    label_map: PathLike | None = None
    reviewed: bool = False

    def __post_init__(self) -> None:
        for field in fields(self):
            refuse_empty_path(field.name, field.type, getattr(self, field.name))
        check_scale(self.scale)
        if self.groups is not None:
            check_mode(self.groups)
        if not isinstance(self.seed, int) or not 0 <= self.seed < 2**32:
            raise InputError(f'--seed must lie between 0 and 2**32 - 1, not {self.seed!r}.')
        limit = self.max_memory
        is_number = isinstance(limit, int | float) and not isinstance(limit, bool)
        if limit is not None and not (is_number and 0 < limit < math.inf):
            raise InputError(f'--max-memory must be a number of GiB above 0, not {limit!r}.')
        if self.labels is None and (self.label_format != 'auto' or self.label_map or self.reviewed):
            raise InputError(
                '--label-format, --label-map and --reviewed say how to read --labels. Give that.'
            )

    def dataset(self, images: PathLike) -> dict[str, Any]:
        """The settings of the run's ``TargetImages``."""
        mask = self.ignore_mask and str(absolute_path(self.ignore_mask))
        settings = dict(images=str(absolute_path(images)), ignore_mask=mask, nodata=self.nodata)
        return settings if self.tiles is None else dict(settings, tiles=self.tiles)


@dataclass(frozen=True, kw_only=True)
class CheckOptions(PlanOptions):
    """Those, and what is estimated.

    Args:
        quick: Only estimate. No teachers are made, and only the sampled images are opened.
        sample: How many windows of the folder, and of each subfolder, are looked at.
        against: Other checkpoints to rank. Each is a path, or a pair of a config and a checkpoint.
        by_folder: Estimate on each subfolder too.
        fail_below: The mIoU under which an estimate is listed as ``failed``.
    """

    quick: bool = False
    sample: int = SAMPLE
    against: PathLike | Sequence[PathLike | Sequence[PathLike]] | None = None
    by_folder: bool = False
    fail_below: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.sample, int) or self.sample < 1:
            raise InputError(f'--sample must be a whole number from 1 up, not {self.sample!r}.')
        least = self.fail_below
        if least is not None and not (isinstance(least, int | float) and 1 < least <= 100):
            raise InputError(f'--fail-below is in percent, above 1 and up to 100, not {least!r}.')

    @property
    def rivals(self) -> list[tuple[PathLike | None, PathLike]]:
        """Each checkpoint, after the config that was named before it."""
        found, config = [], None
        given: Any = self.against if isinstance(self.against, list | tuple) else [self.against]
        for entry in filter(None, given):
            for path in entry if isinstance(entry, list | tuple) else [entry]:
                if config is None and user_path(path).suffix in ('.py', '.json', '.yaml', '.yml'):
                    config = path
                else:
                    found.append((config, path))
                    config = None
        if config is not None:
            raise InputError(f'--against needs a checkpoint after the config {config}.')
        return found


@dataclass(frozen=True, kw_only=True)
class AdaptOptions(PlanOptions):
    """Those, and what decides the training.

    Args:
        method: The name of a built-in recipe, or a recipe file.
        iters: The length of the run; by default it follows from the method and the images.
        resume: Go on with the run in ``out``, under the config that it stored, or start it if
            it has no checkpoint yet.
        overwrite: Replace an earlier run in ``out``.
        amp: Whether to use mixed precision; by default on CUDA, and on the CPU only for
            historical models.
        compile: Whether to run the steps through ``torch.compile``.
        no_images: Write no pictures, to the report or to the visualiser.
        add_class: The name of a class that the model lacks and the labels show, or several. The
            wider checkpoint gets a stock config of its own, ``adapted.py``.
        remember: Keep the sites that the checkpoint serves now, with no images of them. By
            default, that is done for a checkpoint that has recorded its sites.
        old_images: Unlabelled images of the old site, to remember it by. They imply ``remember``.
    """

    method: PathLike = 'default'
    iters: int | None = None
    resume: bool = False
    overwrite: bool = False
    amp: bool | None = None
    compile: bool = False
    no_images: bool = False
    add_class: str | Sequence[str] | None = None
    remember: bool | None = None
    old_images: PathLike | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.iters is not None and (not isinstance(self.iters, int) or self.iters < 0):
            raise InputError(f'--iters must be a whole number from 0 up, not {self.iters!r}.')
        if self.resume and self.overwrite:
            raise InputError('Give --resume or --overwrite, not both.')
        if self.new_classes and self.labels is None:
            raise InputError('--add-class learns from a few labelled images. Give --labels.')

    @property
    def new_classes(self) -> list[str]:
        given = [] if self.add_class is None else self.add_class
        names = list(given) if isinstance(given, list | tuple) else [given]
        if not all(isinstance(name, str) and name.strip() and name.isprintable() for name in names):
            raise InputError(f'--add-class takes a name on one line, not {self.add_class!r}.')
        return [str(name).strip() for name in names]
