# The default, with each part removed where it should matter.
tasks:
  wbc:
    config: configs/_base_/models/wbc.py
    checkpoint: ${MMHCL_TASKS}/models/wbc.pth
    images: ${MMHCL_TASKS}/data/wbc/set2/adapt/images
    test_images: ${MMHCL_TASKS}/data/wbc/set2/test/images
    test_labels: ${MMHCL_TASKS}/data/wbc/set2/test/labels
    source_images: ${MMHCL_TASKS}/data/wbc/set1/test/images
    source_labels: ${MMHCL_TASKS}/data/wbc/set1/test/labels
  idd:
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: ${MMHCL_TASKS}/data/idd/adapt/images
    test_images: ${MMHCL_TASKS}/data/idd/test/images
    test_labels: ${MMHCL_TASKS}/data/idd/test/labels
    label_map: configs/label_maps/camvid_to_idd.yaml
    source_images: ${MMHCL_TASKS}/data/camvid/day/test/images
    source_labels: ${MMHCL_TASKS}/data/camvid/day/test/labels
  dusk:
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: ${MMHCL_TASKS}/data/camvid/dusk/adapt/images
    test_images: ${MMHCL_TASKS}/data/camvid/dusk/test/images
    test_labels: ${MMHCL_TASKS}/data/camvid/dusk/test/labels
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
  source: {}
  default: {}
  no refinement:  # the safe course still runs, on labels that the probe leaves as they are
    method: default
    cfg_options: {custom_hooks.TeacherHook.refiner: {type: ProbeRefiner, strength: 0.0}}
    tasks: [wbc]
  no class balance:
    method: default
    cfg_options: {custom_hooks.TeacherHook.balance: 0.0}
    tasks: [idd]
  no Dice:
    method: default
    cfg_options: {model.method.dice: null}
    tasks: [idd]
  no HisNCE:
    method: default
    cfg_options: {model.method.hisnce: null}
    tasks: [dusk, chase]
  cross-entropy for HisST:
    method: default
    cfg_options: {model.method.hisst: null}
    tasks: [dusk, chase]
