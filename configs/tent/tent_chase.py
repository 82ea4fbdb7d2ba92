_base_ = ['../hcl/hcl_chase.py']

model = dict(method=dict(type='Tent'))
custom_hooks = []
optim_wrapper = dict(optimizer=dict(lr=3e-4))
