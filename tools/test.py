"""Score a checkpoint on a config's test split, with the stock model and strict loading."""

import argparse
import os
from pathlib import Path

from mmengine import DictAction
from mmengine.model import is_model_wrapper

from mmhcl import InputError
from mmhcl.cli import reporting_mistakes
from mmhcl.engine.launch import choose_device, running
from mmhcl.io.checkpoint import load_strictly
from mmhcl.seg.configs.reading import load_config


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('config', help='a stock config or an adaptation config')
    parser.add_argument('checkpoint')
    parser.add_argument('--work-dir', help='for the log and the scores')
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
    cfg.model = cfg.model.get('segmentor', cfg.model)
    cfg.update(launcher=args.launcher, load_from=None, resume=False)
    cfg.work_dir = args.work_dir or f'work_dirs/{Path(args.config).stem}/test'
    with running(cfg, choose_device(None)) as runner:
        model = runner.model.module if is_model_wrapper(runner.model) else runner.model
        load_strictly(model, args.checkpoint)
        runner.test()


if __name__ == '__main__':
    with reporting_mistakes():
        main()
