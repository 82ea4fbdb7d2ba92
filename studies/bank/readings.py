"""What the judges say of each checkpoint of a real shift, beside its true score."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from mmengine import DefaultScope

from mmhcl.apis.configuring import configure_run, crop_size, load_recipe
from mmhcl.apis.estimating import open_model
from mmhcl.apis.profile import load_prior
from mmhcl.apis.source import Source
from mmhcl.engine.loop import build_dataset
from mmhcl.estimation import Reading, Survey
from mmhcl.estimation.survey import Labelled
from mmhcl.io.checkpoint import file_sha256, load_strictly
from mmhcl.teaching.evidence.features import Features
from mmhcl.teaching.profile import read_profile

from .recording import TestImages
from .runs import METHODS, whole_run
from .shifts import Shift

HOME_IMAGES = 4
#: What each of the leaderboard's methods learns from.
TEACHING = {'default': 'own', 'default with a profile': 'profile'}


@dataclass
class Case:
    shift: str
    field: str
    method: str
    reading: Reading  # every window is labelled
    threshold: float  # the confidence that as many points pass as are right, at the source's site


def read_shift(shift: Shift, cache: Path, benchmark: Path) -> list[Case]:
    """The source, AdaBN, and whichever whole runs of this shift the bank or a ``benchmark`` has."""
    task, folder = shift.build(cache), cache / 'readings' / str(shift)
    checkpoints = [('source', Path(task['checkpoint']))]
    for method in METHODS:  # of whichever code; only the quick one is made if it is missing
        made = sorted(cache.glob(f'*/runs/{shift}/{method}/adapted.pth'))[:1]
        if not made and method == 'adabn':
            made = [whole_run(shift, task, method, folder.parent)]
        checkpoints += [(method, path) for path in made]
    if shift.source.kind == 'plain' and shift.source.site.is_home:
        name = dict(streets=shift.target.name, retinas='chase', cells='wbc').get(
            shift.target.field, shift.target.field
        )
        found = ((one, benchmark / name / one / 'seed_0/adapted.pth') for one in TEACHING)
        checkpoints += [pair for pair in found if pair[1].exists()]
    paths = [folder / f'{method}-{file_sha256(path)[:12]}.pickle' for method, path in checkpoints]
    missing = {path: one for path, one in zip(paths, checkpoints, strict=True) if not path.exists()}
    if missing:
        folder.mkdir(parents=True, exist_ok=True)
        with DefaultScope.overwrite_default_scope('mmseg'):
            _read(shift, task, shift.profile(cache), missing)
    cases = [pickle.loads(path.read_bytes()) for path in paths]
    # A run that has kept the source is no further model.
    return [one for one in cases if one is cases[0] or one.reading.disagreement(cases[0].reading)]


def _read(
    shift: Shift, task: Mapping[str, str], profile: Path, wanted: Mapping[Path, tuple[str, Path]]
) -> None:
    source = Source.open(task['config'], task['checkpoint'], {})
    dataset = dict(images=task['test_images'], copies=False)
    cfg = configure_run(source, dataset, load_recipe('default'), None, 0)
    model, _ = open_model(cfg, build_dataset(cfg, crop_size(cfg)), torch.device('cpu'))
    classes, mirror = cfg.train_dataloader.dataset.metainfo.classes, model.view.mirror

    def survey(test: TestImages, features: Features | None, step: int = 1) -> Survey:
        members = torch.arange(len(test.space.names))[:, None] == torch.tensor(
            test.space.from_model
        )
        pairs = list(zip(test.windows, test.labels, strict=True))[::step]
        labelled = [Labelled(str(one.index), one, torch.tensor(true)) for one, true in pairs]
        names, windows, _ = zip(*labelled, strict=True)
        return Survey(windows, names, features, members, labelled)

    split = shift.source.site.training
    home = TestImages(dict(test_images=split / 'images', test_labels=split / 'labels'), classes)
    at_home = survey(home, None, max(len(home.windows) // HOME_IMAGES, 1)).read(
        model.dense, mirror, None
    )
    right, labelled, _ = at_home.checked['labels'].sum((0, 2))
    threshold = float(np.quantile(at_home.backing['own'], 1 - right / labelled))

    test, prior = TestImages(task, classes), load_prior(None, torch.device('cpu'))
    own = survey(test, Features(prior, test.windows, read_profile(profile)))
    for path, (method, checkpoint) in wanted.items():
        load_strictly(model.dense.segmentor, checkpoint)
        reading = own.read(model.dense, mirror, TEACHING.get(method))
        case = Case(str(shift), shift.target.field, method, reading, threshold)
        path.write_bytes(pickle.dumps(case))
