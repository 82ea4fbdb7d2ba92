# Three learning rates on dusk for each trained baseline. Tent's few parameters take larger ones.
tasks:
  dusk:
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: ${MMHCL_TASKS}/data/camvid/dusk/adapt/images
    test_images: ${MMHCL_TASKS}/data/camvid/dusk/test/images
    test_labels: ${MMHCL_TASKS}/data/camvid/dusk/test/labels
methods:
  source: {}
  tent at 3e-5: {method: tent, cfg_options: {optim_wrapper.optimizer.lr: 3e-5}}
  tent at 3e-4: {method: tent, cfg_options: {optim_wrapper.optimizer.lr: 3e-4}}
  tent at 3e-3: {method: tent, cfg_options: {optim_wrapper.optimizer.lr: 3e-3}}
  self-training at 3e-6: {method: self-training, cfg_options: {optim_wrapper.optimizer.lr: 3e-6}}
  self-training at 3e-5: {method: self-training, cfg_options: {optim_wrapper.optimizer.lr: 3e-5}}
  self-training at 3e-4: {method: self-training, cfg_options: {optim_wrapper.optimizer.lr: 3e-4}}
  mean-teacher at 3e-6: {method: mean-teacher, cfg_options: {optim_wrapper.optimizer.lr: 3e-6}}
  mean-teacher at 3e-5: {method: mean-teacher, cfg_options: {optim_wrapper.optimizer.lr: 3e-5}}
  mean-teacher at 3e-4: {method: mean-teacher, cfg_options: {optim_wrapper.optimizer.lr: 3e-4}}
  shot at 3e-6: {method: shot, cfg_options: {optim_wrapper.optimizer.lr: 3e-6}}
  shot at 3e-5: {method: shot, cfg_options: {optim_wrapper.optimizer.lr: 3e-5}}
  shot at 3e-4: {method: shot, cfg_options: {optim_wrapper.optimizer.lr: 3e-4}}
  hcid at 3e-6: {method: hcid, cfg_options: {optim_wrapper.optimizer.lr: 3e-6}}
  hcid at 3e-5: {method: hcid, cfg_options: {optim_wrapper.optimizer.lr: 3e-5}}
  hcid at 3e-4: {method: hcid, cfg_options: {optim_wrapper.optimizer.lr: 3e-4}}
  hccd at 3e-6: {method: hccd, cfg_options: {optim_wrapper.optimizer.lr: 3e-6}}
  hccd at 3e-5: {method: hccd, cfg_options: {optim_wrapper.optimizer.lr: 3e-5}}
  hccd at 3e-4: {method: hccd, cfg_options: {optim_wrapper.optimizer.lr: 3e-4}}
  hcl at 3e-6: {method: hcl, cfg_options: {optim_wrapper.optimizer.lr: 3e-6}}
  hcl at 3e-5: {method: hcl, cfg_options: {optim_wrapper.optimizer.lr: 3e-5}}
  hcl at 3e-4: {method: hcl, cfg_options: {optim_wrapper.optimizer.lr: 3e-4}}
