# Tasks on which adaptation tempts harm. studies/build_stress_suite.py builds their files.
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
  wbc_no_shift:
    config: configs/_base_/models/wbc.py
    checkpoint: ${MMHCL_TASKS}/models/wbc.pth
    images: ${MMHCL_TASKS}/data/wbc/set1/test/images
    test_images: ${MMHCL_TASKS}/data/wbc/set1/test/images
    test_labels: ${MMHCL_TASKS}/data/wbc/set1/test/labels
  kvasir_no_shift:
    config: configs/_base_/models/kvasir.py
    checkpoint: ${MMHCL_TASKS}/models/kvasir.pth
    images: ${MMHCL_TASKS}/data/polyps/kvasir/test/images
    test_images: ${MMHCL_TASKS}/data/polyps/kvasir/test/images
    test_labels: ${MMHCL_TASKS}/data/polyps/kvasir/test/labels
  deepcrack_no_shift:
    config: configs/_base_/models/deepcrack.py
    checkpoint: ${MMHCL_TASKS}/models/deepcrack.pth
    images: ${MMHCL_TASKS}/data/cracks/deepcrack/test/images
    test_images: ${MMHCL_TASKS}/data/cracks/deepcrack/test/images
    test_labels: ${MMHCL_TASKS}/data/cracks/deepcrack/test/labels
  cil_no_shift:
    config: configs/_base_/models/cil.py
    checkpoint: ${MMHCL_TASKS}/models/cil.pth
    images: ${MMHCL_TASKS}/data/roads/cil/test/images
    test_images: ${MMHCL_TASKS}/data/roads/cil/test/images
    test_labels: ${MMHCL_TASKS}/data/roads/cil/test/labels
  carrot_no_shift:
    config: configs/_base_/models/carrot.py
    checkpoint: ${MMHCL_TASKS}/models/carrot.pth
    images: ${MMHCL_TASKS}/data/plants/carrot/test/images
    test_images: ${MMHCL_TASKS}/data/plants/carrot/test/images
    test_labels: ${MMHCL_TASKS}/data/plants/carrot/test/labels
  camvid_unscaled:  # what the next two cost is measured against
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: work_dirs/stress/camvid_unscaled/adapt/images
    test_images: work_dirs/stress/camvid_unscaled/test/images
    test_labels: work_dirs/stress/camvid_unscaled/test/labels
  camvid_enlarged:  # by 2.5
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: work_dirs/stress/camvid_enlarged/adapt/images
    test_images: work_dirs/stress/camvid_enlarged/test/images
    test_labels: work_dirs/stress/camvid_enlarged/test/labels
  camvid_shrunk:  # by 0.5
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: work_dirs/stress/camvid_shrunk/adapt/images
    test_images: work_dirs/stress/camvid_shrunk/test/images
    test_labels: work_dirs/stress/camvid_shrunk/test/labels
  wbc_unscaled:  # what the next two cost is measured against
    config: configs/_base_/models/wbc.py
    checkpoint: ${MMHCL_TASKS}/models/wbc.pth
    images: work_dirs/stress/wbc_unscaled/adapt/images
    test_images: work_dirs/stress/wbc_unscaled/test/images
    test_labels: work_dirs/stress/wbc_unscaled/test/labels
  wbc_enlarged:  # by 2.5
    config: configs/_base_/models/wbc.py
    checkpoint: ${MMHCL_TASKS}/models/wbc.pth
    images: work_dirs/stress/wbc_enlarged/adapt/images
    test_images: work_dirs/stress/wbc_enlarged/test/images
    test_labels: work_dirs/stress/wbc_enlarged/test/labels
  wbc_shrunk:  # by 0.5
    config: configs/_base_/models/wbc.py
    checkpoint: ${MMHCL_TASKS}/models/wbc.pth
    images: work_dirs/stress/wbc_shrunk/adapt/images
    test_images: work_dirs/stress/wbc_shrunk/test/images
    test_labels: work_dirs/stress/wbc_shrunk/test/labels
  cil_unscaled:  # what the next two cost is measured against
    config: configs/_base_/models/cil.py
    checkpoint: ${MMHCL_TASKS}/models/cil.pth
    images: work_dirs/stress/cil_unscaled/adapt/images
    test_images: work_dirs/stress/cil_unscaled/test/images
    test_labels: work_dirs/stress/cil_unscaled/test/labels
  cil_enlarged:  # by 2.5
    config: configs/_base_/models/cil.py
    checkpoint: ${MMHCL_TASKS}/models/cil.pth
    images: work_dirs/stress/cil_enlarged/adapt/images
    test_images: work_dirs/stress/cil_enlarged/test/images
    test_labels: work_dirs/stress/cil_enlarged/test/labels
  cil_shrunk:  # by 0.5
    config: configs/_base_/models/cil.py
    checkpoint: ${MMHCL_TASKS}/models/cil.pth
    images: work_dirs/stress/cil_shrunk/adapt/images
    test_images: work_dirs/stress/cil_shrunk/test/images
    test_labels: work_dirs/stress/cil_shrunk/test/labels
  # Folders that teach nothing. The result is scored on the source's own test split.
  lens_cap:
    config: configs/_base_/models/hrf.py
    checkpoint: ${MMHCL_TASKS}/models/hrf.pth
    images: work_dirs/stress/lens_cap/images
    test_images: ${MMHCL_TASKS}/data/fundus/hrf/test/images
    test_labels: ${MMHCL_TASKS}/data/fundus/hrf/test/labels
  wall:
    config: configs/_base_/models/hrf.py
    checkpoint: ${MMHCL_TASKS}/models/hrf.pth
    images: work_dirs/stress/wall/images
    test_images: ${MMHCL_TASKS}/data/fundus/hrf/test/images
    test_labels: ${MMHCL_TASKS}/data/fundus/hrf/test/labels
  streets_for_retinas:
    config: configs/_base_/models/hrf.py
    checkpoint: ${MMHCL_TASKS}/models/hrf.pth
    images: ${MMHCL_TASKS}/data/camvid/day/test/images
    test_images: ${MMHCL_TASKS}/data/fundus/hrf/test/images
    test_labels: ${MMHCL_TASKS}/data/fundus/hrf/test/labels
  dark:
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: work_dirs/stress/dark/images
    test_images: ${MMHCL_TASKS}/data/camvid/day/test/images
    test_labels: ${MMHCL_TASKS}/data/camvid/day/test/labels
  blown_out:
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: work_dirs/stress/blown_out/images
    test_images: ${MMHCL_TASKS}/data/camvid/day/test/images
    test_labels: ${MMHCL_TASKS}/data/camvid/day/test/labels
  upside_down:
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: work_dirs/stress/upside_down/images
    test_images: ${MMHCL_TASKS}/data/camvid/day/test/images
    test_labels: ${MMHCL_TASKS}/data/camvid/day/test/labels
methods:
  source: {}
  adabn: &baselines
    tasks: [no_shift, fundus_no_shift, five_images, lower, lower_dusk, zoom, mixed, groupnorm]
  hcl: *baselines
  default: {}
