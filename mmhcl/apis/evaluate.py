"""Score a checkpoint on labelled images, alone or against another."""

import os
from collections.abc import Iterator, Mapping, Sequence
from json import dumps
from pathlib import Path
from typing import Any

import numpy as np

from mmhcl.engine.launch import choose_device
from mmhcl.errors import InputError
from mmhcl.evaluation.label_files import header_shape
from mmhcl.evaluation.label_maps import read_label_map
from mmhcl.evaluation.labels import Labels
from mmhcl.evaluation.pairing import pair_labels
from mmhcl.evaluation.scores import class_areas, confusion_matrix
from mmhcl.evaluation.summary import compare, summarise
from mmhcl.evaluation.tables import format_result
from mmhcl.io.atomic import write_text
from mmhcl.io.images import ImageFile, find_images
from mmhcl.io.progress import track
from mmhcl.seg.configs.label_conventions import dataset_label_space, label_suffixes
from mmhcl.seg.configs.reading import load_config
from mmhcl.seg.inference.predictor import Predictor

FORMAT_VERSION = 1
PathLike = str | os.PathLike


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
        _check_destination(Path(json), [config, checkpoint, images, labels, label_map, against])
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
        num_images=len(scorer.pairs),
        **summarise(areas[0], scorer.space),
    )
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
        self.pairs = pair_labels(find_images(images), labels, label_suffixes(cfg), skip_unlabelled)
        chosen = choose_device(device, training=False)
        self._predictors = [Predictor(cfg, checkpoint, chosen) for checkpoint in checkpoints]
        first = self._predictors[0]
        for checkpoint, other in zip(checkpoints, self._predictors, strict=True):
            if other.classes != first.classes and sorted(other.classes) == sorted(first.classes):
                raise InputError(
                    f'{checkpoint} and {checkpoints[0]} order their classes differently.'
                )
        if label_map is None:
            self.space = dataset_label_space(cfg, first.meta)
        else:
            self.space = read_label_map(label_map, first.classes)
        self._labels = Labels(self.pairs.values(), self.space, label_format)
        for file, label in self.pairs.items():
            if header_shape(file.path) != self._labels.shapes[label]:
                # A header can mislead: the loader has the last word.
                self._check_size(file, first.reader.read(file).original_shape)

    def confusions(self) -> Iterator[tuple[ImageFile, np.ndarray]]:
        """Yield each image with the ``confusion_matrix`` of each checkpoint, M x K x (K + 1)."""
        from_model, count = np.array(self.space.from_model, np.int16), len(self.space.names)
        for file in track(self.pairs, 'Scoring images'):
            image = self._predictors[0].reader.read(file)
            self._check_size(file, image.original_shape)
            label = self._labels.read(self.pairs[file])
            masks = (from_model[predictor.segment(image)] for predictor in self._predictors)
            yield file, np.stack([confusion_matrix(label, mask, count) for mask in masks])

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


def _check_destination(json: Path, inputs: Sequence[PathLike | None]) -> None:
    if json.is_dir():
        raise InputError(f'{json} is a folder; --json needs the name of a file.')
    if json.resolve() in {Path(path).resolve() for path in inputs if path is not None}:
        raise InputError(f'{json} is one of the inputs; give --json another name.')
    folder = next(parent for parent in json.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Can't write {json}: {folder} is not a writable folder.")
