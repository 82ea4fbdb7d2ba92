"""A tiny model that has really learnt something, and images that it does badly on."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from mmengine import Config
from mmengine.registry import MODELS

from mmhcl.priors import Prior
from mmhcl.seg.models.dense import DenseModel
from mmhcl.seg.models.segmentors import build_segmentor
from tests.helpers import portable_dropout, tiny_model_cfg, write_scenes, write_source

COLOURS = dict(type='HuePrior')


@MODELS.register_module()
class HuePrior(Prior):
    """Sees the hue of each patch, whatever the light."""

    def __init__(self, sign=1):
        self.sign = sign

    def __call__(self, window):
        levels = (F.avg_pool2d(self.picture(window), 4) + 0.01).log()
        return self.sign * F.normalize(levels - levels.mean(0), dim=0)


def read(folder):
    arrays = [cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in sorted(folder.iterdir())]
    return torch.from_numpy(np.stack(arrays))


def darken(image):
    return (255 * (image / 255) ** 2.5 * 0.8).astype(np.uint8)


@portable_dropout()
def train(config, checkpoint, images, labels):
    model = DenseModel(build_segmentor(Config.fromfile(config).model)).train()
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    pixels, classes = read(images).permute(0, 3, 1, 2).float(), read(labels).long()
    for _ in range(60):
        optimizer.zero_grad()
        F.cross_entropy(model.resize(model(pixels).logits, (40, 48)), classes).backward()
        optimizer.step()
    torch.save(dict(state_dict=model.segmentor.state_dict()), checkpoint)


def make_world(folder, norm):
    """A source trained on light scenes, and a dark copy of them."""
    config, checkpoint = write_source(folder, tiny_model_cfg(norm=norm))
    images, labels = write_scenes(folder / 'light', count=16)
    if norm == 'BN':  # what `train` gave once, since each CPU and torch rounds it to another model
        shutil.copyfile(Path(__file__).with_suffix('.pth'), checkpoint)
    else:
        train(config, checkpoint, images, labels)
    (folder / 'dark').mkdir()
    for path in images.iterdir():
        cv2.imwrite(str(folder / 'dark' / path.name), darken(cv2.imread(str(path))))
    return config, checkpoint, images, folder / 'dark', labels
