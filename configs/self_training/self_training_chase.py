_base_ = ['../hcl/hcl_chase.py']

model = dict(method=dict(type='SelfTraining'))
custom_hooks = []
