# HCL from HRF's retinas to those of CHASE_DB1.
_base_ = ['../_base_/models/hrf.py', '../_base_/hcl.py']
tasks = '{{$MMHCL_TASKS:../shared}}'

model = dict(
    _delete_=True,
    type='AdaptiveSegmentor',
    segmentor=_base_.model,
    source_checkpoint=tasks + '/models/hrf.pth',
    method=dict(type='HCL'),
    view=dict(scale_range=(0.8, 1.25)),
)
train_dataloader = dict(
    _delete_=True,
    batch_size=8,
    dataset=dict(type='TargetImages', images=tasks + '/data/fundus/chase/adapt/images'),
)
train_cfg = dict(_delete_=True, type='AdaptLoop', max_iters=100)
optim_wrapper = dict(optimizer=dict(lr=3e-5))
param_scheduler = [dict(type='PolyLR', by_epoch=False)]

# For tools/test.py only.
test_dataloader = dict(dataset=dict(data_root=tasks + '/data/fundus/chase/test'))
