"""Do chosen images teach more than random ones, and how often does the interval hold the gain?

Labels come from the first half of each task's test split, and the second half is scored. No model
is trained: the scores are those of the teachers, which the labels correct.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from mmengine import DefaultScope
from mmengine.registry import HOOKS, MODELS
from torch import Tensor

from mmhcl.apis.configuring import configure_run, crop_size, load_recipe
from mmhcl.apis.source import Source
from mmhcl.apis.teaching_options import teacher_settings
from mmhcl.benchmark.suite import read_suite
from mmhcl.cli import reporting_mistakes
from mmhcl.engine.loop import build_dataset
from mmhcl.evaluation.scores import mean_iou_present
from mmhcl.teaching.evidence.features import DIMENSIONS
from mmhcl.teaching.guidance.consulting import read_images
from mmhcl.teaching.guidance.correction import Correction
from mmhcl.teaching.guidance.holdout import cross_validate
from mmhcl.teaching.guidance.labelled import LabelledImages
from mmhcl.teaching.guidance.readings import Describer, Readings
from mmhcl.teaching.plan import make_plan
from mmhcl.views import TargetSample

COUNT, PLACES = 5, 150


def read_task(paths: dict[str, str]) -> tuple[list[Readings], Tensor]:
    """The test images by name, as the teachers read them who were chosen on the task's images."""
    source = Source.open(paths['config'], paths['checkpoint'], {})
    with tempfile.NamedTemporaryFile('w', suffix='.txt') as listing:
        files = [f for key in ('images', 'test_images') for f in sorted(Path(paths[key]).iterdir())]
        print(*(file.absolute() for file in files), sep='\n', file=listing, flush=True)
        cfg = configure_run(source, dict(images=listing.name), load_recipe('default'), None, 0)
        targets = build_dataset(cfg, crop_size(cfg))
    model, teaching = MODELS.build(cfg.model), HOOKS.build(teacher_settings(cfg)).teaching
    model.init_weights()
    labels = LabelledImages(paths['test_labels']).read(targets, source.cfg, source.meta)
    unlabelled = [i for i in range(len(targets)) if targets.name(i) not in labels.windows]
    sample = TargetSample(targets, model.view, 4, 0, torch.device('cpu')).among(unlabelled)
    model.eval().dense.probe(next(sample.batches(1, size=1)).images)
    trial = teaching.examine(model.dense, sample, targets.metainfo['classes'])
    chosen = make_plan(teaching.policy, trial.evidence).teachers or (0,)
    labeller = teaching.prepare(model.dense, trial, chosen)
    describer = Describer(trial.candidates[chosen[0]], trial.features)
    images = read_images(labels, trial.sample, labeller, trial.candidates, describer, 4000)
    return [images[name] for name in sorted(images)], labels.members


def choose(pool: list[Readings]) -> list[int]:
    """Images whose places look, to the prior, most like those that the teachers dispute."""
    generator, places, disputes = torch.Generator().manual_seed(0), [], []
    for image in pool:
        dispute = 1 - image.teachers.softmax(2).mean(1).amax(1)
        drawn = torch.multinomial(dispute + 1e-6, PLACES, generator=generator)
        places.append(F.normalize(image.features[drawn, -DIMENSIONS:]))
        disputes.append(dispute.mean().expand(PLACES))
    likeness = torch.stack([(torch.cat(places) @ own.T).amax(1) for own in places])
    for at in range(len(pool)):  # an image earns no more for its own places than its best rival
        own = slice(at * PLACES, (at + 1) * PLACES)
        likeness[at, own] = likeness[:, own].topk(2, 0).values[1]
    covered, chosen = torch.zeros(likeness.shape[1]), []
    for _ in range(COUNT):
        worth = torch.maximum(likeness, covered) @ torch.cat(disputes)
        worth[chosen] = -1
        chosen.append(int(worth.argmax()))
        covered = torch.maximum(covered, likeness[chosen[-1]])
    return chosen


def try_labels(labelled: list[Readings], test: list[Readings], members: Tensor) -> tuple:
    """The gain on ``test`` of the teachers that the labels pick, and if the interval held it."""
    estimate = cross_validate(labelled, members, must_gain=False)
    ways = {
        'source': lambda image: image.source,
        'label-free': lambda image: image.teachers[:, 0],
        'corrected': Correction.fit(labelled, members).weakened(estimate.strength).of_pixels,
    }
    before, after = (
        mean_iou_present(sum(image.areas(ways[name](image), members) for image in test))
        for name in ('source', estimate.choice)
    )
    low, high = estimate.interval or (np.nan, np.nan)
    return after - before, low <= after - before <= high


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('suite', type=Path, help='such as configs/suites/shared.yaml')
    parser.add_argument('tasks', nargs='+')
    parser.add_argument('--draws', type=int, default=8, help='of random images')
    args = parser.parse_args()
    tasks = {run.task: run.paths for run in read_suite(args.suite)}
    rows = ['| Task | Chosen | Random | Worst random | Interval held |', '|---' * 5 + '|']
    for task in args.tasks:
        with DefaultScope.overwrite_default_scope('mmseg'):
            images, members = read_task(tasks[task])
        pool, test = images[: len(images) // 2], images[len(images) // 2 :]
        rng = np.random.default_rng(0)
        draws = [rng.choice(len(pool), COUNT, replace=False) for _ in range(args.draws)]
        (chosen, _), *others = (
            try_labels([pool[at] for at in draw], test, members) for draw in (choose(pool), *draws)
        )
        gains, held = np.transpose(others)
        figures = ' | '.join(f'{gain:+.1f}' for gain in (chosen, gains.mean(), gains.min()))
        rows.append(f'| {task} | {figures} | {held.sum():.0f} of {len(held)} |')
    print(*rows, sep='\n')


if __name__ == '__main__':
    with reporting_mistakes():
        main()
