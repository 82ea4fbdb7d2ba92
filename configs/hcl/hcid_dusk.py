_base_ = ['hcl_dusk.py']

model = dict(method=dict(type='HCID'))
optim_wrapper = dict(optimizer=dict(lr=3e-6))
