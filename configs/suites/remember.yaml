# What ties the model to the source under --remember: each loss, and none.
tasks:
  dusk:
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: ${MMHCL_TASKS}/data/camvid/dusk/adapt/images
    test_images: ${MMHCL_TASKS}/data/camvid/dusk/test/images
    test_labels: ${MMHCL_TASKS}/data/camvid/dusk/test/labels
    source_images: ${MMHCL_TASKS}/data/camvid/day/test/images
    source_labels: ${MMHCL_TASKS}/data/camvid/day/test/labels
  wbc:
    config: configs/_base_/models/wbc.py
    checkpoint: ${MMHCL_TASKS}/models/wbc.pth
    images: ${MMHCL_TASKS}/data/wbc/set2/adapt/images
    test_images: ${MMHCL_TASKS}/data/wbc/set2/test/images
    test_labels: ${MMHCL_TASKS}/data/wbc/set2/test/labels
    source_images: ${MMHCL_TASKS}/data/wbc/set1/test/images
    source_labels: ${MMHCL_TASKS}/data/wbc/set1/test/labels
  cracks:
    config: configs/_base_/models/deepcrack.py
    checkpoint: ${MMHCL_TASKS}/models/deepcrack.pth
    images: ${MMHCL_TASKS}/data/cracks/cfd/adapt/images
    test_images: ${MMHCL_TASKS}/data/cracks/cfd/test/images
    test_labels: ${MMHCL_TASKS}/data/cracks/cfd/test/labels
    source_images: ${MMHCL_TASKS}/data/cracks/deepcrack/test/images
    source_labels: ${MMHCL_TASKS}/data/cracks/deepcrack/test/labels
methods:
  source: {}
  default: {seeds: [0, 1, 2]}
  distillation and HisNCE: &remember {method: default, seeds: [0, 1, 2], remember: true}
  mean alone:
    <<: *remember
    cfg_options: {custom_hooks.RememberHook.length: 0}
  distillation:
    <<: *remember
    cfg_options: {custom_hooks.RememberHook.rehearsal.hisnce: null}
  HisST:  # h is 0.5 where the two models agree
    <<: *remember
    cfg_options:
      custom_hooks.RememberHook.rehearsal: {distillation: null, hisst: {loss_weight: 2}, hisnce: null}
  HisST and HisNCE:
    <<: *remember
    cfg_options:
      custom_hooks.RememberHook.rehearsal: {distillation: null, hisst: {loss_weight: 2}}
