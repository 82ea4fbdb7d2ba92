"""Build tasks on which adaptation tempts harm, from the shared data.

Images go to ``work_dirs/stress``; ``configs/suites/stress.yaml`` lists the tasks.
"""

import argparse
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import cv2
import numpy as np

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get('MMHCL_TASKS', '../shared')) / 'data'
OUT = Path('work_dirs/stress')
Edit = Callable[[np.ndarray], np.ndarray]


def unchanged(array: np.ndarray) -> np.ndarray:
    return array


def lower_rows(array: np.ndarray) -> np.ndarray:
    return array[-96:]


def doubled(array: np.ndarray) -> np.ndarray:
    """The middle of the picture at twice its size."""
    height, width = array.shape[:2]
    middle = array[height // 4 : height * 3 // 4, width // 4 : width * 3 // 4]
    return resized(2)(middle)


def resized(factor: float) -> Edit:
    def edit(array: np.ndarray) -> np.ndarray:
        method = cv2.INTER_CUBIC if factor > 1 else cv2.INTER_AREA
        method = cv2.INTER_NEAREST_EXACT if array.ndim == 2 else method
        return cv2.resize(array, None, fx=factor, fy=factor, interpolation=method)

    return edit


def toned(gamma: float, gain_bgr: tuple[float, float, float], offset: float = 0) -> Edit:
    return lambda image: np.clip(255 * (image / 255) ** gamma * gain_bgr + offset, 0, 255)


def listing(split: str) -> list[Path]:
    paths = sorted((DATA / split / 'images').glob('*.*'))
    if not paths:
        raise SystemExit(f'No images in {DATA / split}. Set MMHCL_TASKS to the shared tasks.')
    return paths


def write(
    folder: str, images: Iterable[Path], geometry: Edit = unchanged, look: Edit = unchanged
) -> None:
    """Copy images, and labels where they have them, through two edits."""
    for path in images:
        label = path.parents[1] / 'labels' / f'{path.stem}.png'
        save(folder, 'images', path.stem, look(geometry(cv2.imread(str(path)))))
        if label.exists():
            save(folder, 'labels', path.stem, geometry(cv2.imread(str(label), 0)))


def save(folder: str, kind: str, stem: str, array: np.ndarray) -> None:
    (OUT / folder / kind).mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(OUT / folder / kind / f'{stem}.png'), array.round().astype(np.uint8))


def junk(count: int) -> list[np.ndarray]:
    """Noise, a capped lens, glare and pictures of something else, in turn."""
    rng = np.random.default_rng(0)
    retinas = listing('fundus/hrf/train')
    kinds = [
        lambda _: rng.uniform(0, 255, (180, 240, 3)),
        lambda _: rng.uniform(0, 4, (180, 240, 3)),
        lambda _: rng.uniform(245, 255, (180, 240, 3)),
        lambda i: cv2.resize(cv2.imread(str(retinas[i])), (240, 180)),
    ]
    return [kinds[i % len(kinds)](i) for i in range(count)]


def build_images() -> None:
    day, retinas = listing('camvid/day/test'), listing('fundus/hrf/test')
    dusk, dusk_test = listing('camvid/dusk/adapt'), listing('camvid/dusk/test')
    write('mild', day, look=toned(1.2, (0.9, 0.95, 1.0), 4))
    write('five_images', dusk[::13])
    write('lower', day, lower_rows)
    write('lower_dusk/adapt', dusk, lower_rows)
    write('lower_dusk/test', dusk_test, lower_rows)
    write('zoom', day, doubled, toned(1.0, (0.7, 0.9, 1.1)))
    write('fundus_zoom', retinas, doubled, toned(1.0, (1.3, 1.15, 0.85)))
    write('mixed/adapt', day + dusk)
    write('mixed/test', day + dusk_test)
    write('junk', dusk)
    for index, image in enumerate(junk(len(dusk) // 4)):
        save('junk', 'images', f'junk_{index:02}', image)
    for name, split in dict(camvid='camvid/day', wbc='wbc/set1', cil='roads/cil').items():
        # Every second image is adapted on, and the others are scored.
        for part, start in dict(adapt=0, test=1).items():
            write(f'{name}_enlarged/{part}', listing(f'{split}/test')[start::2], resized(2.5))
            write(f'{name}_shrunk/{part}', listing(f'{split}/test')[start::2], resized(0.5))
            write(f'{name}_unscaled/{part}', listing(f'{split}/test')[start::2])
    build_useless_folders(day[::2])


def build_useless_folders(day: list[Path]) -> None:
    rng = np.random.default_rng(0)
    for index in range(8):
        noise = cv2.GaussianBlur(rng.normal(0, 4, (384, 576, 3)), (0, 0), 0.8)
        save('lens_cap', 'images', f'{index}', (8 + noise).clip(0))
        save('wall', 'images', f'{index}', noise + np.linspace(100, 140, 576)[:, None])
    write('dark', day, look=toned(1.0, (0.04, 0.04, 0.04)))
    write('blown_out', day, look=toned(1.0, (4, 4, 4), 220))
    write('upside_down', day, np.flipud)


def train_source(name: str) -> None:
    """Train a source model with stock mmseg, unless it is there already."""
    from mmengine import Config
    from mmengine.runner import Runner

    from mmhcl.compat import patch_stack

    checkpoint = OUT / 'models' / f'{name}.pth'
    if checkpoint.exists():
        return
    patch_stack()
    cfg = Config.fromfile(ROOT / 'configs/stress' / f'{name}.py')
    cfg.work_dir = str(checkpoint.with_suffix(''))
    Runner.from_cfg(cfg).train()
    shutil.copy(Path(cfg.work_dir) / f'iter_{cfg.train_cfg.max_iters}.pth', checkpoint)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--images-only', action='store_true', help='train no source model')
    args = parser.parse_args()
    build_images()
    if not args.images_only:
        train_source('camvid_robust')
        train_source('camvid_groupnorm')


if __name__ == '__main__':
    main()
