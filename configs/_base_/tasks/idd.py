# From CamVid by day to Indian roads, which are scored in IDD's seven classes.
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
    dataset=dict(type='TargetImages', images=tasks + '/data/idd/adapt/images'),
)
train_cfg = dict(_delete_=True, type='AdaptLoop')

# For tools/test.py only.
test_dataloader = dict(dataset=dict(data_root=tasks + '/data/idd/test'))
test_evaluator = dict(
    type='MappedIoUMetric',
    class_map=[6, 5, 4, 0, 1, 5, 4, 4, 3, 2, 2],
    classes=['drivable', 'non-drivable', 'living', 'vehicles', 'roadside', 'far', 'sky'],
)
