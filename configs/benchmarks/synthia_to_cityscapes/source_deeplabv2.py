# Train DeepLabv2 on SYNTHIA, and score it on Cityscapes.
_base_ = [
    '../../_base_/models/deeplabv2_r101.py',
    '../../_base_/datasets/synthia.py',
    '../../_base_/datasets/cityscapes_val.py',
    '../../_base_/schedules/source_sgd_60k.py',
]
custom_imports = dict(imports=['mmhcl'])
val_evaluator = test_evaluator = dict(type='SynthiaIoUMetric')
work_dir = 'work_dirs/synthia_source_deeplabv2'
