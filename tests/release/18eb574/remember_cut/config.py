# Written by mmhcl adapt. Repeat the run with tools/train.py.
default_scope = 'mmseg'
custom_imports = {'imports': ['mmhcl']}
model = {
    'type': 'AdaptiveSegmentor',
    'segmentor': {
        'type': 'EncoderDecoder',
        'data_preprocessor': {
            'type': 'SegDataPreProcessor',
            'mean': [123.675, 116.28, 103.53],
            'std': [58.395, 57.12, 57.375],
            'bgr_to_rgb': True,
            'size': (32, 32),
        },
        'backbone': {
            'type': 'ResNet',
            'depth': 18,
            'stem_channels': 4,
            'base_channels': 4,
            'num_stages': 2,
            'strides': (1, 1),
            'dilations': (1, 1),
            'out_indices': (0, 1),
            'norm_cfg': {'type': 'BN'},
        },
        'decode_head': {
            'type': 'FCNHead',
            'in_channels': 8,
            'channels': 8,
            'num_convs': 1,
            'norm_cfg': {'type': 'BN'},
            'num_classes': 3,
        },
        'test_cfg': {'mode': 'whole'},
    },
    'source_checkpoint': 'source.pth',
    'method': {
        'type': 'TaughtHCL',
        'hisst': {},
        'hisnce': {'loss_weight': 0.05},
        'hisnce_probability': 0.25,
        'dice': {'loss_weight': 0.25},
        'mix': {'type': 'ClassMixView'},
        'augment': {'type': 'PhotometricView'},
        'batch_statistics': True,
    },
    'view': {'crop_size': (40, 48), 'scale_range': (1.0, 1.2), 'flip': True},
}
train_dataloader = {
    'batch_size': 4,
    'num_workers': 0,
    'dataset': {
        'type': 'TargetImages',
        'images': 'images',
        'ignore_mask': None,
        'nodata': None,
        'pipeline': [{'type': 'LoadImageFromFile'}],
        'metainfo': {
            'classes': ['class_0', 'class_1', 'class_2'],
            'palette': [[255, 25, 25], [82, 117, 204], [96, 153, 15]],
        },
    },
}
train_cfg = {'type': 'AdaptLoop', 'max_iters': 12, 'history_amp': True}
optim_wrapper = {
    'type': 'OptimWrapper',
    'optimizer': {'type': 'AdamW', 'lr': 0.00025, 'weight_decay': 0.01},
}
param_scheduler = [
    {'type': 'LinearLR', 'start_factor': 0.1, 'by_epoch': False, 'end': 10},
    {'type': 'PolyLR', 'by_epoch': False},
]
custom_hooks = [
    {
        'type': 'TeacherHook',
        'signals': [
            {'type': 'SteadinessSignal'},
            {'type': 'CertaintySignal'},
            {'type': 'CoherenceSignal'},
        ],
        'rule': {'type': 'BurdenRule'},
        'prior': None,
        'scale': None,
        'view': {'crop_size': (32, 32), 'scale_range': (1.0, 1.0)},
        'teachers': [{'restore': 'norms', 'norm_amount': 1.0, 'steps': 3}],
        'min_support': None,
        'num_batches': 2,
    },
    {'type': 'ImitationHook', 'steps': 400, 'rate': 0.009},
    {'type': 'AdaBNHook', 'num_batches': 4},
    {'type': 'HistoryEMAHook', 'decay': 0.97},
    {'type': 'WeightAverageHook'},
    {'type': 'GuardHook', 'interval': 5, 'num_batches': 2},
    {
        'type': 'RememberHook',
        'rehearsal': {'hisnce': {'loss_weight': 0.03}},
        'view': {'crop_size': (32, 32), 'scale_range': (1.0, 1.0)},
        'old_images': {'images': 'old/images'},
    },
]
default_hooks = {
    'logger': {'type': 'LoggerHook', 'interval': 20, 'log_metric_by_epoch': False},
    'checkpoint': {'type': 'AtomicCheckpointHook', 'interval': 100},
    'pictures': {'type': 'LivePicturesHook'},
    'report': {'type': 'ReportHook', 'config': 'source.py', 'cfg_options': {}},
    'export': {'type': 'ExportHook'},
}
log_processor = {'by_epoch': False}
visualizer = {'type': 'Visualizer', 'vis_backends': []}
randomness = {'seed': 0}
recipe = 'default'
