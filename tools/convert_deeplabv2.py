"""Convert a DeepLabv2 checkpoint of AdaptSegNet, AdvEnt or HCL for the benchmark configs."""

import argparse
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from mmhcl.errors import InputError
from mmhcl.io.atomic import atomic_path
from mmhcl.io.checkpoint import read_checkpoint
from mmhcl.io.paths import user_path
from mmhcl.seg.benchmarks.labels import CLASSES, PALETTE, SYNTHIA_16

# All store four branches under the same keys, but AdaptSegNet returns after adding two.
BRANCHES_USED = dict(adaptsegnet=2, advent=4, hcl=4)
HEADS = dict(layer5='auxiliary_head', layer6='decode_head')
BACKBONE_KEY = re.compile(r'(conv1|bn1|layer[1-4])\.')
BRANCH_KEY = re.compile(r'(layer[56])\.conv2d_list\.([0-3])\.(weight|bias)')
# Each branch adds this to the logit of a class that a 16-class model doesn't have.
ABSENT_CLASS_BIAS = -100.0


def convert(source: Mapping[str, Tensor], lineage: str) -> dict[str, Tensor]:
    """Give the same function as a state dict of ``configs/_base_/models/deeplabv2_r101.py``."""
    source = {key.removeprefix('module.'): value for key, value in source.items()}
    for key in ('conv1.weight', 'layer4.0.conv1.weight', 'layer6.conv2d_list.3.weight'):
        if key not in source:
            raise InputError(f'it has no {key}, so it is not a DeepLabv2 of these lineages.')
    converted = {}
    for key, value in (_blank_auxiliary_head(source) | source).items():
        if BACKBONE_KEY.match(key):
            converted[f'backbone.{key}'] = value
        elif match := BRANCH_KEY.fullmatch(key):
            layer, branch, kind = match.groups()
            if int(branch) >= BRANCHES_USED[lineage]:
                value = torch.zeros_like(value)
            converted[f'{HEADS[layer]}.branches.{branch}.{kind}'] = _with_19_classes(value)
        elif not key.startswith('projector_1.'):
            raise InputError(f'its key {key} is no part of a DeepLabv2 of these lineages.')
    for key in list(converted):
        if key.endswith('.running_mean'):  # torch 0.4.0 didn't count batches
            counter = key.replace('running_mean', 'num_batches_tracked')
            converted.setdefault(counter, torch.tensor(0))
    return converted


def _blank_auxiliary_head(source: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Single-level models have none. It plays no part in prediction or adaptation."""
    classes = len(source['layer6.conv2d_list.3.weight'])
    shapes = dict(weight=(classes, source['layer4.0.conv1.weight'].shape[1], 3, 3), bias=(classes,))
    return {
        f'layer5.conv2d_list.{branch}.{kind}': torch.zeros(shape)
        for branch in range(4)
        for kind, shape in shapes.items()
    }


def _with_19_classes(value: Tensor) -> Tensor:
    if len(value) == len(CLASSES):
        return value
    if len(value) != len(SYNTHIA_16):
        raise InputError(f"it has {len(value)} classes, not Cityscapes' 19 or SYNTHIA's 16.")
    is_bias = value.ndim == 1
    wide = value.new_full((len(CLASSES), *value.shape[1:]), ABSENT_CLASS_BIAS if is_bias else 0)
    wide[[CLASSES.index(name) for name in SYNTHIA_16]] = value
    return wide


def convert_file(source: Path, target: Path, lineage: str) -> None:
    if target.exists():
        raise InputError(f'{target} exists already. Remove it or choose another name.')
    state_dict = read_checkpoint(source).state_dict
    try:
        state_dict = convert(state_dict, lineage)
    except InputError as error:
        raise InputError(f"{source} can't be converted: {error}") from error
    meta = dict(
        format_version=1, lineage=lineage, dataset_meta=dict(classes=CLASSES, palette=PALETTE)
    )
    with atomic_path(target) as scratch:
        torch.save(dict(state_dict=state_dict, meta=meta), scratch)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('source', type=user_path)
    parser.add_argument('target', type=user_path)
    parser.add_argument(
        '--lineage',
        required=True,
        choices=BRANCHES_USED,
        help="the code that trained it, which the keys don't show",
    )
    args = parser.parse_args(arguments)
    try:
        convert_file(args.source, args.target, args.lineage)
    except InputError as error:
        raise SystemExit(f'error: {error}') from error
    print(f'Wrote {args.target}, which uses {BRANCHES_USED[args.lineage]} of the 4 branches.')


if __name__ == '__main__':
    main()
