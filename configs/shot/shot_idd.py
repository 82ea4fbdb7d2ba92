_base_ = ['../hcl/hcl_idd.py']

model = dict(method=dict(type='SHOT'))
custom_hooks = []
