"""Write a checkpoint's masks and overlays for a folder of images."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import cv2
import numpy as np
from mmengine import Config

from mmhcl.engine.launch import choose_device
from mmhcl.errors import InputError
from mmhcl.evaluation import cityscapes
from mmhcl.evaluation.drawing import overlay
from mmhcl.io.atomic import atomic_path
from mmhcl.io.images import ImageFile, UnreadableImage, find_images
from mmhcl.io.label_lookalikes import (
    looks_like_labels,
    named_like_labels,
    refuse_labels,
    warn_of_labels,
)
from mmhcl.io.outputs import check_writable, locked, mark_as_results
from mmhcl.io.paths import real_path, user_path
from mmhcl.io.progress import track
from mmhcl.io.wording import warn
from mmhcl.seg.configs.label_conventions import LabelConvention
from mmhcl.seg.configs.reading import load_config
from mmhcl.seg.data.reader import ImageReader, LoadedImage
from mmhcl.seg.inference.predictor import Predictor

FORMAT_VERSION = 1
LABEL_IDS = ('dataset', 'train', 'cityscapes')


def predict(
    config: str | os.PathLike,
    checkpoint: str | os.PathLike,
    images: str | os.PathLike,
    out: str | os.PathLike,
    *,
    label_ids: str = 'dataset',
    overwrite: bool = False,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Write ``out/masks`` and ``out/overlays``, which mirror the folders of ``images``.

    Args:
        config, checkpoint: The stock config and its weights.
        images: A folder, a list file or one image.
        out: The folder to write to.
        label_ids: What the masks hold: the ids of the config's 'dataset', the model's own
            'train' indices, or the label ids that the 'cityscapes' server takes.
        overwrite: Replace earlier results in ``out``.
        device: By default CUDA, if there is one.
        cfg_options: Overrides of the config.

    Returns:
        The ``classes`` with their ids, the files written for each of the ``images``, and the
        unreadable images that were ``skipped``.
    """
    if label_ids not in LABEL_IDS:
        raise InputError(f'Unknown label ids {label_ids!r}; choose from {", ".join(LABEL_IDS)}.')
    files, out = find_images(images), user_path(out)
    masks, overlays = out / 'masks', out / 'overlays'
    with locked(out):
        for folder in (masks, overlays):
            _check_destination(folder, files, overwrite)
        cfg = load_config(config, cfg_options)
        predictor = Predictor(cfg, checkpoint, choose_device(device, training=False))
        ids = _ids(label_ids, cfg, predictor)
        if os.path.isdir(user_path(images)):
            _refuse_masks(files, predictor.reader)
        for folder in (masks, overlays):
            if _is_among(folder, images, files):
                mark_as_results(folder)
        # The ending keeps `evaluate`, and people, from taking label ids for train ids.
        ending = cityscapes.LABEL_IDS_ENDING if label_ids == 'cityscapes' else ''

        written, skipped, is_flat = [], [], {}
        for file, stem in track(_output_stems(files).items(), 'Predicting images'):
            try:
                image = predictor.reader.read(file)
            except UnreadableImage as error:
                warn(f'{error} It is skipped.')
                skipped.append(dict(name=file.name, reason=error.reason))
                continue
            is_flat[file] = looks_like_labels(image.pixels[image.placement.window])
            mask_path, overlay_path = masks / f'{stem}{ending}.png', overlays / f'{stem}.jpg'
            _write_results(predictor, image, ids, mask_path, overlay_path)
            written.append(dict(name=file.name, mask=str(mask_path), overlay=str(overlay_path)))
            del image  # or two tiles would be in memory while the next is read
    warn_of_labels(list(is_flat), list(is_flat.values()))
    if not written:
        raise InputError(f'No image in {images} could be read: {skipped[0]["reason"]}.')

    print(f'Wrote {len(written)} mask(s) to {masks} and their overlays to {overlays}.')
    if skipped:
        warn(f'Skipped as unreadable: {", ".join(entry["name"] for entry in skipped)}.')
    classes = [dict(id=id_, name=name) for id_, name in zip(ids, predictor.classes, strict=True)]
    return dict(format_version=FORMAT_VERSION, classes=classes, images=written, skipped=skipped)


def _check_destination(folder: Path, files: Sequence[ImageFile], overwrite: bool) -> None:
    resolved = real_path(folder)
    for file in files:
        if any(resolved in real_path(path).parents for path in (file.path, file.path.parent / '_')):
            raise InputError(
                f'The input {file.path} lies in {folder}, where results would be written. '
                'Choose an --out that is outside the images.'
            )
    check_writable(folder)
    inside = list(folder.rglob('[!.]*'))
    for path in (folder, *inside):
        # --overwrite is for earlier results, and what a link leads to may be somebody's labels.
        if path.is_symlink() and (not os.path.isdir(path) or os.listdir(path)):
            raise InputError(
                f'{path} is a link to {real_path(path)}, which results could overwrite. '
                'Remove the link, or choose another --out.'
            )
    if not overwrite and any(path.is_file() for path in inside):
        raise InputError(f'{folder} already holds files. Choose another --out, or --overwrite.')


def _is_among(folder: Path, images: str | os.PathLike, files: Iterable[ImageFile]) -> bool:
    """Whether a later search of the images' folders would come upon it."""
    roots = {user_path(images), *(file.path.parent for file in files)}
    return any(real_path(folder).is_relative_to(real_path(root)) for root in roots)


def _refuse_masks(files: Sequence[ImageFile], reader: ImageReader) -> None:
    is_flat = {}
    for file in track(named_like_labels(files), 'Checking images'):
        with suppress(UnreadableImage):  # it is named later
            image = reader.read(file)
            is_flat[file] = looks_like_labels(image.pixels[image.placement.window])
    refuse_labels(list(is_flat), list(is_flat.values()))


def _ids(label_ids: str, cfg: Config, predictor: Predictor) -> Sequence[int]:
    """The id to write for each of the model's classes."""
    if label_ids == 'train':
        return range(len(predictor.classes))
    ids = LabelConvention(cfg, predictor.meta).space(predictor.classes, predictor.palette).ids
    if label_ids == 'dataset':
        return ids
    if len(ids) != len(cityscapes.LABEL_IDS):
        raise InputError(
            f"Cityscapes' label ids need a model of its 19 classes, and this one has {len(ids)}."
        )
    return cityscapes.LABEL_IDS


def _output_stems(files: Sequence[ImageFile]) -> dict[ImageFile, str]:
    """Names without their extensions, except where that would make two alike (a.jpg, a.png)."""
    stems = {file: str(PurePosixPath(file.name).with_suffix('')) for file in files}
    while True:
        uses = Counter(stem.casefold() for stem in stems.values())
        clashing = [f for f, stem in stems.items() if uses[stem.casefold()] > 1 and stem != f.name]
        if not clashing:
            return stems
        stems.update({file: file.name for file in clashing})


def _write_results(
    predictor: Predictor,
    image: LoadedImage,
    ids: Sequence[int],
    mask_path: Path,
    overlay_path: Path,
) -> None:
    classes, placement = predictor.segment(image), image.placement
    # What the pipeline crops away gets the id that is ignored.
    dtype = np.min_scalar_type(max(ids))
    mask = np.full(image.original_shape, np.iinfo(dtype).max, dtype)
    mask[placement.region] = np.array(ids, dtype)[classes]
    _write_image(mask_path, mask)
    del mask
    pixels = placement.turn_back(image.pixels[placement.window])
    _write_image(overlay_path, overlay(pixels, classes, predictor.palette))


def _write_image(path: Path, pixels: np.ndarray) -> None:
    # Unlike imwrite, this takes any file name and reports a full disk.
    encoded, data = cv2.imencode(path.suffix, pixels)
    if not encoded:
        raise InputError(f"Can't write {path}: the image is too large for its format.")
    with atomic_path(path, advice='Free some space, and run again with --overwrite.') as scratch:
        scratch.write_bytes(data.tobytes())
