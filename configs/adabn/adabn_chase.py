_base_ = ['../hcl/hcl_chase.py']

model = dict(method=dict(type='Method'))
custom_hooks = [dict(type='AdaBNHook')]
train_cfg = dict(max_iters=0)
param_scheduler = None
