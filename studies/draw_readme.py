"""Draw the README's two figures from the leaderboard's results and its run on chase."""

import argparse
import json
from pathlib import Path

import cv2
import matplotlib.pyplot as plt
import numpy as np

from mmhcl.benchmark.suite import read_suite
from mmhcl.evaluation.scores import class_areas, confusion_matrix, mean_iou
from mmhcl.images.finding import find_images
from mmhcl.seg.configs.reading import load_config
from mmhcl.seg.inference.predictor import Predictor

BARS = {'adabn': 'AdaBN', 'hcl': "HCL, the paper's method", 'default': "mmhcl's default"}
COLOURS = '#b8bec7', '#6f7b8a', '#1668c1'


def draw_fundus(paths: dict[str, str], adapted: Path, out: Path) -> None:
    """The test image whose gain is the median."""
    cfg = load_config(paths['config'])
    models, rows = [Predictor(cfg, one) for one in (paths['checkpoint'], adapted)], []
    for file in find_images(paths['test_images']):
        label = cv2.imread(str(Path(paths['test_labels'], f'{file.path.stem}.png')), 0).astype(int)
        masks = [model.predict(file) for model in models]
        label[label == 255] = -1
        scores = [mean_iou(class_areas(confusion_matrix(label, mask, 2))) for mask in masks]
        rows.append((scores, [cv2.imread(str(file.path))[..., ::-1], *masks, label > 0]))
    (before, after), panels = sorted(rows, key=lambda row: np.diff(row[0]))[len(rows) // 2]
    titles = 'New camera', f'Before: {before:.0f} mIoU', f'After: {after:.0f} mIoU', 'Label'
    figure, axes = plt.subplots(1, 4, figsize=(10, 2.7), layout='constrained')
    for axis, panel, title in zip(axes, panels, titles, strict=True):
        axis.imshow(panel, cmap='gray')
        axis.set_title(title)
        axis.axis('off')
    figure.savefig(out, dpi=110, pil_kwargs=dict(quality=88))


def draw_gains(results: Path, out: Path) -> None:
    runs = [run for run in json.loads(results.read_bytes())['runs'] if run['status'] == 'done']
    tasks = list(dict.fromkeys(run['task'] for run in runs))

    def score(method: str, task: str) -> float:
        return np.mean([r['mIoU'] for r in runs if (r['method'], r['task']) == (method, task)])

    figure, axis = plt.subplots(figsize=(10, 3), layout='constrained')
    for at, (method, title) in enumerate(BARS.items()):
        gains = [score(method, task) - score('source', task) for task in tasks]
        places = np.arange(len(tasks)) + 0.27 * (at - 1)
        bars = axis.bar(places, gains, 0.27, label=title, color=COLOURS[at])
    axis.bar_label(bars, fmt='%+.1f')
    axis.axhline(0, color='black', linewidth=0.8)
    axis.set(xticks=range(len(tasks)), xticklabels=tasks, ylabel='mIoU over the source model')
    axis.margins(y=0.12)
    axis.spines[['top', 'right']].set_visible(False)
    axis.legend(frameon=False, ncols=3, loc='upper center')
    figure.savefig(out, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/benchmark/shared'))
    args = parser.parse_args()
    run = next(run for run in read_suite('configs/suites/shared.yaml') if run.task == 'chase')
    draw_fundus(
        run.paths, args.work_dir / run.folder / 'adapted.pth', Path('docs/images/fundus.jpg')
    )
    draw_gains(Path('docs/results/shared.json'), Path('docs/images/gains.png'))


if __name__ == '__main__':
    main()
