# The leaderboard: every method on the three shared tasks.
tasks:
  dusk:
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: ${MMHCL_TASKS}/data/camvid/dusk/adapt/images
    test_images: ${MMHCL_TASKS}/data/camvid/dusk/test/images
    test_labels: ${MMHCL_TASKS}/data/camvid/dusk/test/labels
  idd:
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: ${MMHCL_TASKS}/data/idd/adapt/images
    test_images: ${MMHCL_TASKS}/data/idd/test/images
    test_labels: ${MMHCL_TASKS}/data/idd/test/labels
    label_map: configs/label_maps/camvid_to_idd.yaml
  chase:
    config: configs/_base_/models/hrf.py
    checkpoint: ${MMHCL_TASKS}/models/hrf.pth
    images: ${MMHCL_TASKS}/data/fundus/chase/adapt/images
    test_images: ${MMHCL_TASKS}/data/fundus/chase/test/images
    test_labels: ${MMHCL_TASKS}/data/fundus/chase/test/labels
methods:
  source: {}
  adabn: {}
  hcl: {}
  default: {}
