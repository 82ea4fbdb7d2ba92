"""How often do ten labelled images tell which of two checkpoints is better?

For each task of a suite, every pair among the source and the adapted checkpoints is compared on
the whole test split. Then, many times, a pool is drawn from the split as the report draws its
sample, and each strategy picks ten of the pool without seeing labels. A pick is right if its mIoU
difference has the sign of the whole split's.
"""

from __future__ import annotations

import argparse
import itertools
from collections import defaultdict
from pathlib import Path

import numpy as np

from mmhcl.benchmark.suite import read_suite
from mmhcl.cli import reporting_mistakes
from mmhcl.engine.launch import choose_device
from mmhcl.errors import InputError
from mmhcl.evaluation.scores import class_areas, confusion_matrix, mean_iou_present
from mmhcl.images.finding import find_images
from mmhcl.labels.label_maps import read_label_map
from mmhcl.labels.pairing import pair_labels
from mmhcl.labels.reading import Labels
from mmhcl.seg.configs.label_conventions import dataset_label_space, label_suffixes
from mmhcl.seg.configs.reading import load_config
from mmhcl.seg.inference.predictor import Predictor
from mmhcl.student.changes import changed_share

COUNT, POOL = 10, 48
SOURCE = 'source'
# Each takes the pool's N x 3 x K areas of one prediction against the other, in random order.
STRATEGIES = {
    'representative': lambda areas: representatives(areas, COUNT),
    'random': lambda areas: list(range(COUNT)),  # what the report suggests
    'most changed': lambda areas: np.argsort([-changed_share(one) for one in areas])[:COUNT],
}


def representatives(areas: np.ndarray, count: int) -> list[int]:
    """Images that together keep, lose and gain each class as all the images do.

    Each is chosen to bring the mean of those chosen nearest to the mean of all (herding).

    Args:
        areas: N x 3 x K pixels of each class: in both predictions, before, and after.
    """
    both, before, after = np.moveaxis(areas.astype(float), 1, 0)
    parts = np.stack([both, before - both, after - both], 1)
    union = parts.sum(1).mean(0)
    # Classes count alike, as in mIoU, but a few stray pixels must not steer the choice.
    features = (parts / (union + 0.002 * union.sum() + 1e-9)).reshape(len(areas), -1)
    features -= features.mean(0)
    chosen: list[int] = []
    for _ in range(min(count, len(areas))):
        errors = np.square(features + features[chosen].sum(0)).sum(1)
        errors[chosen] = np.inf
        chosen.append(int(errors.argmin()))
    return chosen


def measure(paths: dict[str, str], checkpoints: dict[str, Path]) -> tuple[dict, dict]:
    """Each image's areas: by checkpoint against the labels, and by pair against each other."""
    cfg = load_config(paths['config'])
    predictors = {
        name: Predictor(cfg, path, choose_device(None)) for name, path in checkpoints.items()
    }
    source = predictors[SOURCE]
    if 'label_map' in paths:
        space = read_label_map(paths['label_map'], source.classes)
    else:
        space = dataset_label_space(cfg, source.meta, source.model)
    files = find_images(paths['test_images'])
    label_paths = pair_labels(files, paths['test_labels'], label_suffixes(cfg), False)
    labels, from_model = Labels(label_paths.values(), space), np.array(space.from_model)

    scored, compared = defaultdict(list), defaultdict(list)
    for file, label_path in label_paths.items():
        image, label = source.reader.read(file), labels.read(label_path)
        masks = {name: predictor.segment(image) for name, predictor in predictors.items()}
        for name, mask in masks.items():
            scored[name].append(confusion_matrix(label, from_model[mask], len(space.names)))
        for pair in itertools.combinations(masks, 2):
            compared[pair].append(confusion_matrix(*map(masks.get, pair), len(source.classes)))
    return tuple(
        {key: class_areas(np.stack(tables)) for key, tables in part.items()}
        for part in (scored, compared)
    )


def trial_differences(
    first: np.ndarray, second: np.ndarray, changes: np.ndarray, trials: int
) -> tuple[float, np.ndarray]:
    """The mIoU difference on all images, and on each trial's pick by each strategy."""

    def difference(indices: np.ndarray | slice) -> float:
        return mean_iou_present(second[indices].sum(0)) - mean_iou_present(first[indices].sum(0))

    rng = np.random.default_rng(0)
    pools = (rng.permutation(len(changes))[:POOL] for _ in range(trials))
    picks = [[pool[pick(changes[pool])] for pick in STRATEGIES.values()] for pool in pools]
    return difference(slice(None)), np.array([list(map(difference, row)) for row in picks])


def table_row(task: str, kind: str, results: list[tuple[float, np.ndarray]]) -> str:
    """The share of right signs and the mean error, over the pairs of one kind."""
    right = np.mean([(np.sign(picks) == np.sign(full)).mean(0) for full, picks in results], 0)
    errors = np.mean([abs(picks - full).mean(0) for full, picks in results], 0)
    median = np.median([abs(full) for full, _ in results])
    cells = [f'{share:.1%} ({error:.2f})' for share, error in zip(right, errors, strict=True)]
    return f'| {task} | {kind} | {len(results)} | {median:.1f} | {" | ".join(cells)} |'


def study(suite: str, work_dir: Path, seeds: list[int] | None, trials: int) -> list[str]:
    """The lines of a Markdown table, and notes under it."""
    heads = ['task', 'compared with', 'pairs', 'median difference', *STRATEGIES]
    lines, notes = [f'| {" | ".join(heads)} |', '|---' * len(heads) + '|'], ['']
    for task, paths in {run.task: run.paths for run in read_suite(suite)}.items():
        if (size := len(find_images(paths['test_images']))) <= COUNT:
            notes.append(f'{task}: left out, as any {COUNT} images are all of its {size}.')
            continue
        found = {
            f'{path.parent.parent.name}/{path.parent.name}': path
            for seed in seeds or ['*']
            for path in sorted((work_dir / task).glob(f'*/seed_{seed}/adapted.pth'))
            if path.parent.parent.name != SOURCE
        }
        if not found:
            raise InputError(f'There is no METHOD/seed_N/adapted.pth in {work_dir / task}.')
        notes.append(f'{task}: {size} images; {", ".join(found)}.')
        scored, compared = measure(paths, {SOURCE: Path(paths['checkpoint']), **found})
        results = defaultdict(list)
        for (first, second), changes in compared.items():
            full, picks = trial_differences(scored[first], scored[second], changes, trials)
            if full:  # equal checkpoints have no sign to get right
                results['the source' if first == SOURCE else 'each other'].append((full, picks))
        lines += [table_row(task, kind, group) for kind, group in results.items()]
    return lines + notes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('suite', help='such as configs/suites/shared.yaml')
    parser.add_argument('--work-dir', type=Path, help='default: work_dirs/benchmark/SUITE')
    parser.add_argument('--seeds', type=int, nargs='+', help='default: all that are there')
    parser.add_argument('--trials', type=int, default=200, help='pools for each pair')
    args = parser.parse_args()
    work_dir = args.work_dir or Path('work_dirs/benchmark', Path(args.suite).stem)
    with reporting_mistakes():
        print('\n'.join(study(args.suite, work_dir, args.seeds, args.trials)))


if __name__ == '__main__':
    main()
