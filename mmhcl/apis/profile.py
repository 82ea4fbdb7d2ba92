"""``mmhcl profile``: measure a few images of the source's site, for whoever adapts it later."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import Config
from mmengine.registry import MODELS
from torch import Tensor

from mmhcl.engine.launch import choose_device
from mmhcl.errors import InputError
from mmhcl.evaluation.scores import class_areas, mean_iou_present
from mmhcl.images.bit_depth import torch_type
from mmhcl.images.finding import ImageFile
from mmhcl.io.outputs import check_writable
from mmhcl.io.paths import PathLike, refusing_empty_paths, user_path
from mmhcl.io.progress import track
from mmhcl.io.stopping import stopping_cleanly
from mmhcl.io.wording import abridge, say
from mmhcl.labels.label_space import NO_CLASS
from mmhcl.priors import Prior
from mmhcl.recipes import PRIOR
from mmhcl.seg.configs.reading import training_crop
from mmhcl.seg.data.datasets import split_evenly, window_size_for
from mmhcl.seg.inference.predictor import Predictor, load_stock_config
from mmhcl.teaching.guidance.labelled import place_label
from mmhcl.teaching.profile import Profile, make_profile, read_profile, write_profile
from mmhcl.teaching.profile.making import IMAGES
from mmhcl.teaching.profile.profile import weights_digest
from mmhcl.views import Window

from .configuring import DEFAULT_CROP
from .evaluate import Scorer, find_some
from .teaching_options import prior_name


@stopping_cleanly()
@refusing_empty_paths
def profile(
    config: PathLike,
    checkpoint: PathLike,
    images: PathLike,
    labels: PathLike | None = None,
    *,
    out: PathLike,
    prior: PathLike | dict | None = None,
    label_map: PathLike | None = None,
    label_format: str = 'auto',
    skip_unlabelled: bool = False,
    reviewed: bool = False,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    ignore_mask: PathLike | None = None,
    nodata: float | Sequence[float] | None = None,
    tiles: bool | None = None,
) -> Path:
    """Write a profile of the site that a model was trained on, and return its path.

    Without ``labels``, the model's own predictions stand in for them, and no accuracy is recorded.
    ``prior`` is a DINOv2's name or folder, or the config of any prior. The other arguments are
    those of :func:`evaluate`.
    """
    if labels is None and (label_map or label_format != 'auto' or skip_unlabelled or reviewed):
        raise InputError('Those options say how to read LABELS. Give that.')
    path, cfg = check_destination(out), load_stock_config(config, cfg_options)
    encoder = load_prior(prior, chosen := choose_device(device, training=False))
    empty: dict[str, Any] = dict(ignore_mask=ignore_mask, nodata=nodata, tiles=tiles)
    with ExitStack() as stack:
        scorer = accuracy = None
        if labels is None:
            files = find_some(images, ignore_mask, IMAGES)
            predictor = Predictor(cfg, checkpoint, chosen, **empty)
        else:
            how: dict[str, Any] = dict(label_map=label_map, label_format=label_format, **empty)
            how.update(skip_unlabelled=skip_unlabelled, reviewed=reviewed, at_most=IMAGES)
            scorer = Scorer(
                config, [checkpoint], images, labels, device=device, cfg_options=cfg_options, **how
            )
            tables = dict(stack.enter_context(closing(scorer)).confusions())
            files, predictor = list(tables), scorer.predictor
            if not scorer.is_agreement:
                areas = np.sum([class_areas(one[0]) for one in tables.values()], 0)
                accuracy = round(float(mean_iou_present(areas)), 2)
            for remark in scorer.remarks():
                say(remark)
        examples = _examples(files, predictor, scorer, cfg, chosen)
        made = make_profile(
            examples, encoder, predictor.classes, weights_digest(predictor.model), accuracy
        )
    write_profile(check_destination(path), made)
    say(f'{_describe(made)}\nWrote {path}. Give it to mmhcl adapt or check, as --profile.')
    return path


def check_destination(out: PathLike) -> Path:
    """Only an undamaged profile is replaced, or an empty file."""
    check_writable((path := user_path(out)).parent)
    if os.path.lexists(path) and not (os.path.isfile(path) and not os.path.getsize(path)):
        try:
            read_profile(path)
        except InputError:
            raise InputError(f'{path} exists, and is no profile. Write elsewhere.') from None
    return path


def load_prior(prior: PathLike | dict | None, device: torch.device) -> Prior:
    if isinstance(prior, str) and prior.lower() == 'none':
        raise InputError("A profile is made of a prior's features, so --prior can't be none.")
    if not isinstance(prior, dict):
        prior = PRIOR if prior is None else dict(type='DINOv2Prior', name=prior_name(prior))
    encoder: Prior = MODELS.build(prior)
    encoder.load(device)
    return encoder


def _examples(
    files: Sequence[ImageFile],
    predictor: Predictor,
    scorer: Scorer | None,
    cfg: Config,
    device: torch.device,
) -> Iterator[tuple[Window, Tensor]]:
    """Windows as a run cuts them, with the model's classes. Few images each give several."""
    rng, limits = np.random.default_rng(0), window_size_for(training_crop(cfg) or DEFAULT_CROP)
    for file in track(files, 'Measuring the site'):
        image = predictor.reader.read(file, by_windows=True)
        classes = np.full(image.original_shape, NO_CLASS, np.int16)
        if scorer is None or len(set(scorer.space.from_model)) < len(predictor.classes):
            classes[image.placement.region] = predictor.segment(image)
        if scorer:
            classes = _in_model_classes(scorer.read_label(file), scorer.space.from_model, classes)
        spans = list(itertools.product(*map(split_evenly, image.pixels.shape[:2], limits)))
        for at in rng.permutation(len(spans))[: math.ceil(IMAGES / len(files))]:
            box = slice(*spans[at][0]), slice(*spans[at][1])
            pixels = np.array(image.pixels[box].transpose(2, 0, 1), torch_type(image.pixels.dtype))
            valid = np.ones(pixels.shape[1:], bool) if image.valid is None else image.valid[box]
            window = Window(torch.tensor(pixels).to(device), torch.tensor(valid).to(device), 0)
            yield window, torch.from_numpy(place_label(classes, image.placement, box)).long()


def _in_model_classes(
    label: np.ndarray, from_model: Sequence[int], predicted: np.ndarray
) -> np.ndarray:
    """Where a label stands for several classes, the model says which, or else it is unknown."""
    classes = np.full_like(predicted, NO_CLASS)
    for index, value in enumerate(from_model):
        if value != NO_CLASS:
            is_alone = list(from_model).count(value) == 1
            classes[(label == value) & (is_alone or predicted == index)] = index
    return classes


def _describe(made: Profile) -> str:
    lines = [f'Measured {made.images} images, through {made.prior}.']
    if made.accuracy is None:
        lines.append("The model's own predictions stood in for labels, so no accuracy is recorded.")
    else:
        lines.append(f'The model scores {made.accuracy:.1f} mIoU on them.')
    pairs = zip(made.classes, made.trust.tolist(), strict=True)
    if weak := [name for name, trust in pairs if trust < 0.5]:
        lines.append(f'The profile has little or no say on {abridge(weak, 10)}.')
    return ' '.join(lines)
