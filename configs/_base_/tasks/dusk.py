# From CamVid by day to CamVid at dusk.
_base_ = ['../models/camvid_day.py', '../hcl.py']
tasks = '{{$MMHCL_TASKS:../shared}}'

model = dict(
    _delete_=True,
    type='AdaptiveSegmentor',
    segmentor=_base_.model,
    source_checkpoint=tasks + '/models/camvid_day.pth',
    view=dict(scale_range=(0.9, 1.6)),
)
train_dataloader = dict(
    _delete_=True,
    batch_size=4,
    dataset=dict(type='TargetImages', images=tasks + '/data/camvid/dusk/adapt/images'),
)
train_cfg = dict(_delete_=True, type='AdaptLoop')

# For tools/test.py only.
test_dataloader = dict(dataset=dict(data_root=tasks + '/data/camvid/dusk/test'))
