"""The ``mmhcl`` command. It imports nothing heavy until a command runs."""

import argparse
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import mmhcl
from mmhcl.io.stopping import stopping_cleanly
from mmhcl.recipes import RECIPES

FAILED = 3  # the exit status under --fail-below; 1 is an error's, and 2 a wrong command line's
STACK = ('torch', 'mmengine', 'mmcv', 'mmseg', 'cv2', 'numpy', 'ftfy', 'regex')


def main(argv: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if argv is None else argv)
    if '--nodata' in words[:-1]:  # argparse would take a value such as -3.4e38 for a flag
        at = words.index('--nodata')
        words[at : at + 2] = [f'--nodata={words[at + 1]}']
    options = vars(build_parser().parse_args(words))
    with reporting_mistakes():
        # mmseg warns of its own deprecations on every model that it builds.
        warnings.filterwarnings('ignore', module=r'mmseg|mmengine|mmcv|torch\.')
        command = getattr(mmhcl, options.pop('command'))
        result = command(**{**options, 'cfg_options': parse_cfg_options(options['cfg_options'])})
    if isinstance(result, dict) and result.get('failed'):
        sys.exit(FAILED)


@contextmanager
def reporting_mistakes() -> Iterator[None]:
    """Turn what a user can mend into one message and a non-zero exit."""
    try:
        with stopping_cleanly():
            yield
    except mmhcl.InputError as error:
        sys.exit(f'mmhcl: error: {error}')
    except ImportError as error:
        if 'libGL' in str(error):
            sys.exit(
                'mmhcl: error: OpenCV needs libGL, which this machine lacks. Run: pip uninstall '
                '-y opencv-python && pip install --force-reinstall opencv-python-headless'
            )
        if error.name in STACK:
            sys.exit(f'mmhcl: error: {error.name} is missing. Install mmhcl with [mmseg].')
        raise
    except OSError as error:
        sys.exit(f'mmhcl: error: {error}')
    except KeyboardInterrupt:
        sys.exit(130)


def parse_cfg_options(pairs: Sequence[str] | None) -> dict[str, Any]:
    """Read KEY=VALUE pairs as mmseg's tools do."""
    from mmengine import DictAction

    parsed = argparse.Namespace(options=None)
    for pair in pairs or ():
        try:
            DictAction(['--cfg-options'], 'options')(argparse.ArgumentParser(), parsed, [pair])
        except (ValueError, AssertionError) as error:
            raise mmhcl.InputError(f'--cfg-options takes KEY=VALUE, not {pair!r}.') from error
    return parsed.options or {}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog='mmhcl', description=mmhcl.__doc__)
    parser.add_argument('--version', action='version', version=f'mmhcl {mmhcl.__version__}')
    commands = parser.add_subparsers(dest='command', required=True)

    def add_command(name: str, summary: str) -> Any:
        command = commands.add_parser(name, help=summary, description=summary)
        add = command.add_argument
        add('config', metavar='CONFIG', help="the model's MMSegmentation config")
        add('checkpoint', metavar='CHECKPOINT', help='its weights')
        add('images', metavar='IMAGES', help='a folder, a list file or one image')
        add('--device', metavar='D', help='cpu, cuda or cuda:N (default: a GPU if there is one)')
        add('--cfg-options', nargs='+', action='extend', metavar='K=V', help='config overrides')
        return add

    def add_teaching(add: Any) -> None:
        add('--seed', type=int, default=0, metavar='S', help='decides every draw (default: 0)')
        add('--prior', metavar='NAME|PATH|none', help='DINOv2, by Hugging Face name or folder')
        add('--profile', metavar='FILE', help="of the source's site, from mmhcl profile")
        add('--scale', type=float, metavar='F', help="factor to the source's (default: searched)")
        add('--groups', metavar='HOW', help='of several looks: search (default), subfolders, none')
        add('--no-history', dest='history', action='store_false', help='use and store no original')
        add('--max-memory', type=float, metavar='GIB', help="to fit into (default: the GPU's free)")
        add('--despite-doubts', action='store_true', help='of the subject, or of a lost class')
        add_empty_regions(add)

    def add_empty_regions(add: Any) -> None:
        add('--ignore-mask', metavar='PATH', help='a mask or a folder of them; non-zero is ignored')
        add('--nodata', type=_numbers, metavar='V[,V...]', help='value of empty pixels, or by band')
        add('--tiles', action=argparse.BooleanOptionalAction, help="skip the config's Resize")

    def add_label_reading(add: Any) -> None:
        add('--label-map', metavar='FILE', help="the model's classes to the labels', or a table")
        add('--label-format', default='auto', help='ids, binary, colours, grey, unpainted=C')
        add('--reviewed', action='store_true', help="use the model's drafts too: you checked them")

    add = add_command('check', "estimate the model's mIoU, and say what has shifted")
    add('--json', metavar='FILE', help='also write the result here')
    add('--to-label', metavar='FILE', help='masks to correct: a .zip for CVAT, or a COCO .json')
    add('--html', metavar='FILE', help='also write a page, with the images that seem to fail')
    add('--quick', action='store_true', help='only estimate: make no teachers')
    add('--sample', type=int, default=24, metavar='N', help='images to estimate on (default: 24)')
    add('--against', nargs='+', action='append', metavar='FILE', help='[CONFIG] CHECKPOINT to rank')
    add('--by-folder', action='store_true', help='estimate on each subfolder too')
    add('--fail-below', type=float, metavar='MIOU', help=f'exit with {FAILED} under this estimate')
    add('--labels', metavar='LABELS', help='of a few random images, to tighten the estimate')
    add_label_reading(add)
    add_teaching(add)

    add = add_command('adapt', 'adapt a segmentor to unlabelled images')
    add('--out', required=True, metavar='DIR', help='for adapted.pth, config.py and the report')
    add('--method', default='default', metavar='NAME', help=f'{", ".join(RECIPES)}, or a file')
    add('--iters', type=int, metavar='N', help='length of the run (default: from the images)')
    add('--resume', action='store_true', help='go on with the run in DIR')
    add('--overwrite', action='store_true', help='replace an earlier run in DIR')
    add('--amp', action=argparse.BooleanOptionalAction, help='mixed precision (default: on CUDA)')
    add('--compile', action='store_true', help='run the steps through torch.compile')
    add_teaching(add)
    add('--labels', metavar='LABELS', help='masks or an export, of a few of the images')
    add_label_reading(add)
    add('--add-class', action='append', metavar='NAME', help='learn a new class from the labels')
    add('--remember', action=argparse.BooleanOptionalAction, help='keep the old sites as well')
    add('--old-images', metavar='DIR', help='unlabelled images of the old site, to remember it by')
    add('--no-images', action='store_true', help='leave the pictures out of the report')

    add = add_command('evaluate', 'score a checkpoint on labelled images')
    add('labels', metavar='LABELS', help="a folder of masks, or a labelling tool's export")
    add_label_reading(add)
    add('--json', metavar='FILE', help='also write the scores here')
    add('--against', metavar='OTHER_CHECKPOINT', help='compare, with a bootstrap interval')
    add('--by-folder', action='store_true', help='score each subfolder too')
    add('--skip-unlabelled', action='store_true', help='score only the images that have labels')
    add_empty_regions(add)

    add = add_command('profile', "describe the model's own site, for whoever adapts it later")
    add('labels', nargs='?', metavar='LABELS', help="default: the model's own predictions")
    add('--out', required=True, metavar='FILE', help='such as site.safetensors')
    add('--prior', metavar='NAME|PATH', help='DINOv2, by Hugging Face name or folder')
    add_label_reading(add)
    add('--skip-unlabelled', action='store_true', help='use only the images that have labels')
    add_empty_regions(add)

    add = add_command('predict', 'write masks and overlays')
    add('--out', required=True, metavar='DIR', help='for masks/ and overlays/')
    add('--label-ids', default='dataset', help='dataset (default), train or cityscapes')
    add('--overwrite', action='store_true', help='replace earlier results in DIR')
    add('--submission', metavar='SERVER', help='also for acdc, dark-zurich or cityscapes')
    add_empty_regions(add)
    return parser


def _numbers(text: str) -> float | list[float]:
    values = [float(part) for part in text.split(',')]
    return values[0] if len(values) == 1 else values
