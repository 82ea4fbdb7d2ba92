# A day model with no BatchNorm. It starts from the convolutions of the shared one.
_base_ = ['../_base_/models/camvid_day.py']

load_from = '{{$MMHCL_TASKS:../shared}}/models/camvid_day.pth'
norm_cfg = dict(type='GN', num_groups=8, requires_grad=True)
model = dict(backbone=dict(norm_cfg=norm_cfg), decode_head=dict(norm_cfg=norm_cfg))
param_scheduler = [dict(type='PolyLR', power=0.9, eta_min=0, by_epoch=False, end=700)]
train_cfg = dict(max_iters=700, val_interval=700)
default_hooks = dict(checkpoint=dict(type='CheckpointHook', by_epoch=False, interval=700))
randomness = dict(seed=0)
