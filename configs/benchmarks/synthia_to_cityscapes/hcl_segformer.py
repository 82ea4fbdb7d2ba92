# HCL from SYNTHIA to Cityscapes, with SegFormer.
_base_ = '../gta5_to_cityscapes/hcl_segformer.py'
model = dict(source_checkpoint='work_dirs/synthia_source_segformer/iter_40000.pth')
val_evaluator = test_evaluator = dict(type='SynthiaIoUMetric')
work_dir = 'work_dirs/synthia_hcl_segformer'
