"""Write a checkpoint's masks and overlays for a folder of images."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from mmengine import Config

from mmhcl.engine.launch import choose_device
from mmhcl.errors import InputError
from mmhcl.images.finding import ImageFile, UnreadableImage, find_images
from mmhcl.images.headers import Header, read_header
from mmhcl.images.label_lookalikes import (
    find_texture,
    named_like_labels,
    refuse_labels,
    warn_of_labels,
)
from mmhcl.images.masks import IgnoreMasks
from mmhcl.io.outputs import check_pictures, check_writable, locked, mark_as_results
from mmhcl.io.paths import real_path, refusing_empty_paths, user_path
from mmhcl.io.progress import track
from mmhcl.io.stopping import stopping_cleanly
from mmhcl.io.wording import say, warn
from mmhcl.labels import cityscapes
from mmhcl.seg.benchmarks.submissions import Submission
from mmhcl.seg.configs.label_conventions import LabelConvention
from mmhcl.seg.data.reader import ImageReader, LoadedImage
from mmhcl.seg.inference.predictor import Predictor, load_stock_config
from mmhcl.seg.inference.results import ResultWriter

FORMAT_VERSION = 1
LABEL_IDS = ('dataset', 'train', 'cityscapes')


@stopping_cleanly()
@refusing_empty_paths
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
    ignore_mask: str | os.PathLike | None = None,
    nodata: float | Sequence[float] | None = None,
    submission: str | None = None,
    tiles: bool | None = None,
) -> dict[str, Any]:
    """Write ``out/masks`` and ``out/overlays``, which mirror the folders of ``images``.

    The masks of GeoTIFFs are also written to ``out/geotiffs``, with their coordinates.

    Args:
        config, checkpoint: The stock config and its weights.
        images: A folder, a list file or one image.
        out: The folder to write to.
        label_ids: What the masks hold: the ids of the config's 'dataset', the model's own
            'train' indices, or the label ids that the 'cityscapes' server takes.
        overwrite: Replace earlier results in ``out``.
        device: By default CUDA, if there is one.
        cfg_options: Overrides of the config.
        ignore_mask: A mask, or a folder of masks, non-zero where pixels get no class.
        nodata: The value of empty pixels, or one for each band. They get no class.
        submission: Also write ``out/submission`` for the 'acdc', 'dark-zurich' or 'cityscapes'
            test server.
        tiles: Whether the images keep their own scale, without the test pipeline's resize. By
            default the large ones with coordinates do.

    Returns:
        The ``classes`` with their ids, the files written for each of the ``images``, and the
        unreadable images that were ``skipped``. Any zip file is under ``submission``.
    """
    if label_ids not in LABEL_IDS:
        raise InputError(f'Unknown label ids {label_ids!r}; choose from {", ".join(LABEL_IDS)}.')
    ignored = None if ignore_mask is None else IgnoreMasks(ignore_mask)
    files, out = find_images(images), user_path(out)
    files = ignored.leave_out(files, images) if ignored else files
    headers = _headers(files)
    masks, overlays, geotiffs = out / 'masks', out / 'overlays', out / 'geotiffs'
    folders = [masks, overlays, *([geotiffs] if any(h.is_map for h in headers.values()) else [])]
    entry = None if submission is None else Submission(submission, out / 'submission', files)
    folders += [entry.folder] if entry else []
    inputs = [file.path for file in files] + (ignored.check(files) if ignored else [])
    with locked(out):
        for folder in folders:
            _check_destination(folder, inputs, overwrite)
        cfg = load_stock_config(config, cfg_options)
        chosen_device = choose_device(device, training=False)
        predictor = Predictor(cfg, checkpoint, chosen_device, ignore_mask, nodata, tiles)
        ids = _ids(label_ids, cfg, predictor)
        if entry:
            entry.check_model(len(ids))
        if os.path.isdir(user_path(images)):
            _refuse_masks(files, predictor.reader)
        _refuse_mixed_types(headers, predictor.reader)
        for folder in folders:
            if _is_among(folder, images, files):
                mark_as_results(folder)
        # The ending keeps `evaluate`, and people, from taking label ids for train ids.
        ending = cityscapes.LABEL_IDS_ENDING if label_ids == 'cityscapes' else ''
        destinations = {
            file: dict(
                mask=masks / f'{stem}{ending}.png',
                overlay=overlays / f'{stem}.jpg',
                geotiff=geotiffs / f'{stem}{ending}.tif',
            )
            for file, stem in _output_stems(files).items()
        }
        check_pictures(*(path for paths in destinations.values() for path in paths.values()))
        writer = ResultWriter(ids, predictor.palette)
        written, skipped = _write_all(predictor, writer, entry, destinations)
        if not written:
            raise InputError(f'No image in {images} could be read: {skipped[0]["reason"]}.')
        packed = dict(submission=str(entry.pack())) if entry else {}

    say(f'Wrote {len(written)} mask(s) to {masks} and their overlays to {overlays}.')
    if count := sum('geotiff' in paths for paths in written):
        say(f'Wrote {count} of the masks, with their coordinates, to {geotiffs}.')
    if entry:
        say(f'Wrote {entry.archive}, which the {submission} server takes.')
    if skipped:
        warn(f'Skipped as unreadable: {", ".join(one["name"] for one in skipped)}.')
    legend = [dict(id=id_, name=name) for id_, name in zip(ids, predictor.classes, strict=True)]
    return dict(
        format_version=FORMAT_VERSION, classes=legend, images=written, skipped=skipped, **packed
    )


def _write_all(
    predictor: Predictor,
    writer: ResultWriter,
    entry: Submission | None,
    destinations: Mapping[ImageFile, dict[str, Path]],
) -> tuple[list[dict], list[dict]]:
    """The files written for each image, and the images that were skipped."""
    written, skipped, textures = [], [], {}
    for file, paths in track(destinations.items(), 'Predicting images'):
        try:
            image = predictor.reader.read(file, by_windows=True)
        except UnreadableImage as error:
            warn(f'{error} It is skipped.')
            skipped.append(dict(name=file.name, reason=error.reason))
            continue
        textures[file] = find_texture(image.rows)
        classes = _submit(entry, predictor, file, image) if entry else predictor.segment(image)
        writer.write_mask(paths['mask'], image, classes)
        writer.write_overlay(paths['overlay'], image, classes)
        if image.georeference:
            writer.write_geotiff(paths['geotiff'], image, classes)
        kinds = [kind for kind in paths if image.georeference or kind != 'geotiff']
        written.append(dict(name=file.name, **{kind: str(paths[kind]) for kind in kinds}))
        del image, classes  # or two tiles would be in memory while the next is read
    warn_of_labels(textures)
    return written, skipped


def _headers(files: Iterable[ImageFile]) -> dict[ImageFile, Header]:
    readable = (f for f in files if os.path.isfile(f.path) and os.access(f.path, os.R_OK))
    return {file: read_header(file.path) for file in readable}


def _submit(
    entry: Submission, predictor: Predictor, file: ImageFile, image: LoadedImage
) -> np.ndarray:
    """Add an image to the submission, and return its classes."""
    if image.placement.is_cropped or image.is_tile:
        raise InputError(
            f'A submission needs all of {file.path} predicted in one piece, but '
            + ('it is too large.' if image.is_tile else "the config's test pipeline crops it.")
        )
    classes, confidence = predictor.segment_with_confidence(image)
    entry.add(file, classes, confidence)
    return classes


def _check_destination(folder: Path, inputs: Sequence[Path], overwrite: bool) -> None:
    resolved = real_path(folder)
    for file in inputs:
        if any(resolved in real_path(path).parents for path in (file, file.parent / '_')):
            raise InputError(
                f'The input {file} lies in {folder}, where results would be written. '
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
    textures = {}
    for file in track(named_like_labels(files), 'Checking images'):
        with suppress(UnreadableImage):  # it is named later
            textures[file] = find_texture(reader.read(file, by_windows=True).rows)
    refuse_labels(textures)


def _refuse_mixed_types(headers: Mapping[ImageFile, Header], reader: ImageReader) -> None:
    """Show the reader one file of each type, so that it stops before any mask is written."""
    examples = {header.sample_type: file for file, header in headers.items() if any(header.size)}
    for file in examples.values() if len(examples) > 1 else ():
        with suppress(UnreadableImage):
            reader.read(file, by_windows=True)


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
