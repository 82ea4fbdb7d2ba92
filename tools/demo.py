"""Train a small model on generated scenes by day, and adapt it to night without labels."""

import argparse
import warnings
from pathlib import Path

import cv2
import numpy as np

import mmhcl
from mmhcl.engine.launch import choose_device, running
from mmhcl.evaluation.drawing import colourise
from mmhcl.images.finding import find_images
from mmhcl.io.paths import user_path
from mmhcl.seg.configs.reading import load_config
from mmhcl.seg.inference.predictor import Predictor

CONFIG = Path(__file__).resolve().parents[1] / 'configs/demo/source.py'
HEIGHT, WIDTH = 96, 128
SKY, GRASS, ROAD, HOUSE, TREE = range(5)
COLOURS_BGR = np.array(
    [[225, 190, 150], [80, 150, 110], [115, 112, 118], [95, 115, 165], [60, 105, 60]]
)
ROUGHNESS = np.array([2, 9, 4, 6, 18])


def draw_label(rng: np.random.Generator) -> np.ndarray:
    label = np.full((HEIGHT, WIDTH), SKY, np.uint8)
    horizon, middle = int(rng.integers(40, 58)), int(rng.integers(40, 88))
    label[horizon:] = GRASS
    left, right = int(rng.integers(-10, 40)), int(rng.integers(88, 138))
    road = [[middle - 4, horizon], [middle + 4, horizon], [right, HEIGHT], [left, HEIGHT]]
    cv2.fillPoly(label, [np.array(road)], ROAD)
    for kind in rng.choice([HOUSE, TREE], 5):
        x, size = int(rng.integers(WIDTH)), int(rng.integers(8, 16))
        y = horizon + size // 2
        if kind == HOUSE:
            corners = np.array([[-1, 0], [-1, -1.3], [0, -2.1], [1, -1.3], [1, 0]])
            cv2.fillPoly(label, [(corners * size + [x, y]).astype(np.int32)], HOUSE)
        else:
            cv2.circle(label, (x, y - 3 * size // 2), size, TREE, -1)
            cv2.line(label, (x, y), (x, y - size), TREE, 3)
    return label


def paint(label: np.ndarray, rng: np.random.Generator, night: bool) -> np.ndarray:
    colours = COLOURS_BGR + rng.normal(0, 7, COLOURS_BGR.shape)
    texture = rng.normal(size=label.shape) * ROUGHNESS[label]
    image = cv2.GaussianBlur(colours[label] + texture[..., None], (3, 3), 0.6).clip(0, 255)
    if night:
        image = 255 * (image / 255) ** 2 * [0.8, 0.6, 0.5] + rng.normal(0, 1.5, image.shape)
    return image.clip(0, 255).astype(np.uint8)


def write_split(folder: Path, count: int, seed: int, night: bool, labelled: bool = True) -> None:
    rng = np.random.default_rng(seed)
    for index in range(count):
        label = draw_label(rng)
        files = dict(images=paint(label, rng, night), **(dict(labels=label) if labelled else {}))
        for kind, array in files.items():
            (folder / kind).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(folder / kind / f'{index:03}.png'), array)


def train_source(out: Path, iters: int) -> Path:
    options = {
        'train_dataloader.dataset.data_root': str(out / 'day'),
        'train_cfg.max_iters': iters,
        'work_dir': str(out / 'source'),
    }
    with running(load_config(CONFIG, options), choose_device(None), quiet=True) as runner:
        runner.train()
    return out / 'source' / f'iter_{iters}.pth'


def draw_comparison(images: Path, checkpoints: dict[str, Path], path: Path) -> None:
    """A row of images, and under it a row of predictions for each checkpoint."""
    files = find_images(images)[:6]
    rows = {'night': [cv2.imread(str(file.path)) for file in files]}
    for title, checkpoint in checkpoints.items():
        predictor = Predictor(load_config(CONFIG), checkpoint, choose_device(None))
        rows[title] = [colourise(predictor.predict(file), predictor.palette) for file in files]
    strips = []
    for title, pictures in rows.items():
        caption = np.full((HEIGHT, 100, 3), 255, np.uint8)
        for line, text in enumerate(title.split('\n')):
            corner = 6, 44 + 20 * line
            cv2.putText(caption, text, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.45, 0, 1, cv2.LINE_AA)
        gap = (2, 2), (2, 2), (0, 0)
        strips.append(
            np.hstack([np.pad(p, gap, constant_values=255) for p in [caption, *pictures]])
        )
    cv2.imwrite(str(path), np.vstack(strips))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--out', type=user_path, default=Path('work_dirs/demo'))
    parser.add_argument('--iters', type=int, default=250, help='of each of the two trainings')
    args = parser.parse_args()
    warnings.filterwarnings('ignore', module='mmseg|mmengine')
    out = args.out
    write_split(out / 'day', 120, seed=0, night=False)
    write_split(out / 'night', 60, seed=1, night=True, labelled=False)
    write_split(out / 'night_test', 30, seed=2, night=True)

    print('Training a source model on labelled scenes by day.')
    source = train_source(out, args.iters)
    adapted = mmhcl.adapt(
        CONFIG, source, out / 'night/images', out / 'adapted', iters=args.iters, overwrite=True
    )
    test = out / 'night_test/images', out / 'night_test/labels'
    before, after = (mmhcl.evaluate(CONFIG, path, *test)['mIoU'] for path in (source, adapted))
    titles = {f'before\n{before:.1f} mIoU': source, f'after\n{after:.1f} mIoU': adapted}
    draw_comparison(test[0], titles, out / 'demo.png')
    print(f'mIoU at night: {before:.1f} before, {after:.1f} after. See {out / "demo.png"}')


if __name__ == '__main__':
    main()
