# Further stress tasks, to set aside while you develop a recipe.
tasks:
  mild:  # a little darker and warmer
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: work_dirs/stress/mild/images
    test_images: work_dirs/stress/mild/images
    test_labels: work_dirs/stress/mild/labels
  junk:  # dusk, with a fifth of junk images
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: work_dirs/stress/junk/images
    test_images: ${MMHCL_TASKS}/data/camvid/dusk/test/images
    test_labels: ${MMHCL_TASKS}/data/camvid/dusk/test/labels
  robust:  # dusk, from a source trained with photometric augmentation
    config: configs/stress/camvid_robust.py
    checkpoint: work_dirs/stress/models/camvid_robust.pth
    images: ${MMHCL_TASKS}/data/camvid/dusk/adapt/images
    test_images: ${MMHCL_TASKS}/data/camvid/dusk/test/images
    test_labels: ${MMHCL_TASKS}/data/camvid/dusk/test/labels
  fundus_zoom:  # vessels at twice their size, under a cold cast
    config: configs/_base_/models/hrf.py
    checkpoint: ${MMHCL_TASKS}/models/hrf.pth
    images: work_dirs/stress/fundus_zoom/images
    test_images: work_dirs/stress/fundus_zoom/images
    test_labels: work_dirs/stress/fundus_zoom/labels
methods:
  source: {}
  adabn: {}
  hcl: {}
  default: {}
