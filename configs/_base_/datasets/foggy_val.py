# Foggy Cityscapes val in the densest fog, at full size.
val_dataloader = dict(
    batch_size=1,
    num_workers=4,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        type='FoggyCityscapesBenchmark',
        data_root='{{$MMHCL_DATA:data}}/cityscapes',
        split='val',
        beta=0.02,
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations'),
            dict(type='PackSegInputs'),
        ],
    ),
)
test_dataloader = val_dataloader
val_evaluator = test_evaluator = dict(type='IoUMetric')
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
