# From HRF's retinas to those of CHASE_DB1.
_base_ = ['../models/hrf.py', '../hcl.py']
tasks = '{{$MMHCL_TASKS:../shared}}'

model = dict(
    _delete_=True,
    type='AdaptiveSegmentor',
    segmentor=_base_.model,
    source_checkpoint=tasks + '/models/hrf.pth',
    view=dict(scale_range=(0.8, 1.25)),
)
train_dataloader = dict(
    _delete_=True,
    batch_size=8,
    dataset=dict(type='TargetImages', images=tasks + '/data/fundus/chase/adapt/images'),
)
train_cfg = dict(_delete_=True, type='AdaptLoop')

# For tools/test.py only.
test_dataloader = dict(dataset=dict(data_root=tasks + '/data/fundus/chase/test'))
