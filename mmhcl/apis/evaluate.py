"""Score a checkpoint on labelled images, alone or against another."""

import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from mmhcl.engine.launch import choose_device
from mmhcl.errors import InputError
from mmhcl.evaluation.scores import class_areas, confusion_matrix
from mmhcl.evaluation.summary import compare, summarise, summarise_part
from mmhcl.evaluation.tables import format_result
from mmhcl.images.finding import ImageFile, by_subfolder, find_images
from mmhcl.images.headers import read_header
from mmhcl.images.masks import IgnoreMasks
from mmhcl.io.changes import WatchedFile
from mmhcl.io.outputs import check_destinations, write_json
from mmhcl.io.paths import PathLike, refusing_empty_paths, user_path
from mmhcl.io.progress import track
from mmhcl.io.stopping import stopping_cleanly
from mmhcl.io.wording import abridge, say, warn
from mmhcl.labels.draft_files import DraftFiles
from mmhcl.labels.drafts import DraftFinder, describe_drafts
from mmhcl.labels.label_space import NO_CLASS
from mmhcl.seg.configs.label_conventions import LabelConvention
from mmhcl.seg.data.label_sets import check_label_size, open_labels
from mmhcl.seg.inference.predictor import Predictor, load_stock_config

FORMAT_VERSION = 1


@stopping_cleanly()
@refusing_empty_paths
def evaluate(
    config: PathLike,
    checkpoint: PathLike,
    images: PathLike,
    labels: PathLike,
    *,
    label_map: PathLike | None = None,
    json: PathLike | None = None,
    against: PathLike | None = None,
    label_format: str = 'auto',
    skip_unlabelled: bool = False,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    ignore_mask: PathLike | None = None,
    nodata: float | Sequence[float] | None = None,
    tiles: bool | None = None,
    reviewed: bool = False,
    by_folder: bool = False,
) -> dict[str, Any]:
    """Print each class's IoU and Dice, and return the scores, in percent.

    Labels that are a model's untouched drafts, or that a checkpoint was trained on, are left out.

    Args:
        config, checkpoint: The stock config and the weights to score.
        images: A folder, a list file or one image.
        labels: A folder of masks, a labelling tool's export, or the label of a lone image.
        label_map: A JSON or YAML file that maps the model's classes to those of the labels.
        json: Where to write the returned dict.
        against: Another checkpoint of the same config, whose scores are subtracted.
        label_format: 'ids', 'binary', 'colours' or 'grey', for labels that are ambiguous.
        skip_unlabelled: Score the images that have labels, rather than stop at those without.
        device: By default CUDA, if there is one.
        cfg_options: Overrides of the config.
        ignore_mask: A mask, or a folder of masks, non-zero where pixels are not scored.
        nodata: The value of empty pixels, or one for each band. They are not scored.
        tiles: Whether the images keep their own scale, without the test pipeline's resize.
        reviewed: Score the drafts too: a person has checked that they are right.
        by_folder: Score each folder that holds images apart, too.
    """
    inputs = [config, checkpoint, images, labels, label_map, against, ignore_mask]
    check_destinations(dict(scores=json), inputs)
    scorer = Scorer(
        config,
        [checkpoint] if against is None else [checkpoint, against],
        images,
        labels,
        label_map=label_map,
        label_format=label_format,
        skip_unlabelled=skip_unlabelled,
        device=device,
        cfg_options=cfg_options,
        ignore_mask=ignore_mask,
        nodata=nodata,
        tiles=tiles,
        reviewed=reviewed,
    )
    with closing(scorer):
        by_image = {file: class_areas(confusions) for file, confusions in scorer.confusions()}
    areas = np.stack(list(by_image.values()), axis=1)

    result: dict[str, Any] = dict(
        format_version=FORMAT_VERSION,
        checkpoint=str(checkpoint),
        num_images=areas.shape[1],
        **summarise(areas[0], scorer.space),
    )
    left_out = dict(skipped=scorer.skipped, drafts=scorer.drafts, trained_on=scorer.trained_on)
    result.update({key: names for key, names in left_out.items() if names})
    if against is not None:
        result['against'] = dict(checkpoint=str(against), **summarise(areas[1], scorer.space))
        result['difference'] = compare(areas[0], areas[1], scorer.space)
    if by_folder:
        places = {file.name: at for at, file in enumerate(by_image)}
        result['folders'] = [
            dict(name=name, **summarise_part(areas[:, [places[x] for x in own]], scorer.space))
            for name, own in by_subfolder(places).items()
        ]
    say('\n'.join([format_result(result), *scorer.remarks()]))
    if json is not None:
        write_json(user_path(json), result, 'scores')
    return result


def find_some(
    images: PathLike, ignore_mask: PathLike | None, at_most: int | None = None
) -> list[ImageFile]:
    """The images, without any ignore masks among them, or so many that are evenly spaced."""
    files = find_images(images)
    files = files if ignore_mask is None else IgnoreMasks(ignore_mask).leave_out(files, images)
    return _spaced(files, at_most)


def _spaced(files: Sequence[ImageFile], at_most: int | None) -> list[ImageFile]:
    count = min(len(files), at_most or len(files))
    return [files[index * len(files) // count] for index in range(count)]


class Scorer:
    """Checkpoints of one config, and labelled images that have been paired and checked.

    The arguments are those of :func:`evaluate`, and ``at_most`` takes a sample of the images. The
    temporary files of an export are removed by ``close()``, or else with the scorer.
    """

    def __init__(
        self,
        config: PathLike,
        checkpoints: Sequence[PathLike],
        images: PathLike,
        labels: PathLike,
        *,
        label_map: PathLike | None = None,
        label_format: str = 'auto',
        skip_unlabelled: bool = False,
        device: str | None = None,
        cfg_options: Mapping[str, Any] | None = None,
        ignore_mask: PathLike | None = None,
        nodata: float | Sequence[float] | None = None,
        tiles: bool | None = None,
        reviewed: bool = False,
        at_most: int | None = None,
    ):
        cfg = load_stock_config(config, cfg_options)
        ignored = None if ignore_mask is None else IgnoreMasks(ignore_mask)
        # Where few have labels, a sample of the images might have none.
        files = find_some(images, ignore_mask, None if skip_unlabelled else at_most)
        chosen = choose_device(device, training=False)
        self._predictors = [
            Predictor(cfg, one, chosen, ignore_mask, nodata, tiles) for one in checkpoints
        ]
        self.predictor = first = self._predictors[0]
        for checkpoint, other in zip(checkpoints, self._predictors, strict=True):
            if other.classes != first.classes and sorted(other.classes) == sorted(first.classes):
                raise InputError(
                    f'{checkpoint} and {checkpoints[0]} order their classes differently.'
                )
        convention = LabelConvention(cfg, first.meta)
        self.skipped: list[dict] = []
        how = convention, first.classes, first.palette, label_map, label_format
        with ExitStack() as stack:
            self._labels = stack.enter_context(
                open_labels(
                    files, first.reader, labels, *how, 'skip' if skip_unlabelled else 'refuse'
                )
            )
            pairs, self.space = self._labels.pairs, self._labels.space
            self.pairs = {file: pairs[file] for file in _spaced(list(pairs), at_most)}
            if ignored:
                ignored.check(self.pairs)
            self._watched = {file: self._check(file) for file in self.pairs}
            self.close = weakref.finalize(self, stack.pop_all().close)
        self.trained_on = [file.name for file in self.pairs if self._was_trained_on(file)]
        self.drafts: list[str] = []
        near = [labels, *checkpoints, os.curdir]
        self._draft_files = None if reviewed else DraftFiles(first.classes, first.palette, near)
        self.is_agreement = False

    def confusions(self) -> Iterator[tuple[ImageFile, np.ndarray]]:
        """Yield each image with the ``confusion_matrix`` of each checkpoint, M x K x (K + 1).

        The images that are left out are then named: in ``trained_on``, in ``drafts``, or in
        ``skipped`` if a file has changed since it was checked.
        """
        finder = DraftFinder(self._draft_files, self.space) if self._draft_files else None
        self.skipped, doubtful = [], {}
        for file in track([f for f in self.pairs if not self._was_trained_on(f)], 'Scoring images'):
            if change := next(filter(None, (one.change() for one in self._watched[file])), None):
                warn(f'{change}. The scores leave {file.name} out.')
                self.skipped.append(dict(name=file.name, reason=change))
                continue
            confusions, may_be_draft = self._score(file, finder)
            if may_be_draft:
                doubtful[file] = confusions
            else:
                yield file, confusions
        if finder:
            self.is_agreement = finder.has_only_predictions and len(self._predictors) == 1
            self.drafts = [] if self.is_agreement else finder.names
        yield from (item for item in doubtful.items() if item[0].name not in self.drafts)
        if len(self.skipped) + len(self.drafts) + len(self.trained_on) == len(self.pairs):
            changes = [f'{entry["reason"]}.' for entry in self.skipped[:1]]
            raise InputError(' '.join(['No image is left to score.', *changes, *self.remarks()]))

    def read_label(self, file: ImageFile) -> np.ndarray:
        """An image's label, in the classes of ``space``."""
        return self._labels.files.read(self.pairs[file])

    def remarks(self) -> Iterator[str]:
        """What a reader of the scores has to know of the labels."""
        yield from self._labels.remarks
        if self.trained_on:
            yield (
                'Left out, since a checkpoint was trained on their labels: '
                f'{abridge(self.trained_on, 10)}. Only other images can test it.'
            )
        if self.drafts:
            yield describe_drafts(self.drafts)
        if self.is_agreement:
            yield "All the labels are a model's masks, so this is agreement with it, not accuracy."

    def _score(self, file: ImageFile, finder: DraftFinder | None) -> tuple[np.ndarray, bool]:
        """An image's confusions, and whether its label may be a draft."""
        from_model, count = np.array(self.space.from_model, np.int16), len(self.space.names)
        image = self.predictor.reader.read(file, by_windows=True)
        self._check_size(file, image.original_shape)
        label, region = self.read_label(file), image.placement.region
        masks = [predictor.segment(image) for predictor in self._predictors]
        may_be_draft = bool(finder and self._labels.examine(finder, file, label, region, masks))
        if image.empty is not None:
            label = np.where(image.empty, NO_CLASS, label)
        confusions = [confusion_matrix(label[region], from_model[mask], count) for mask in masks]
        return np.stack(confusions), may_be_draft

    def _was_trained_on(self, file: ImageFile) -> bool:
        """Whether ``adapt`` was given this image's label, for any of the checkpoints."""
        records = [predictor.meta.get('mmhcl') for predictor in self._predictors]
        return any(
            self._watched[file][0].digest in (record.get('labelled_images') or ())
            for record in records
            if isinstance(record, dict)
        )

    def _check(self, file: ImageFile) -> list[WatchedFile]:
        label = self.pairs[file]
        size = read_header(file.path).upright_size if os.access(file.path, os.R_OK) else None
        if size != self._labels.files.shapes[label]:
            # A header can mislead: the loader has the last word.
            self._check_size(file, self.predictor.reader.read(file).original_shape)
        return [WatchedFile(file.path), WatchedFile(label)]

    def _check_size(self, file: ImageFile, shape: Sequence[int]) -> None:
        label = self.pairs[file]
        check_label_size(label, self._labels.files.shapes[label], file, shape)
