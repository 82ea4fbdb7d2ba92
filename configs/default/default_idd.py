_base_ = ['../hcl/hcl_idd.py']

model = dict(
    method=dict(
        type='TaughtHCL',
        hisst=dict(),
        hisnce=dict(loss_weight=0.02),
        mix=dict(type='ClassMixView'),
        augment=dict(type='PhotometricView'),
        batch_statistics=True,
    )
)
custom_hooks = [
    dict(type='TeacherHook'),
    dict(type='AdaBNHook', num_batches=4),
    dict(type='HistoryEMAHook', decay=0.97),
    dict(type='WeightAverageHook'),
    dict(type='GuardHook'),
]
optim_wrapper = dict(optimizer=dict(lr=6.1e-4))
train_cfg = dict(max_iters=200)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.1, by_epoch=False, end=10),
    dict(type='PolyLR', by_epoch=False),
]
