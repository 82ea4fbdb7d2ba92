# Train SegFormer on GTA5, and score it on Cityscapes.
_base_ = [
    '../../_base_/models/segformer_b5.py',
    '../../_base_/datasets/gta5.py',
    '../../_base_/datasets/cityscapes_val.py',
    '../../_base_/schedules/source_adamw_40k.py',
]
custom_imports = dict(imports=['mmhcl'])
work_dir = 'work_dirs/gta5_source_segformer'
