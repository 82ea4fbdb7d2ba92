_base_ = ['../hcl/hcl_dusk.py']

model = dict(method=dict(type='SHOT'))
custom_hooks = []
