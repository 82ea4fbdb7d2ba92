# DeepLabv2 on ResNet-101, as in AdaptSegNet, AdvEnt and HCL.
default_scope = 'mmseg'
model = dict(
    type='EncoderDecoder',
    data_preprocessor=dict(
        type='SegDataPreProcessor',
        mean=[104.00698793, 116.66876762, 122.67891434],
        std=[1.0, 1.0, 1.0],
        bgr_to_rgb=False,
        size=(512, 1024),
    ),
    backbone=dict(
        type='CeilModeResNet',
        depth=101,
        style='caffe',
        strides=(1, 2, 1, 1),
        dilations=(1, 1, 2, 4),
        norm_cfg=dict(type='BN', requires_grad=False),
        # Only source training reads this file, which is in AdvEnt's v0.1 release.
        init_cfg=dict(
            type='Pretrained',
            checkpoint='pretrain/DeepLab_resnet_pretrained_imagenet.pth',
            prefix='Scale.',
        ),
    ),
    decode_head=dict(
        type='SummedASPPHead', in_channels=2048, in_index=3, num_classes=19, align_corners=True
    ),
    auxiliary_head=dict(
        type='SummedASPPHead',
        in_channels=1024,
        in_index=2,
        num_classes=19,
        align_corners=True,
        loss_decode=dict(type='CrossEntropyLoss', loss_weight=0.1),
    ),
    test_cfg=dict(mode='whole'),
)
