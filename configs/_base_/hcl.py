# HCL's hooks: AdaBN first, then one snapshot that is refreshed every 50 steps.
custom_imports = dict(imports=['mmhcl'])
custom_hooks = [dict(type='AdaBNHook'), dict(type='SnapshotHook', interval=50)]
default_hooks = dict(
    logger=dict(type='LoggerHook', interval=10, log_metric_by_epoch=False),
    checkpoint=dict(type='AtomicCheckpointHook', interval=50),
    pictures=dict(type='LivePicturesHook', interval=50),
    report=dict(type='ReportHook'),
    export=dict(type='ExportHook'),
)
log_processor = dict(by_epoch=False)
randomness = dict(seed=0)
