# Tasks on which adaptation tempts harm. tools/build_stress_suite.py builds their files.
tasks:
  no_shift:  # the source's own test images
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: ${MMHCL_TASKS}/data/camvid/day/test/images
    test_images: ${MMHCL_TASKS}/data/camvid/day/test/images
    test_labels: ${MMHCL_TASKS}/data/camvid/day/test/labels
  fundus_no_shift:
    config: configs/_base_/models/hrf.py
    checkpoint: ${MMHCL_TASKS}/models/hrf.pth
    images: ${MMHCL_TASKS}/data/fundus/hrf/test/images
    test_images: ${MMHCL_TASKS}/data/fundus/hrf/test/images
    test_labels: ${MMHCL_TASKS}/data/fundus/hrf/test/labels
  five_images:  # five dusk images
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: work_dirs/stress/five_images/images
    test_images: ${MMHCL_TASKS}/data/camvid/dusk/test/images
    test_labels: ${MMHCL_TASKS}/data/camvid/dusk/test/labels
  lower:  # another mix of classes: the bottom 96 rows
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: work_dirs/stress/lower/images
    test_images: work_dirs/stress/lower/images
    test_labels: work_dirs/stress/lower/labels
  lower_dusk:  # that mix, and another look
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: work_dirs/stress/lower_dusk/adapt/images
    test_images: work_dirs/stress/lower_dusk/test/images
    test_labels: work_dirs/stress/lower_dusk/test/labels
  zoom:  # objects at twice their size, under a warm cast
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: work_dirs/stress/zoom/images
    test_images: work_dirs/stress/zoom/images
    test_labels: work_dirs/stress/zoom/labels
  mixed:  # day and dusk in one folder
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: work_dirs/stress/mixed/adapt/images
    test_images: work_dirs/stress/mixed/test/images
    test_labels: work_dirs/stress/mixed/test/labels
  groupnorm:  # dusk, from a source with no BatchNorm
    config: configs/stress/camvid_groupnorm.py
    checkpoint: work_dirs/stress/models/camvid_groupnorm.pth
    images: ${MMHCL_TASKS}/data/camvid/dusk/adapt/images
    test_images: ${MMHCL_TASKS}/data/camvid/dusk/test/images
    test_labels: ${MMHCL_TASKS}/data/camvid/dusk/test/labels
methods:
  source: {}
  adabn: {}
  hcl: {}
  default: {}
