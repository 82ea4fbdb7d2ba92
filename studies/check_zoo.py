"""Adapt one config of every model family that mmseg ships, and print a table of the outcomes.

Each gets random weights, two small images and two iterations. It passes if the losses are finite,
gradients reach the backbone, the export loads strictly in stock mmseg, and the logits that
training uses equal the stock model's. A second run skips the families that are settled.
"""

import argparse
import contextlib
import gc
import json
import math
import re
import sys
import tempfile
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmengine import Config
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

import mmhcl
from mmhcl.apis.configuring import load_recipe
from mmhcl.errors import InputError
from mmhcl.io.atomic import write_text
from mmhcl.losses.utils import class_logits
from mmhcl.seg.adapters import beside_stock
from mmhcl.seg.configs.reading import load_config
from mmhcl.seg.models.segmentors import build_segmentor, check_adaptable_config

import mmseg  # isort: skip (mmhcl makes it importable)
from mmseg.apis import init_model  # isort: skip

ZOO = Path(mmseg.__file__).parent / '.mim' / 'configs'
FORMAT_VERSION = 1
ITERS = 2
PASSED, REFUSED, FAILED = 'passes', 'refused by name', 'FAILS'
# One family for each way in which a head gives its logits. The tests have PointRend.
QUICK = (
    'segformer',
    'ocrnet',
    'danet',
    'encnet',
    'knet',
    'pidnet',
    'ddrnet',
    'segmenter',
    'mask2former',
)
# They keep the run short, and make it train although no teacher helps a random model.
HOOK_SETTINGS: dict[str, dict] = dict(
    AdaBNHook=dict(num_batches=1),
    GuardHook=dict(num_batches=1),
    TeacherHook=dict(num_batches=1, min_support=None, prior=None, scale=1.0),
)


@dataclass(frozen=True)
class Family:
    """The first config that matches ``pattern``, on square crops, with ``options`` applied."""

    pattern: str = '*_r50*'
    crop: int = 64
    options: dict[str, Any] = field(default_factory=dict)


# Their relative position tables fit one size of image only.
SMALL_TABLES = {'model.backbone.img_size': (64, 64)}
# A family that isn't listed has a ResNet-50 as its lightest backbone.
FAMILIES = dict(
    beit=Family('beit-base*640.py', options=SMALL_TABLES),
    bisenetv1=Family('*_r18*'),
    bisenetv2=Family('*'),
    cgnet=Family('*'),
    convnext=Family('*-tiny*'),
    ddrnet=Family('*-slim*'),
    deeplabv3=Family('*_r18*'),
    deeplabv3plus=Family('*_r18*'),
    dpt=Family('*'),
    erfnet=Family('*'),
    fastscnn=Family('*'),
    fcn=Family('*_r18*'),
    hrnet=Family('*_hr18s*'),
    icnet=Family('*_r18*'),
    knet=Family('*_r50*_fcn*'),
    mae=Family('*512.py', options=SMALL_TABLES),
    mobilenet_v2=Family('*_fcn*'),
    mobilenet_v3=Family('*-d8-s_*', crop=400),  # its head pools 49 x 49 places at stride 8
    ocrnet=Family('*_hr18s*'),
    pidnet=Family('pidnet-s*'),
    poolformer=Family('*_s12*'),
    pspnet=Family('*_r18*'),
    resnest=Family('*_fcn*'),
    san=Family('*'),
    segformer=Family('*-b0*'),
    segmenter=Family('*vit-t*'),
    segnext=Family('*mscan-t*'),
    # It comes only as ViT-L, of which this keeps 4 of the 24 layers.
    setr=Family(
        '*_mla_*',
        options={'model.backbone.num_layers': 4, 'model.backbone.out_indices': (0, 1, 2, 3)},
    ),
    stdc=Family('stdc1*'),
    swin=Family('swin-tiny*'),
    twins=Family('*svt-s_fpn*'),
    unet=Family('*_fcn*drive*'),
    upernet=Family('*_r18*'),
    vit=Family('*deit-s16_mln*'),
    vpd=Family('*'),
)


@HOOKS.register_module(force=True)
class ZooObserverHook(Hook):
    """Saves the losses, the gradients of the backbone's first weight, and the final logits."""

    priority = 'LOWEST'  # after the hooks that choose the final weights

    def __init__(self, path: str) -> None:
        self.path = path
        self.losses: list[float] = []
        self.gradients: list[float] = []

    def before_train(self, runner: Runner) -> None:
        backbone = runner.model.dense.segmentor.backbone
        trained = [weight for weight in backbone.parameters() if weight.requires_grad]
        first = next((weight for weight in trained if weight.ndim == 4), trained[0])
        first.register_hook(lambda gradient: self.gradients.append(gradient.norm().item()))

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self.losses.append(outputs['loss'].item())

    @torch.no_grad()
    def after_train(self, runner: Runner) -> None:
        dense = runner.model.dense
        images = next(runner.train_loop.state.sample.batches(1, size=1)).images
        torch.manual_seed(0)  # SegNeXt draws random numbers even at test time
        logits = dense(images).logits
        seen = dict(losses=self.losses, gradients=self.gradients, images=images, logits=logits)
        torch.save(seen, self.path)


def all_families() -> list[str]:
    folders = {path.parent.name for path in ZOO.glob('*/*.py')}
    return sorted(folders - {'_base_', 'dsdl'})  # dsdl is a format of datasets


def adapt_briefly(config: Path, options: dict, crop: int, method: str, folder: Path) -> Path:
    torch.manual_seed(0)
    model = build_segmentor(load_config(config, options).model)
    torch.save(model.state_dict(), folder / 'source.pth')
    del model
    (folder / 'images').mkdir()
    rng = np.random.default_rng(0)
    for index in range(2):
        blotches = rng.integers(0, 256, (12, 12, 3), np.uint8)
        cv2.imwrite(str(folder / f'images/{index}.png'), cv2.resize(blotches, (crop, crop)))

    hooks = load_recipe(method)['custom_hooks']
    for hook in hooks:
        hook.update(HOOK_SETTINGS.get(hook['type'], {}))
    run_options = {
        'model.view.crop_size': (crop, crop),
        'train_dataloader.batch_size': 2,
        'default_hooks.checkpoint': None,
        'custom_hooks': [*hooks, dict(type='ZooObserverHook', path=str(folder / 'seen.pth'))],
    }
    return mmhcl.adapt(
        config,
        folder / 'source.pth',
        folder / 'images',
        folder / 'out',
        method=method,
        iters=ITERS,
        device='cpu',
        no_images=True,
        cfg_options=options | run_options,
    )


@torch.no_grad()
def distance_from_stock(cfg: Config, adapted: Path, seen: dict) -> float:
    """How far the run's last logits lie from those of its export, as a part of the largest."""
    model = init_model(cfg, device='cpu')
    model.load_state_dict(torch.load(adapted, weights_only=True)['state_dict'], strict=True)
    model.data_preprocessor.test_cfg = None  # no padding
    inputs = model.data_preprocessor(dict(inputs=list(seen['images'])))['inputs']
    torch.manual_seed(0)
    logits, stock = beside_stock(model, inputs, seen['logits'])
    return ((logits - class_logits(stock)).abs().max() / stock.abs().max()).item()


def check(config: Path, family: Family, method: str, folder: Path) -> None:
    """Adapt the model, and raise if anything is amiss."""
    pipeline = [dict(type=name) for name in ('LoadImageFromFile', 'PackSegInputs')]
    options = {'test_dataloader.dataset.pipeline': pipeline, **family.options}  # no enlarging
    if load_config(config).model.test_cfg.get('mode') == 'slide':
        window = (family.crop, family.crop)
        options |= {'model.test_cfg.crop_size': window, 'model.test_cfg.stride': window}
    adapted = adapt_briefly(config, options, family.crop, method, folder)
    seen = torch.load(folder / 'seen.pth', weights_only=True)
    if len(seen['losses']) != ITERS or not all(map(math.isfinite, seen['losses'])):
        raise AssertionError(f'the losses are {seen["losses"]}')
    if not seen['gradients'] or not all(0 < norm < math.inf for norm in seen['gradients']):
        raise AssertionError(f"the backbone's gradients have norms {seen['gradients']}")
    error = distance_from_stock(load_config(config, options), adapted, seen)
    if not error < 1e-3:
        raise AssertionError(f"the logits differ from stock mmseg's by {error:.1e} of their size")


def missing_requirement(error: BaseException | None) -> str | None:
    while error is not None:
        if isinstance(error, ModuleNotFoundError) and error.name:
            return error.name.partition('.')[0]
        if 'which mmcv-lite lacks' in str(error):
            return 'compiled mmcv'
        error = error.__cause__ or error.__context__
    return None


def outcome_of(config: Path, family: Family, method: str) -> str:
    try:
        check_adaptable_config(Config.fromfile(config, import_custom_modules=False).model)
    except InputError:
        return REFUSED
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            check(config, family, method, Path(folder))
    except Exception as error:  # one family must not stop the rest
        if requirement := missing_requirement(error):
            return f'needs {requirement}'
        traceback.print_exc()
        return f'{FAILED}: {type(error).__name__}: {error}'
    finally:
        gc.collect()
    return PASSED


def table(rows: dict[str, dict]) -> str:
    lines = ['| family | config | outcome | torch |', '|---|---|---|---|']
    for name, row in sorted(rows.items()):
        outcome = re.sub(r'[\s|]+', ' ', row['outcome'])[:200]
        lines.append(f'| {name} | `{row["config"]}` | {outcome} | {row["torch"]} |')
    return '\n'.join(lines)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    which = parser.add_mutually_exclusive_group()
    which.add_argument('--families', nargs='+', choices=all_families(), metavar='NAME')
    which.add_argument('--quick', action='store_true', help='families with different kinds of head')
    parser.add_argument('--method', default='hcl', help='one that trains; hcl by default')
    parser.add_argument('--results', type=Path, default=Path('work_dirs/zoo.json'))
    parser.add_argument('--again', action='store_true', help='repeat the settled families too')
    args = parser.parse_args(arguments)
    names = args.families or (QUICK if args.quick else all_families())
    results: dict = dict(format_version=FORMAT_VERSION, methods={})
    if args.results.exists():
        results = json.loads(args.results.read_text(encoding='utf-8'))
        if results.get('format_version') != FORMAT_VERSION or 'methods' not in results:
            parser.error(f'{args.results} is not from this version of the tool')
    rows = results['methods'].setdefault(args.method, {})

    for name in names:
        if args.again or rows.get(name, {}).get('outcome') not in (PASSED, REFUSED):
            family = FAMILIES.get(name, Family())
            config = min(p for p in (ZOO / name).glob(family.pattern) if p.suffix == '.py')
            with contextlib.redirect_stdout(sys.stderr):  # the table alone goes to stdout
                outcome = outcome_of(config, family, args.method)
                print(f'{name}: {outcome}', flush=True)
            torch_version = torch.__version__.partition('+')[0]
            rows[name] = dict(config=config.stem, outcome=outcome, torch=torch_version)
            write_text(args.results, json.dumps(results, indent=1))
    print(table({name: rows[name] for name in names}))
    return int(any(rows[name]['outcome'].startswith(FAILED) for name in names))


if __name__ == '__main__':
    sys.exit(main())
