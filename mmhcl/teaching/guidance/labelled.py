"""The few target images that the user has labelled."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmengine import Config
from mmengine.registry import DATASETS

from mmhcl.errors import InputError
from mmhcl.images.finding import ImageFile
from mmhcl.io.checkpoint import file_sha256
from mmhcl.io.paths import PathLike
from mmhcl.io.progress import track
from mmhcl.io.wording import abridge, tell, warn
from mmhcl.labels.draft_files import DraftFiles
from mmhcl.labels.drafts import DraftFinder, describe_drafts
from mmhcl.labels.label_space import NO_CLASS
from mmhcl.ranks import agreed
from mmhcl.seg.configs.added_classes import widen_config
from mmhcl.seg.configs.classes import class_info
from mmhcl.seg.configs.label_conventions import LabelConvention
from mmhcl.seg.configs.reading import load_config
from mmhcl.seg.data.datasets import TargetImages
from mmhcl.seg.data.label_sets import LabelSet, check_label_size, open_labels
from mmhcl.seg.data.placement import Box, Placement
from mmhcl.seg.inference.predictor import Predictor
from mmhcl.seg.models.widening import AddedClasses
from mmhcl.teaching.supervision import compress, decompress

from .user_labels import UserLabels


@DATASETS.register_module()
class LabelledImages:
    """Labels of some of a run's images, matched by name and read as ``mmhcl evaluate`` does.

    Args:
        labels: Their folder, or an export. In masks, transparent pixels and those at the ignore
            index are unpainted.
        label_format, label_map: As for ``mmhcl evaluate``.
        config, cfg_options: The stock config, and its overrides, whose test dataset says how
            labels are numbered. By default that is the run's config.
        share: The least part of the training crops that comes from these images.
        keep_suspects: Whether to use even the labels that look faulty.
        reviewed: Whether to use even those that are a model's untouched drafts.
    """

    def __init__(
        self,
        labels: PathLike,
        label_format: str = 'auto',
        label_map: PathLike | None = None,
        config: PathLike | None = None,
        cfg_options: Mapping[str, Any] | None = None,
        share: float = 0.33,
        keep_suspects: bool = False,
        reviewed: bool = False,
    ) -> None:
        if not 0 <= share < 1:
            raise ValueError(f'share must be at least 0 and below 1, not {share}')
        self.labels, self.label_format, self.label_map = labels, label_format, label_map
        self.config, self.cfg_options = config, cfg_options
        self.share, self.keep_suspects, self.reviewed = share, keep_suspects, reviewed

    def read(
        self,
        targets: TargetImages,
        cfg: Config,
        meta: Mapping,
        segmentor: Any = None,
        resuming: bool = False,
    ) -> UserLabels:
        """The labels of the windows of ``targets``, for the run of ``cfg``.

        A run that is ``resuming`` has used them already, and wants only their fingerprint.
        """
        run_model, added = cfg.model, AddedClasses.of(cfg.model)
        cfg = self._stock_config(cfg, added)
        convention, info = LabelConvention(cfg, meta), class_info(cfg, meta, segmentor)
        how = convention, info['classes'], info['palette'], self.label_map, self.label_format
        with open_labels(targets.files, targets.reader, self.labels, *how, 'usual') as given:
            for remark in given.remarks:
                tell(remark)
            space, finder, sources = given.space, None, []
            if not (self.reviewed or resuming):
                near = filter(None, [self.labels, run_model.get('source_checkpoint'), os.curdir])
                finder = DraftFinder(DraftFiles(info['classes'], info['palette'], near), space)
                sources = [] if segmentor is None else [_source(cfg, run_model, segmentor)]
            maps, windows, fingerprint = _read_windows(given, targets, finder, sources)
        drafts = agreed(finder.names) if finder else []
        used = {file.name: indices for file, indices in windows.items() if file.name not in drafts}
        if not used:
            raise InputError(f'No label is left to learn from. {describe_drafts(drafts)}')

        def read_window(index: int) -> torch.Tensor:
            return decompress(maps[index], targets.window_shape(index)).long()

        trained = (meta.get('mmhcl') or {}).get('labelled_images', ())
        known = [file.name for file in windows if trained and file_sha256(file.path) in trained]
        settings = self.share, self.keep_suspects, known, drafts
        new = added.names if added else ()
        labels = UserLabels(used, read_window, space, fingerprint, *settings, new)
        if new:
            _check_new_classes(labels)
        return labels

    def _stock_config(self, run: Config, added: AddedClasses | None) -> Config:
        if not self.config:  # the run's own images say nothing of labels
            return Config({key: value for key, value in run.items() if key != 'train_dataloader'})
        cfg = load_config(self.config, self.cfg_options)
        return widen_config(cfg, added) if added else cfg


def _read_windows(
    given: LabelSet, targets: TargetImages, finder: DraftFinder | None, sources: Sequence[Predictor]
) -> tuple[dict[int, torch.Tensor], dict[ImageFile, list[int]], str]:
    """Each painted window's compressed label, each image's windows, and a hash of them all.

    The ``finder`` is shown each label, with what the ``sources`` predict for its image.
    """
    boxes: dict[ImageFile, dict[int, Box]] = defaultdict(dict)
    for index in range(len(targets)):
        number, box = targets.window_box(index)
        boxes[targets.files[number]][index] = box
    # Renderings of one scene may share a label, which could then not be held out.
    pairs = {file: path for path, file in {p: f for f, p in given.pairs.items()}.items()}

    maps, windows = {}, defaultdict(list)
    digest = hashlib.sha256(repr(list(given.space.from_model)).encode())
    for file, path in track(pairs.items(), 'Reading labels'):
        image = targets.reader.read(file)
        check_label_size(path, given.files.shapes[path], file, image.original_shape)
        label = given.files.read(path)
        if finder:
            masks = (source.segment(image) for source in sources)
            given.examine(finder, file, label, image.placement.region, masks)
        for index, box in boxes[file].items():
            classes = place_label(label, image.placement, box)
            if image.valid is not None:
                classes[~image.valid[box]] = NO_CLASS
            if (classes != NO_CLASS).any():
                maps[index] = compress(torch.from_numpy(classes))
                windows[file].append(index)
                digest.update(f'{index} '.encode() + classes.astype('<i2').tobytes())
    if empty := abridge(str(path) for file, path in pairs.items() if file not in windows):
        if not windows:
            raise InputError(f'Nothing is painted where the model looks in {empty}.')
        warn(f'Nothing is painted where the model looks in {empty}, which is not used.')
    return maps, windows, digest.hexdigest()


def _check_new_classes(labels: UserLabels) -> None:
    """Stop unless each is painted, as a class of its own."""
    space, windows = labels.space, [index for one in labels.windows.values() for index in one]
    painted = {one for index in windows for one in labels.read(index).unique().tolist()}
    for name, index in zip(labels.new, labels.new_labels, strict=True):
        if index != NO_CLASS and space.from_model.count(index) > 1:
            raise InputError(f'The label map merges the new class {name!r} with another.')
        if index == NO_CLASS or index not in painted:
            id_ = '' if index == NO_CLASS else f', or by the id {space.ids[index]}'
            raise InputError(
                f'No label shows the new class {name!r}, so nothing can teach it. Labels give '
                f'it by that name{id_}, or as a --label-map says.'
            )


def _source(cfg: Config, run_model: Mapping, segmentor: torch.nn.Module) -> Predictor:
    """The run's source, which predicts as it did for ``check --to-label``."""
    added = run_model.get('added_classes')
    stock = Config({**cfg, 'model': run_model['segmentor'], 'added_classes': added})
    with torch.random.fork_rng(devices=[]):  # building a model draws numbers
        return Predictor(stock, run_model['source_checkpoint'], next(segmentor.parameters()).device)


def place_label(label: np.ndarray, placement: Placement, box: Box) -> np.ndarray:
    """The part of a label that lies under ``box`` of the image as the pipeline has placed it."""
    rows, columns = (axis + 0.5 for axis in np.ogrid[box])
    places = [a * rows + b * columns + c for a, b, c in np.linalg.inv(placement.matrix)[:2]]
    inside = np.ones(places[0].shape, bool)
    for place, span in zip(places, placement.region, strict=True):
        inside &= (place >= span.start) & (place < span.stop)
    y, x = (np.where(inside, place, 0).astype(int) for place in places)
    return np.where(inside, label[y, x], NO_CLASS).astype(np.int16)
