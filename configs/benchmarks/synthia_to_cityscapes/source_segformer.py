# Train SegFormer on SYNTHIA, and score it on Cityscapes.
_base_ = [
    '../../_base_/models/segformer_b5.py',
    '../../_base_/datasets/synthia.py',
    '../../_base_/datasets/cityscapes_val.py',
    '../../_base_/schedules/source_adamw_40k.py',
]
custom_imports = dict(imports=['mmhcl'])
val_evaluator = test_evaluator = dict(type='SynthiaIoUMetric')
work_dir = 'work_dirs/synthia_source_segformer'
