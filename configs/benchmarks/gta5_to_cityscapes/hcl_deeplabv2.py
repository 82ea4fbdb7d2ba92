# HCL from GTA5 to Cityscapes, with DeepLabv2. The schedule has not been tuned.
_base_ = [
    '../../_base_/models/deeplabv2_r101.py',
    '../../_base_/datasets/cityscapes_val.py',
    '../../_base_/hcl_reference.py',
]
data_root = '{{$MMHCL_DATA:data}}'

model = dict(
    _delete_=True,
    type='AdaptiveSegmentor',
    segmentor=_base_.model,
    source_checkpoint='work_dirs/gta5_source_deeplabv2/iter_60000.pth',
    method=dict(type='ReferenceHCL'),
    view=dict(crop_size=(512, 1024), scale_range=(0.8, 1.4), flip=True),
)
train_dataloader = dict(
    batch_size=2,
    num_workers=4,
    dataset=dict(type='TargetImages', images=data_root + '/cityscapes/leftImg8bit/train'),
)
train_cfg = dict(type='AdaptLoop', max_iters=3000)
optim_wrapper = dict(
    type='OptimWrapper', optimizer=dict(type='SGD', lr=2.5e-4, momentum=0.9, weight_decay=5e-4)
)
param_scheduler = [dict(type='PolyLR', power=0.9, by_epoch=False)]
default_hooks = dict(checkpoint=dict(interval=500))
work_dir = 'work_dirs/gta5_hcl_deeplabv2'
