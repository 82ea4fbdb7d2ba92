_base_ = ['../hcl/hcl_idd.py']

model = dict(method=dict(type='SelfTraining'))
custom_hooks = []
