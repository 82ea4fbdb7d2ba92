# HCL's hooks, and the runtime of every method.
_base_ = []  # without it, mmengine would take the import for a lazy one

from mmhcl.recipes import recipe_config

custom_imports = dict(imports=['mmhcl'])
custom_hooks = recipe_config('hcl')[1]
default_hooks = dict(
    logger=dict(type='LoggerHook', interval=10, log_metric_by_epoch=False),
    checkpoint=dict(type='AtomicCheckpointHook', interval=50),
    pictures=dict(type='LivePicturesHook', interval=50),
    report=dict(type='ReportHook'),
    export=dict(type='ExportHook'),
)
log_processor = dict(by_epoch=False)
randomness = dict(seed=0)
