"""Adapt a segmentor from a config. The flags are those of mmseg's own train.py."""

import argparse
import os
from pathlib import Path

from mmengine import DictAction

from mmhcl import InputError
from mmhcl.apis.options import merge_options
from mmhcl.cli import reporting_mistakes
from mmhcl.engine.launch import choose_device, enable_amp, running
from mmhcl.seg.configs.reading import load_config


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('config')
    parser.add_argument('--work-dir', help='for logs and checkpoints')
    parser.add_argument('--resume', action='store_true', help='go on from the last checkpoint')
    parser.add_argument('--amp', action='store_true', help='use mixed precision')
    parser.add_argument('--cfg-options', nargs='+', action=DictAction, metavar='K=V')
    parser.add_argument('--launcher', choices=['none', 'pytorch', 'slurm', 'mpi'], default='none')
    parser.add_argument('--local_rank', '--local-rank', type=int, default=0)
    return parser.parse_args()


def main() -> None:
    args = parse_args()
    os.environ.setdefault('LOCAL_RANK', str(args.local_rank))
    options = args.cfg_options or {}
    for key in options.keys() & {'resume', 'launcher'}:
        raise InputError(f'--cfg-options {key} sets nothing. Give --{key}.')
    in_hooks = {key: options.pop(key) for key in list(options) if key.startswith('custom_hooks.')}
    cfg = load_config(args.config, options)
    merge_options(cfg, in_hooks)
    cfg.launcher, cfg.resume = args.launcher, args.resume
    cfg.work_dir = args.work_dir or cfg.get('work_dir') or f'work_dirs/{Path(args.config).stem}'
    device = choose_device(None)
    if args.amp:
        enable_amp(cfg, device)
    with running(cfg, device) as runner:
        runner.train()


if __name__ == '__main__':
    with reporting_mistakes():
        main()
