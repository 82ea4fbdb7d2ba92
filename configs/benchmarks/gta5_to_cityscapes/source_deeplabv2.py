# Train DeepLabv2 on GTA5, and score it on Cityscapes.
_base_ = [
    '../../_base_/models/deeplabv2_r101.py',
    '../../_base_/datasets/gta5.py',
    '../../_base_/datasets/cityscapes_val.py',
    '../../_base_/schedules/source_sgd_60k.py',
]
custom_imports = dict(imports=['mmhcl'])
work_dir = 'work_dirs/gta5_source_deeplabv2'
