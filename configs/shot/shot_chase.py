_base_ = ['../hcl/hcl_chase.py']

model = dict(method=dict(type='SHOT'))
custom_hooks = []
