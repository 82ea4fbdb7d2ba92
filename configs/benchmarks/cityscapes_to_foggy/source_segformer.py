# Score mmseg's Cityscapes SegFormer on Foggy Cityscapes, in the sliding windows that mmseg uses.
_base_ = [
    '../../_base_/models/segformer_b5.py',
    '../../_base_/datasets/foggy_val.py',
]
custom_imports = dict(imports=['mmhcl'])
model = dict(
    data_preprocessor=dict(size=(1024, 1024)),
    test_cfg=dict(mode='slide', crop_size=(1024, 1024), stride=(768, 768)),
)
work_dir = 'work_dirs/foggy_source_segformer'
