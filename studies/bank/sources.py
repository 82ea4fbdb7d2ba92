"""The bank's source models. Each is a stock config and checkpoint, and is trained once."""

import hashlib
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import cv2
import torch
import yaml
from mmengine import Config
from mmengine.runner import Runner

from mmhcl.io.checkpoint import read_checkpoint

from .sites import ROOT, SHARED, TO_IDD, Site, images_of

KINDS = ('plain', 'robust', 'groupnorm')
ITERS, BATCH = dict(plain=400, groupnorm=250), 4
THIN = ('cracks', 'roads')  # cross-entropy alone learns nothing but background in so few steps
IMAGENET = 'timm/resnet18.a1_in1k', 'model.safetensors'
CODE = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]


@dataclass(frozen=True)
class Source:
    site: Site
    kind: str

    def __str__(self) -> str:
        return f'{self.site.name}-{self.kind}'

    def build(self, cache: Path) -> tuple[Path, Path]:
        """The config and the checkpoint."""
        model = self.site.model
        config, shared = ROOT / f'configs/_base_/models/{model}.py', SHARED / f'models/{model}.pth'
        if self.site.is_home and self.kind == 'plain':
            return config, shared
        folder = cache / 'sources' / f'{self}-{CODE}'
        if not folder.exists():
            unfinished = folder.with_suffix('.unfinished')
            shutil.rmtree(unfinished, ignore_errors=True)
            if self.kind == 'robust':
                script = SHARED / 'robust_source.py'
                command = [sys.executable, script, model, self.site.folder, unfinished]
                subprocess.run(command, check=True)
            else:
                cfg = Config.fromfile(config)
                start = _regroup(cfg, shared) if self.kind == 'groupnorm' else _move(cfg, self.site)
                _train(cfg, start, ITERS[self.kind], unfinished)
            unfinished.rename(folder)
        return next(folder.glob('*.py')), next(folder.glob('*.pth'))


def _regroup(cfg: Config, checkpoint: Path) -> dict:
    """Put GroupNorm for BatchNorm. Returns the weights to start from: the shared source's."""
    for part in (cfg.model.backbone, cfg.model.decode_head):
        if 'norm_cfg' in part:
            part.norm_cfg = dict(type='GN', num_groups=8, requires_grad=True)
    weights = read_checkpoint(checkpoint).state_dict
    return {key.replace('.bn', '.gn'): value for key, value in weights.items()}


def _move(cfg: Config, site: Site) -> dict:
    """Train on another site. Returns the weights to start from, which have seen no site."""
    dataset, first = cfg.train_dataloader.dataset, images_of(site.training)[0]
    dataset.update(data_root=str(site.training), img_suffix=first.suffix)
    resize = next(step for step in dataset.pipeline if step['type'] == 'RandomResize')
    resize['scale'] = cv2.imread(str(first)).shape[1::-1]
    if site.field in THIN:
        dice = dict(type='DiceLoss', use_sigmoid=False, ignore_index=0, loss_weight=0.3)
        cfg.model.decode_head.loss_decode = [cfg.model.decode_head.loss_decode, dice]
    if site.name == 'idd':
        classes = yaml.safe_load(TO_IDD.read_bytes())['classes']
        cfg.model.decode_head.num_classes = len(classes)
        cfg.metainfo = dict(classes=classes, palette=cfg.metainfo.palette[: len(classes)])
        for loader in (cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader):
            loader.dataset.metainfo = cfg.metainfo
    if cfg.model.backbone.type != 'ResNet':
        return {}
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    weights = load_file(hf_hub_download(*IMAGENET))
    return {f'backbone.{key}': value for key, value in weights.items()}


def _train(cfg: Config, start: dict, iters: int, folder: Path) -> None:
    folder.mkdir(parents=True)
    cfg.param_scheduler[0]['end'] = cfg.train_cfg.max_iters = iters
    cfg.dump(folder / 'config.py')
    cfg.train_dataloader.batch_size = BATCH
    torch.save(dict(state_dict=start), folder / 'start')
    cfg.update(
        work_dir=str(folder / 'log'),
        load_from=str(folder / 'start'),
        log_level='WARNING',
        default_hooks=dict(checkpoint=None),
        randomness=dict(seed=0),
        **dict.fromkeys(('val_dataloader', 'val_evaluator', 'val_cfg')),
    )
    model = Runner.from_cfg(cfg).train()
    meta = dict(dataset_meta=cfg.metainfo.to_dict())
    torch.save(dict(state_dict=model.state_dict(), meta=meta), folder / 'source.pth')
    (folder / 'start').unlink()
