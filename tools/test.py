"""Score a checkpoint on a config's test split, with the stock model and strict loading.

The flags are those of mmseg's own test.py.
"""

import argparse
import os
from inspect import signature
from pathlib import Path

from mmengine import DictAction
from mmengine.model import is_model_wrapper

from mmhcl import InputError
from mmhcl.cli import reporting_mistakes
from mmhcl.engine.launch import choose_device, running
from mmhcl.seg.configs.reading import load_config
from mmhcl.seg.inference.testing import augment, draw, keep_masks
from mmhcl.seg.models.weights import load_weights
from mmhcl.student.segmentor import AdaptiveSegmentor


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('config', help='a stock config or an adaptation config')
    parser.add_argument('checkpoint')
    parser.add_argument('--work-dir', help='for the log and the scores')
    parser.add_argument('--out', help='folder for the predicted masks')
    parser.add_argument('--show', action='store_true', help='show the painted images')
    parser.add_argument('--show-dir', help='folder for the painted images')
    parser.add_argument('--wait-time', type=float, default=2, help='seconds to show each for')
    parser.add_argument('--tta', action='store_true', help='average over scales and mirroring')
    parser.add_argument('--cfg-options', nargs='+', action=DictAction, metavar='K=V')
    parser.add_argument('--launcher', choices=['none', 'pytorch', 'slurm', 'mpi'], default='none')
    parser.add_argument('--local_rank', '--local-rank', type=int, default=0)
    return parser.parse_args()


def main() -> None:
    args = parse_args()
    os.environ.setdefault('LOCAL_RANK', str(args.local_rank))
    cfg = load_config(args.config, args.cfg_options)
    if not cfg.get('test_dataloader'):
        raise InputError(f'{args.config} has no test_dataloader. Use mmhcl evaluate instead.')
    if 'segmentor' in cfg.model:
        if unread := cfg.model.keys() - {'type', *signature(AdaptiveSegmentor).parameters}:
            key = min(unread)
            raise InputError(f'model.{key} sets nothing. Give model.segmentor.{key}.')
        cfg.model = cfg.model.segmentor
    cfg.update(launcher=args.launcher, load_from=None, resume=False)
    cfg.work_dir = args.work_dir or f'work_dirs/{Path(args.config).stem}/test'
    stock = cfg.model
    if args.out:
        keep_masks(cfg, args.out)
    if args.show or args.show_dir:
        draw(cfg, args.show_dir, args.show, args.wait_time)
    if args.tta:
        augment(cfg)
    cfg.update(train_cfg=None, train_dataloader=None, optim_wrapper=None, param_scheduler=None)
    with running(cfg, choose_device(None)) as runner:
        model = runner.model.module if is_model_wrapper(runner.model) else runner.model
        load_weights(model.module if args.tta else model, stock, args.checkpoint)
        runner.test()


if __name__ == '__main__':
    with reporting_mistakes():
        main()
