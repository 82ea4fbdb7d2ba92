_base_ = ['../hcl/hcl_idd.py']

model = dict(method=dict(type='MeanTeacher', augment=dict(type='PhotometricView')))
custom_hooks = [dict(type='AdaBNHook'), dict(type='HistoryEMAHook')]
