"""Feed damaged files to the loaders that mmhcl writes itself. Needs Linux.

A loader may read a file, or refuse it with an InputError. Anything else, a hang or running into the
cap on memory is a finding, and its file is kept.
"""

import argparse
import base64
import faulthandler
import io
import json
import logging
import random
import re
import resource
import signal
import sys
import time
import traceback
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import tifffile
import torch
from mmengine.logging import MMLogger
from PIL import Image
from pycocotools import mask as coco_masks

from mmhcl import InputError
from mmhcl.images.finding import ImageFile, find_images
from mmhcl.images.masks import IgnoreMasks
from mmhcl.io.checkpoint import load_strictly
from mmhcl.labels.exports.drawn_labels import DrawnLabels
from mmhcl.labels.finding import Wanted, find_labels
from mmhcl.labels.label_maps import read_label_map
from mmhcl.labels.label_space import LabelSpace
from mmhcl.labels.legends import read_legend
from mmhcl.labels.reading import Labels
from mmhcl.seg.data.reader import ImageReader

CLASSES, PALETTE = ['sky', 'road', 'car'], [[0, 0, 200], [90, 90, 90], [200, 0, 0]]
IDS = np.random.default_rng(0).integers(0, 3, (32, 32), np.uint8)
TOKENS = [
    *(bytes([byte]) for byte in b'[]{},:#"\'\\/~&*!?-\n\r\t\0\xff'),
    *b'null NaN 1e999 -1 255 !!set <<: &a *a \\ud800 \\U99999999 %YAML --- .. \xef\xbb\xbf'.split(),
    b'\xff\xff\xff\x7f',
    b'\0\0\0\0',
]
TRIANGLE = [[2.5, 3], [28, 9.25], [11, 30]]
STROKES = base64.b64encode(cv2.imencode('.png', IDS // 2 * 255)[1]).decode()
YOLO, DATA = '0 0.1 0.1 0.9 0.2 0.5 1\n2 0 0 1 0 0.5 0.5 0 1\n', f'nc: 3\nnames: {CLASSES}\n'
Seeds = list[tuple[str, bytes]]  # each a suffix, and a sound file's content


def pictures() -> Seeds:
    colours = np.uint8(PALETTE)[IDS]
    suffixes = ['.png', '.tif', '.bmp', '.ppm', '.jp2', '.jpg', '.webp']
    arrays = [(suffix, colours) for suffix in suffixes] + [('.png', IDS), ('.tif', np.float32(IDS))]
    arrays += [(suffix, colours.astype(np.uint16) * 16) for suffix in suffixes[:2] + suffixes[3:5]]
    seeds = [(suffix, cv2.imencode(suffix, array)[1].tobytes()) for suffix, array in arrays]
    for suffix, mode in (('.png', 'P'), ('.png', 'RGBA'), ('.gif', 'P')):
        Image.fromarray(colours).convert(mode).save(file := io.BytesIO(), suffix[1:])
        seeds.append((suffix, file.getvalue()))
    tifffile.imwrite(file := io.BytesIO(), np.stack([IDS] * 2), bigtiff=True, byteorder='>')
    return [*seeds, ('.tif', file.getvalue())]


def checkpoints() -> Seeds:
    meta = dict(dataset_meta=dict(classes=np.array(CLASSES), palette=np.array(PALETTE)))
    content = dict(state_dict=torch.nn.Linear(2, 2).state_dict(), meta=meta, other=np.float32(1))
    seeds = []
    for zipped in (False, True):
        torch.save(content, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
        seeds.append(('.pth', file.getvalue()))
    return seeds


def texts(*pairs: tuple[str, str]) -> Callable[[], Seeds]:
    return lambda: [(end, text.encode(code)) for end, text in pairs for code in ('utf-8', 'utf-16')]


def read_label(path: Path) -> None:
    partial = bool(path.stat().st_size % 2)  # as adapt reads it, or as evaluate does
    Labels([path], LabelSpace.of_model(CLASSES, PALETTE), partial=partial).read(path)


def documents(*contents: object, suffix: str = '.json') -> Seeds:
    return [(suffix, json.dumps(content).encode()) for content in contents]


def coco() -> Seeds:
    packed = coco_masks.encode(np.asfortranarray(IDS[:, :1] + IDS[:1] == 0))['counts'].decode()
    areas = [sum(TRIANGLE, [])], *(dict(size=[32, 32], counts=c) for c in ([9, 15, 1000], packed))
    return documents(
        dict(
            images=[dict(id=1, file_name='0a1b2c3d-a_png.rf.0a.jpg', height=32, width=32)],
            categories=[dict(id=id_, name=name) for id_, name in enumerate(CLASSES)],
            annotations=[dict(image_id=1, category_id=k, segmentation=areas[k]) for k in range(3)],
        )
    )


def labelme() -> Seeds:
    counts = dict(polygon=3, rectangle=2, circle=2, line=2, linestrip=3, point=1)
    shapes = [dict(label='sky', shape_type=k, points=TRIANGLE[:n]) for k, n in counts.items()]
    shapes.append(dict(label='car', shape_type='mask', points=[[0, 0], [31, 31]], mask=STROKES))
    return documents(dict(shapes=shapes, imagePath='..\\a.png', imageHeight=32, imageWidth=32))


def label_studio() -> Seeds:
    bits = f'{4096:032b}{7:05b}{0x237F:016b}000011{0xFF80FF80:032b}111{4091:016b}{0:08b}'
    values = [
        dict(rle=np.packbits([*map(int, bits)]).tolist(), brushlabels=['sky']),
        dict(points=TRIANGLE, polygonlabels=['road']),
        dict(x=5, y=5, width=20, height=30, rotation=10, rectanglelabels=['car']),
        dict(x=50, y=50, radiusX=20, radiusY=30, ellipselabels=['car']),
        dict(imageDataURL=f'data:image/png;base64,{STROKES}', bitmasklabels=['car']),
    ]
    sides, image = dict(original_height=32, original_width=32), '/data/upload/1/0a1b2c3d-a.png'
    results = [dict(id=k, type=[*v][-1], value=v, **sides) for k, v in enumerate(values)]
    return documents(
        [dict(id=1, data=dict(image=image), annotations=[dict(result=results)])],
        [dict(id=1, image=image, annotation_id=1, tag=[value | sides for value in values])],
    )


def qupath() -> Seeds:
    rings = [[[0, 0], [32, 0], [32, 32], [0, 32], [0, 0]], TRIANGLE]
    child = dict(type='Feature', geometry=dict(type='Polygon', coordinates=[TRIANGLE]))
    child['properties'] = dict(classification=dict(names=['car']))
    parent = dict(type='Feature', geometry=dict(type='MultiPolygon', coordinates=[rings]))
    parent['properties'] = dict(classification=dict(name='sky'), childObjects=[child])
    return documents([parent], dict(type='FeatureCollection', features=[parent]), suffix='.geojson')


def archives() -> Seeds:
    seeds = []
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(file := io.BytesIO(), 'w', method) as archive:
            archive.writestr('site/labels/a.txt', YOLO)
            archive.writestr('site/data.yaml', DATA)
        seeds.append(('.zip', file.getvalue()))
    return seeds


def export(name: str, others: dict[str, str] | None = None) -> Callable[[Path], None]:
    """Reads a folder that holds the file under this ``name``, beside sound ``others``."""

    def read(path: Path) -> None:
        (folder := path.with_suffix('')).mkdir(exist_ok=True)
        files = {name: path.read_bytes()} | {k: text.encode() for k, text in (others or {}).items()}
        for one, data in files.items():
            (folder / one).unlink(missing_ok=True)
            (folder / one).write_bytes(data)
        wanted = Wanted([ImageFile(path.with_name('a.png'), 'a.png')], lambda _: IDS.shape)
        with find_labels(folder / name if name.endswith('.zip') else folder, wanted) as found:
            if found.painted:
                space = LabelSpace.of_model(CLASSES, PALETTE)
                DrawnLabels(found.painted, space, 'unpainted=ignore').read(*found.pairs.values())

    return read


# Each target's seeds, and its loader.
TARGETS: dict[str, tuple[Callable[[], Seeds], Callable[[Path], object]]] = dict(
    image_list=(texts(('.txt', '# images\n"a.png" label.png\n./a.png\n')), find_images),
    label_map=(
        texts(
            ('.json', '{"map": [0, 1, null], "classes": {"0": "a", "1": "b"}, "remap": {"7": 1}}'),
            ('.yaml', 'classes: [a, b]\nmap: {sky: a, 1: b, car: ~}\npalette: [[0,0,0], [1,1,1]]'),
        ),
        lambda path: read_label_map(path, CLASSES),
    ),
    legend=(texts(('.txt', '# label:color_rgb\nbackground:0,0,0::\nsky:1,2,3:a:b\n')), read_legend),
    label=(pictures, read_label),
    coco=(coco, export('coco.json')),
    labelme=(labelme, export('a.json')),
    label_studio=(label_studio, export('tasks.json')),
    brush_png=(pictures, export('task-1-annotation-1-by-1-tag-car-0.png')),
    qupath=(qupath, export('a.geojson')),
    yolo=(texts(('.txt', YOLO)), export('a.txt', {'data.yaml': DATA})),
    yolo_data=(
        texts(('.yaml', DATA), ('.yaml', 'names:\n  0: sky\n  2: car\n')),
        export('data.yaml', {'a.txt': YOLO}),
    ),
    archive=(archives, export('labels.zip')),
    image=(pictures, lambda path: ImageReader().read(ImageFile(path, path.name))),
    ignore_mask=(pictures, lambda path: IgnoreMasks(path).ignored(ImageFile(path, ''), IDS.shape)),
    checkpoint=(checkpoints, lambda path: load_strictly(torch.nn.Linear(2, 2), path)),
)


def mutate_value(value: object, rng: random.Random) -> object:
    """With one part, at any depth, gone or replaced."""
    if not (isinstance(value, list | dict) and value) or rng.random() < 0.15:
        others = [None, True, -1, 0, 0.5, 300, 1e11, 10**30, float('nan'), '', 'a', '7', [], {}]
        return rng.choice([*others, [value], [value] * 3, dict(name=value), [[]], [{}]])
    key = rng.choice([*value] if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = mutate_value(value[key], rng)
    return value


def mutate(seed: bytes, rng: random.Random) -> bytes:
    if seed[:1] in b'[{' and seed.isascii() and rng.random() < 0.5:  # JSON that is still sound
        return json.dumps(mutate_value(json.loads(seed), rng)).encode()
    if seed.isascii() and rng.random() < 0.5:  # other words keep the syntax, and so get further
        words = [*re.findall(rb'\w+', seed), *TOKENS[-16:], b'[]', b'{}', b'[[1]]']
        return re.sub(rb'\w+', lambda old: rng.choice([old[0]] * 9 * len(words) + words), seed)
    data = bytearray(seed)
    for _ in range(rng.choice([1, 1, 2, 4, 8])):
        at = rng.randint(0, min(len(data), rng.choice([64, 256, len(data)])))  # mostly in headers
        token, length = rng.choice(TOKENS), rng.randint(1, 16)
        end, new = rng.choice(
            [
                (at + 1, rng.randbytes(1)),
                (at + 1, bytes([rng.randrange(16)])),
                (at + len(token), token),
                (at, token),
                (at + length, b''),
                (at, data[at : at + length] * rng.choice([1, 30, 1000])),
            ]
        )
        data[at:end] = new
    return bytes(data[: rng.randint(0, len(data))] if rng.random() < 0.05 else data)


class Hang(BaseException):
    """Not an Exception, which a loader would turn into a message."""


def raise_hang(*_: object) -> None:
    raise Hang


def fuzz(name: str, args: argparse.Namespace) -> int:
    """Returns the number of distinct findings."""
    make_seeds, load = TARGETS[name]
    seeds, rng, findings = make_seeds(), random.Random(args.seed), set()
    runs, refused, armed, end = 0, 0, 0.0, time.monotonic() + args.seconds
    while time.monotonic() < end:
        suffix, seed = rng.choice(seeds)
        path = args.out / f'{name}{suffix}'  # if the process dies, the newest of these killed it
        path.unlink(missing_ok=True)  # some file systems sync a file that is overwritten
        path.write_bytes(mutate(seed, rng))
        runs += 1
        signal.alarm(args.timeout)
        if time.monotonic() > armed + 1:  # for a hang outside Python, which no signal ends
            faulthandler.dump_traceback_later(3 * args.timeout, exit=True)
            armed = time.monotonic()
        try:
            load(path)
        except InputError:
            refused += 1
        except (Exception, Hang) as error:
            where = traceback.extract_tb(error.__traceback__)[-1]
            if (finding := (type(error), where.filename, where.lineno)) not in findings:
                findings.add(finding)
                kept = path.rename(path.with_name(f'found_{name}_{len(findings)}{suffix}'))
                print(f'{kept}:\n{traceback.format_exc(-3)}')
        finally:
            signal.alarm(0)
    faulthandler.cancel_dump_traceback_later()
    print(f'{name}: {runs} files, {refused} refused, {len(findings)} findings', flush=True)
    return len(findings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('targets', nargs='*', help=f'of {", ".join(TARGETS)}; by default all')
    parser.add_argument('--seconds', type=float, default=600, help='for each target')
    parser.add_argument('--timeout', type=int, default=10, help='seconds that one file may take')
    parser.add_argument('--memory', type=float, default=3, help='GB beyond what the imports take')
    parser.add_argument('--seed', type=int, default=0)
    parser.add_argument('--out', type=Path, default=Path('work_dirs/fuzz'))
    args = parser.parse_args()
    if unknown := set(args.targets) - set(TARGETS):
        parser.error(f'unknown targets: {", ".join(unknown)}')
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / 'a.png').touch()  # for lists to name

    warnings.simplefilter('ignore')
    MMLogger.get_current_instance().setLevel(logging.ERROR)
    mapped = int(Path('/proc/self/statm').read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + int(args.memory * 1e9),) * 2)
    signal.signal(signal.SIGALRM, raise_hang)
    faulthandler.enable()
    sys.exit(1 if sum(fuzz(name, args) for name in args.targets or TARGETS) else 0)


if __name__ == '__main__':
    main()
