# The leaderboard: every method on the three shared tasks.
tasks:
  dusk:
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: ${MMHCL_TASKS}/data/camvid/dusk/adapt/images
    test_images: ${MMHCL_TASKS}/data/camvid/dusk/test/images
    test_labels: ${MMHCL_TASKS}/data/camvid/dusk/test/labels
    source_images: ${MMHCL_TASKS}/data/camvid/day/test/images
    source_labels: ${MMHCL_TASKS}/data/camvid/day/test/labels
  idd:
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: ${MMHCL_TASKS}/data/idd/adapt/images
    test_images: ${MMHCL_TASKS}/data/idd/test/images
    test_labels: ${MMHCL_TASKS}/data/idd/test/labels
    label_map: configs/label_maps/camvid_to_idd.yaml
    source_images: ${MMHCL_TASKS}/data/camvid/day/test/images
    source_labels: ${MMHCL_TASKS}/data/camvid/day/test/labels
  chase:
    config: configs/_base_/models/hrf.py
    checkpoint: ${MMHCL_TASKS}/models/hrf.pth
    images: ${MMHCL_TASKS}/data/fundus/chase/adapt/images
    test_images: ${MMHCL_TASKS}/data/fundus/chase/test/images
    test_labels: ${MMHCL_TASKS}/data/fundus/chase/test/labels
    source_images: ${MMHCL_TASKS}/data/fundus/hrf/test/images
    source_labels: ${MMHCL_TASKS}/data/fundus/hrf/test/labels
methods:
  default: {seeds: [0, 1, 2]}
  source: {}
  adabn: {}
  tent: {}
  self-training: {}
  mean-teacher: {}
  shot: {}
  hcid: {}
  hccd: {}
  hcl: {seeds: [0, 1, 2]}
  hcl at rate 0: {method: hcl, cfg_options: {optim_wrapper.optimizer.lr: 0.0}}
