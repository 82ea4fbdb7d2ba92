"""Score a checkpoint on labelled images, alone or against another."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from json import dumps
from typing import Any

import numpy as np

from mmhcl.engine.launch import choose_device
from mmhcl.errors import InputError
from mmhcl.evaluation.label_maps import read_label_map
from mmhcl.evaluation.label_space import LabelSpace
from mmhcl.evaluation.labels import Labels
from mmhcl.evaluation.legends import find_legend, read_legend
from mmhcl.evaluation.pairing import pair_labels
from mmhcl.evaluation.piped_labels import PipedLabels
from mmhcl.evaluation.scores import class_areas, confusion_matrix
from mmhcl.evaluation.summary import compare, summarise
from mmhcl.evaluation.tables import format_result
from mmhcl.io.atomic import write_text
from mmhcl.io.changes import WatchedFile
from mmhcl.io.headers import read_header
from mmhcl.io.images import ImageFile, find_images
from mmhcl.io.outputs import check_json_destination
from mmhcl.io.paths import PathLike, user_path
from mmhcl.io.progress import track
from mmhcl.io.wording import warn
from mmhcl.seg.configs.label_conventions import LabelConvention
from mmhcl.seg.configs.reading import load_config
from mmhcl.seg.inference.predictor import Predictor

FORMAT_VERSION = 1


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
) -> dict[str, Any]:
    """Print each class's IoU and Dice, and return the scores, in percent.

    Args:
        config, checkpoint: The stock config and the weights to score.
        images: A folder, a list file or one image.
        labels: The folder of their labels, or the label of a lone image.
        label_map: A JSON or YAML file that maps the model's classes to those of the labels.
        json: Where to write the returned dict.
        against: Another checkpoint of the same config, whose scores are subtracted.
        label_format: 'ids', 'binary', 'colours' or 'grey', for labels that are ambiguous.
        skip_unlabelled: Score the images that have labels, rather than stop at those without.
        device: By default CUDA, if there is one.
        cfg_options: Overrides of the config.
    """
    if json is not None:
        json = user_path(json)
        check_json_destination(
            json, 'mIoU', [config, checkpoint, images, labels, label_map, against]
        )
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
    )
    areas = np.stack([class_areas(confusions) for _, confusions in scorer.confusions()], axis=1)

    result: dict[str, Any] = dict(
        format_version=FORMAT_VERSION,
        checkpoint=str(checkpoint),
        num_images=areas.shape[1],
        **summarise(areas[0], scorer.space),
    )
    if scorer.skipped:
        result['skipped'] = scorer.skipped
    if against is not None:
        result['against'] = dict(checkpoint=str(against), **summarise(areas[1], scorer.space))
        result['difference'] = compare(areas[0], areas[1], scorer.space)
    print(format_result(result))
    if json is not None:
        write_text(json, dumps(result, indent=2, allow_nan=False) + '\n')
    return result


class Scorer:
    """Checkpoints of one config, and labelled images that have been paired and checked.

    The arguments are those of :func:`evaluate`.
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
    ):
        cfg = load_config(config, cfg_options)
        files = find_images(images)
        chosen = choose_device(device, training=False)
        self._predictors = [Predictor(cfg, checkpoint, chosen) for checkpoint in checkpoints]
        first = self._predictors[0]
        for checkpoint, other in zip(checkpoints, self._predictors, strict=True):
            if other.classes != first.classes and sorted(other.classes) == sorted(first.classes):
                raise InputError(
                    f'{checkpoint} and {checkpoints[0]} order their classes differently.'
                )
        legend = None
        if label_map is not None and str(label_map).lower().endswith('.txt'):
            legend = read_legend(user_path(label_map))
        is_mapped = label_map is not None and legend is None
        convention = LabelConvention(cfg, first.meta)
        self.pairs = pair_labels(files, labels, convention.suffixes, skip_unlabelled)
        self.skipped: list[dict] = []
        legend = legend or find_legend(labels)

        def read_labels(space: LabelSpace) -> Labels | PipedLabels:
            if not is_mapped and convention.has_own_steps and label_format == 'auto':
                # An export that the config's steps can't read may still explain itself.
                with suppress(InputError) if legend else nullcontext():
                    return PipedLabels(self.pairs, space, convention.run)
            return Labels(self.pairs.values(), space, label_format, legend)

        if label_map is not None and is_mapped:
            spaces = [read_label_map(label_map, first.classes)]
        else:
            spaces = convention.scored_spaces(first.classes, first.palette)
        self.space, self._labels = _first_that_fits(spaces, read_labels)
        self._watched = {file: self._check(file) for file in self.pairs}

    def confusions(self) -> Iterator[tuple[ImageFile, np.ndarray]]:
        """Yield each image with the ``confusion_matrix`` of each checkpoint, M x K x (K + 1).

        An image or a label that has changed since it was checked is named in ``skipped``.
        """
        from_model, count = np.array(self.space.from_model, np.int16), len(self.space.names)
        self.skipped = []
        for file in track(self.pairs, 'Scoring images'):
            if change := next(filter(None, (one.change() for one in self._watched[file])), None):
                warn(f'{change}. The scores leave {file.name} out.')
                self.skipped.append(dict(name=file.name, reason=change))
                continue
            image = self._predictors[0].reader.read(file)
            self._check_size(file, image.original_shape)
            label = self._labels.read(self.pairs[file])[image.placement.region]
            masks = (from_model[predictor.segment(image)] for predictor in self._predictors)
            yield file, np.stack([confusion_matrix(label, mask, count) for mask in masks])
        if len(self.skipped) == len(self.pairs):
            raise InputError(f'No image is left to score: {self.skipped[0]["reason"]}.')

    def _check(self, file: ImageFile) -> list[WatchedFile]:
        label = self.pairs[file]
        size = read_header(file.path).upright_size if os.access(file.path, os.R_OK) else None
        if size != self._labels.shapes[label]:
            # A header can mislead: the loader has the last word.
            self._check_size(file, self._predictors[0].reader.read(file).original_shape)
        return [WatchedFile(file.path), WatchedFile(label)]

    def _check_size(self, file: ImageFile, shape: Sequence[int]) -> None:
        label = self.pairs[file]
        height, width = self._labels.shapes[label]
        if (height, width) == tuple(shape):
            return
        advice = 'Labels must have the size of their images.'
        if (width, height) == tuple(shape):
            advice = 'If the image has an EXIF rotation, its label must be turned the same way.'
        raise InputError(
            f'Size mismatch: the label {label} is {width}x{height}, but the image {file.path} is '
            f'{shape[1]}x{shape[0]}. {advice}'
        )


def _first_that_fits(
    spaces: Sequence[LabelSpace], read: Callable[[LabelSpace], Labels | PipedLabels]
) -> tuple[LabelSpace, Labels | PipedLabels]:
    faults = []
    for space in spaces:
        try:
            return space, read(space)
        except InputError as fault:
            faults.append(fault)
    raise faults[0]
