# Train SegFormer on SYNTHIA, and score it on Cityscapes.
_base_ = [
    '../../_base_/models/segformer_b5.py',
    '../../_base_/datasets/synthia.py',
    '../../_base_/datasets/cityscapes_val.py',
    '../../_base_/schedules/source_adamw_40k.py',
]
val_evaluator = test_evaluator = dict(type='SynthiaIoUMetric')
