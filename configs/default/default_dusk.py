_base_ = ['../hcl/hcl_dusk.py']

model = dict(
    method=dict(
        type='TaughtHCL',
        hisst=dict(),
        hisnce=dict(loss_weight=0.05),
        hisnce_probability=0.25,
        dice=dict(loss_weight=0.25),
        mix=dict(type='ClassMixView'),
        augment=dict(type='PhotometricView'),
        batch_statistics=True,
    ),
    view=dict(crop_size=(180, 240), scale_range=(1.0, 1.2)),  # whole images
)
train_dataloader = dict(batch_size=2)
custom_hooks = [
    dict(type='TeacherHook', view=dict(crop_size=(160, 160), scale_range=(0.9, 1.6))),
    dict(type='ImitationHook'),
    dict(type='AdaBNHook', num_batches=4),
    dict(type='HistoryEMAHook', decay=0.97),
    dict(type='WeightAverageHook'),
    dict(type='GuardHook'),
]
optim_wrapper = dict(optimizer=dict(lr=6.1e-4))
train_cfg = dict(max_iters=250)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.1, by_epoch=False, end=10),
    dict(type='PolyLR', by_epoch=False),
]
