# HCL from Cityscapes to Dark Zurich, with SegFormer. The schedule has not been tuned.
_base_ = [
    '../../_base_/models/segformer_b5.py',
    '../../_base_/datasets/dark_zurich_val.py',
    '../../_base_/hcl_reference.py',
]
data_root = '{{$MMHCL_DATA:data}}'

_base_.model.test_cfg = dict(mode='slide', crop_size=(1024, 1024), stride=(768, 768))
model = dict(
    _delete_=True,
    type='AdaptiveSegmentor',
    segmentor=_base_.model,
    source_checkpoint='pretrain/segformer_b5_cityscapes.pth',
    method=dict(type='ReferenceHCL'),
    view=dict(crop_size=(512, 1024), scale_range=(0.8, 1.4), flip=True),
)
train_dataloader = dict(
    batch_size=2,
    num_workers=4,
    dataset=dict(type='TargetImages', images=data_root + '/dark_zurich/rgb_anon/train/night'),
)
train_cfg = dict(type='AdaptLoop', max_iters=3000)
optim_wrapper = dict(type='OptimWrapper', optimizer=dict(type='AdamW', lr=1e-5, weight_decay=0.01))
param_scheduler = [dict(type='PolyLR', power=0.9, by_epoch=False)]
default_hooks = dict(checkpoint=dict(interval=500))
work_dir = 'work_dirs/dark_zurich_hcl_segformer'
