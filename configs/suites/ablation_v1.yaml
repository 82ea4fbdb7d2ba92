# The recipe default-v1, whose training the default shares, with each part removed in turn.
tasks:
  dusk:
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: ${MMHCL_TASKS}/data/camvid/dusk/adapt/images
    test_images: ${MMHCL_TASKS}/data/camvid/dusk/test/images
    test_labels: ${MMHCL_TASKS}/data/camvid/dusk/test/labels
  chase:
    config: configs/_base_/models/hrf.py
    checkpoint: ${MMHCL_TASKS}/models/hrf.pth
    images: ${MMHCL_TASKS}/data/fundus/chase/adapt/images
    test_images: ${MMHCL_TASKS}/data/fundus/chase/test/images
    test_labels: ${MMHCL_TASKS}/data/fundus/chase/test/labels
methods:
  source: {}
  default-v1: {}
  no restored look:
    method: default-v1
    cfg_options: {custom_hooks.TeacherHook.teachers: [{restore: null, norm_amount: 1.0}]}
  no imitation:
    method: default-v1
    cfg_options: {custom_hooks.ImitationHook.steps: 0}
  no whole images:  # chase's are too large, so it trains on crops anyway
    method: default-v1
    tasks: [dusk]
    cfg_options:
      model.view.crop_size: [160, 160]
      model.view.scale_range: [0.9, 1.6]
      train_dataloader.batch_size: 4
  no larger scale:
    method: default-v1
    cfg_options: {custom_hooks.TeacherHook.scales: [1.0]}
  no class balance:
    method: default-v1
    cfg_options: {custom_hooks.TeacherHook.balance: 0.0}
  no mixing or jitter:
    method: default-v1
    cfg_options: {model.method.mix: null, model.method.augment: null}
  no weight average:
    method: default-v1
    cfg_options: {custom_hooks.WeightAverageHook.keep: 0.0}
  no Dice:
    method: default-v1
    cfg_options: {model.method.dice: null}
  no HisST:
    method: default-v1
    cfg_options: {model.method.hisst: null}
  no HisNCE:
    method: default-v1
    cfg_options: {model.method.hisnce: null}
  4 times the iterations: {method: default-v1, tasks: [dusk], iters: 1000}
  100 times the rate:
    method: default-v1
    tasks: [dusk]
    cfg_options: {optim_wrapper.optimizer.lr: 0.061}
