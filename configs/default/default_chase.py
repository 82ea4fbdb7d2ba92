_base_ = ['../hcl/hcl_chase.py']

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
)
custom_hooks = [
    dict(type='TeacherHook', view=dict(crop_size=(96, 96), scale_range=(0.8, 1.25))),
    dict(type='ImitationHook'),
    dict(type='AdaBNHook', num_batches=4),
    dict(type='HistoryEMAHook', decay=0.97),
    dict(type='WeightAverageHook'),
    dict(type='GuardHook'),
]
optim_wrapper = dict(optimizer=dict(lr=2.3e-4))
train_cfg = dict(max_iters=250)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.1, by_epoch=False, end=10),
    dict(type='PolyLR', by_epoch=False),
]
