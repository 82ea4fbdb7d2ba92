# HCL from SYNTHIA to Cityscapes, with DeepLabv2.
_base_ = '../gta5_to_cityscapes/hcl_deeplabv2.py'
model = dict(source_checkpoint='work_dirs/synthia_source_deeplabv2/iter_60000.pth')
val_evaluator = test_evaluator = dict(type='SynthiaIoUMetric')
work_dir = 'work_dirs/synthia_hcl_deeplabv2'
