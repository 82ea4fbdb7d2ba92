"""A model's masks of the images to label next: for CVAT, and as COCO JSON for other tools."""

import json
import os
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import cv2
import numpy as np
import torch
from mmengine import Config
from mmengine.dist import master_only

from mmhcl.errors import InputError
from mmhcl.evaluation.drawing import colourise
from mmhcl.images.finding import ImageFile
from mmhcl.io.paths import PathLike
from mmhcl.io.progress import track
from mmhcl.io.seals import sealed, sealed_path, write_sealed
from mmhcl.io.wording import say, warn
from mmhcl.labels.draft_files import MASKS, DraftFiles
from mmhcl.labels.legends import NAME
from mmhcl.labels.outlines import coco_annotations
from mmhcl.seg.data.datasets import TargetImages
from mmhcl.seg.inference.predictor import Predictor

from .group_lists import UNLISTABLE
from .run_folder import RunFolder

_BLANK = [0, 0, 0]  # the background, and all that has no class


class Draft(NamedTuple):
    file: ImageFile
    stem: str  # its name, with its folders but no suffix
    png: bytes  # in the colours of ``DraftFiles``


@master_only
def finish(
    folder: RunFolder, cfg: Config, targets: TargetImages, device: torch.device, no_images: bool
) -> None:
    """Do what follows ``adapted.pth``, or what of it a killed run has left undone."""
    missing = [path for path in folder.to_label if not (no_images or os.path.lexists(path))]
    report = folder.read_report() if missing else None
    if report and any(report['examples'].values()):  # a run with --no-images has none
        export_masks(cfg, folder.adapted, targets, report['suggested_images'], missing, device)
    folder.end()


def kind_of_drafts(path: PathLike) -> str:
    """The kind of its seal, which tells the format."""
    return 'coco' if Path(path).suffix.lower() == '.json' else 'drafts'


def export_masks(
    cfg: Config,
    checkpoint: PathLike,
    targets: TargetImages,
    images: Sequence[str],
    paths: Sequence[Path],
    device: torch.device,
) -> None:
    """Write files that ``--labels`` reads back once they are corrected."""
    predictor = Predictor(cfg, checkpoint, device)
    legend = DraftFiles(predictor.classes, predictor.palette)
    drafts = list(_draw(predictor, targets, images, legend))
    if not drafts:
        warn(f'There is no mask to correct, so {paths[0].name} is not written.')
        return
    for path in paths:
        is_coco = kind_of_drafts(path) == 'coco'
        (_write_coco if is_coco else _write_archive)(path, drafts, legend)
        form = 'as COCO JSON' if is_coco else 'for CVAT'
        say(f'Masks of {len(drafts)} images to label next, {form}: {path}')


def _draw(
    predictor: Predictor, targets: TargetImages, images: Sequence[str], legend: DraftFiles
) -> Iterator[Draft]:
    files = [file for file in targets.files if file.name in images]
    stems = [str(PurePosixPath(file.name).with_suffix('')).lstrip('/') for file in files]
    counts = Counter(stems)
    for file, stem in track(zip(files, stems, strict=True), 'Drafting masks', len(files)):
        try:
            if UNLISTABLE.search(stem):
                raise InputError('CVAT takes only names that are one line of UTF-8.')
            image = targets.reader.read(file)
            if image.is_tile or counts[stem] > 1 or '..' in stem.split('/'):
                raise InputError('CVAT could not take its size, or tell it by its name.')
            mask = colourise(predictor.segment(image), legend.colours)
        except InputError as error:  # the run's result is safe, and worth more
            warn(f'There is no mask of {file.name} to correct: {error}')
            continue
        picture = np.zeros((*image.original_shape, 3), np.uint8)
        picture[image.placement.region] = mask
        if image.empty is not None:
            picture[image.empty] = _BLANK
        png = sealed(bytes(cv2.imencode('.png', picture)[1]), 'png')
        legend.keep(file, png)
        yield Draft(file, stem, png)


def _write_archive(path: Path, drafts: Sequence[Draft], legend: DraftFiles) -> None:
    """CVAT's format "Segmentation mask 1.1"."""
    pairs = zip(legend.names, legend.colours, strict=True)
    lines = [f'{name}:{r},{g},{b}::' for name, (r, g, b) in pairs]
    if _BLANK not in legend.colours:
        lines.insert(0, 'background:0,0,0::')
    with sealed_path(path, 'drafts') as scratch, zipfile.ZipFile(scratch, 'w') as archive:
        for draft in drafts:
            archive.writestr(f'{MASKS}/{draft.stem}.png', draft.png)
        archive.writestr(NAME, '\n'.join(['# label:color_rgb:parts:actions', *lines, '']))
        stems = ''.join(f'{draft.stem}\n' for draft in drafts)
        archive.writestr('ImageSets/Segmentation/default.txt', stems)


def _write_coco(path: Path, drafts: Sequence[Draft], legend: DraftFiles) -> None:
    """The background is what no polygon covers. Ids count from 1: to CVAT, 0 is no class."""
    painted = [index for index, colour in enumerate(legend.colours) if colour != _BLANK]
    categories = [
        dict(id=id_, name=legend.names[index], supercategory='')
        for id_, index in enumerate(painted, 1)
    ]
    images: list[dict] = []
    annotations: list[dict] = []
    for number, draft in enumerate(drafts, 1):
        (classes,) = legend.decode(draft.png)
        name, (height, width) = draft.file.name.lstrip('/'), classes.shape
        images.append(dict(id=number, file_name=name, height=height, width=width))
        for id_, index in enumerate(painted, 1):
            for one in coco_annotations(classes == index) if index in classes else ():
                ids = dict(id=len(annotations) + 1, image_id=number, category_id=id_)
                annotations.append(ids | one)
    content = dict(licenses=[], categories=categories, images=images, annotations=annotations)
    info = dict(description="A model's drafts, by mmhcl")
    write_sealed(path, json.dumps(content | dict(info=info)) + '\n', 'coco')
