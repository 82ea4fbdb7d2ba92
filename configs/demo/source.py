# A stock MMSegmentation config: a narrow ResNet for the scenes of tools/demo.py.
default_scope = 'mmseg'
metainfo = dict(
    classes=('sky', 'grass', 'road', 'house', 'tree'),
    palette=[[110, 170, 230], [150, 210, 110], [110, 90, 130], [200, 70, 60], [20, 110, 50]],
)
crop_size = (96, 96)
model = dict(
    type='EncoderDecoder',
    data_preprocessor=dict(
        type='SegDataPreProcessor',
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        size=crop_size,
    ),
    backbone=dict(
        type='ResNet',
        depth=18,
        stem_channels=16,
        base_channels=16,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(0, 1, 2),
    ),
    decode_head=dict(
        type='SegformerHead',
        in_channels=[16, 32, 64],
        in_index=[0, 1, 2],
        channels=24,
        num_classes=5,
        norm_cfg=dict(type='BN'),
    ),
    test_cfg=dict(mode='whole'),
)
train_dataloader = dict(
    batch_size=8,
    sampler=dict(type='InfiniteSampler', shuffle=True),
    dataset=dict(
        type='BaseSegDataset',
        metainfo=metainfo,
        img_suffix='.png',
        data_root='work_dirs/demo/day',
        data_prefix=dict(img_path='images', seg_map_path='labels'),
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations'),
            dict(type='RandomResize', scale=(128, 96), ratio_range=(1.0, 1.4), keep_ratio=True),
            dict(type='RandomCrop', crop_size=crop_size),
            dict(type='RandomFlip', prob=0.5),
            dict(type='PackSegInputs'),
        ],
    ),
)
test_pipeline = [dict(type='LoadImageFromFile'), dict(type='PackSegInputs')]
optim_wrapper = dict(optimizer=dict(type='AdamW', lr=4e-3))
param_scheduler = [dict(type='PolyLR', by_epoch=False)]
train_cfg = dict(type='IterBasedTrainLoop', max_iters=250)
default_hooks = dict(
    logger=dict(type='LoggerHook', interval=50),
    checkpoint=dict(type='CheckpointHook', by_epoch=False, interval=250),
)
log_processor = dict(by_epoch=False)
randomness = dict(seed=0)
