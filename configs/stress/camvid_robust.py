# The day model, trained on with photometric augmentation so that looks matter less to it.
_base_ = ['../_base_/models/camvid_day.py']

load_from = '{{$MMHCL_TASKS:../shared}}/models/camvid_day.pth'
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations'),
            dict(type='RandomResize', scale=(240, 180), ratio_range=(0.9, 1.6), keep_ratio=True),
            dict(type='RandomCrop', crop_size=(160, 160), cat_max_ratio=0.75),
            dict(type='RandomFlip', prob=0.5),
            dict(type='PhotoMetricDistortion', brightness_delta=48, contrast_range=(0.4, 1.5)),
            dict(type='PackSegInputs'),
        ]
    )
)
optim_wrapper = dict(optimizer=dict(lr=5e-4))
param_scheduler = [dict(type='PolyLR', power=0.9, eta_min=0, by_epoch=False, end=500)]
train_cfg = dict(max_iters=500, val_interval=500)
default_hooks = dict(checkpoint=dict(type='CheckpointHook', by_epoch=False, interval=500))
randomness = dict(seed=0)
