# The leaderboard: every method on the nine shared tasks.
tasks:
  dusk:
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: ${MMHCL_TASKS}/data/camvid/dusk/adapt/images
    test_images: ${MMHCL_TASKS}/data/camvid/dusk/test/images
    test_labels: ${MMHCL_TASKS}/data/camvid/dusk/test/labels
    source_images: ${MMHCL_TASKS}/data/camvid/day/test/images
    source_labels: ${MMHCL_TASKS}/data/camvid/day/test/labels
    profile_images: ${MMHCL_TASKS}/data/camvid/day/train/images
    profile_labels: ${MMHCL_TASKS}/data/camvid/day/train/labels
  idd:
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: ${MMHCL_TASKS}/data/idd/adapt/images
    test_images: ${MMHCL_TASKS}/data/idd/test/images
    test_labels: ${MMHCL_TASKS}/data/idd/test/labels
    label_map: configs/label_maps/camvid_to_idd.yaml
    source_images: ${MMHCL_TASKS}/data/camvid/day/test/images
    source_labels: ${MMHCL_TASKS}/data/camvid/day/test/labels
    profile_images: ${MMHCL_TASKS}/data/camvid/day/train/images
    profile_labels: ${MMHCL_TASKS}/data/camvid/day/train/labels
  kitti:
    config: configs/_base_/models/camvid_day.py
    checkpoint: ${MMHCL_TASKS}/models/camvid_day.pth
    images: ${MMHCL_TASKS}/data/kitti/adapt/images
    test_images: ${MMHCL_TASKS}/data/kitti/test/images
    test_labels: ${MMHCL_TASKS}/data/kitti/test/labels
    source_images: ${MMHCL_TASKS}/data/camvid/day/test/images
    source_labels: ${MMHCL_TASKS}/data/camvid/day/test/labels
    profile_images: ${MMHCL_TASKS}/data/camvid/day/train/images
    profile_labels: ${MMHCL_TASKS}/data/camvid/day/train/labels
  chase:
    config: configs/_base_/models/hrf.py
    checkpoint: ${MMHCL_TASKS}/models/hrf.pth
    images: ${MMHCL_TASKS}/data/fundus/chase/adapt/images
    test_images: ${MMHCL_TASKS}/data/fundus/chase/test/images
    test_labels: ${MMHCL_TASKS}/data/fundus/chase/test/labels
    source_images: ${MMHCL_TASKS}/data/fundus/hrf/test/images
    source_labels: ${MMHCL_TASKS}/data/fundus/hrf/test/labels
    profile_images: ${MMHCL_TASKS}/data/fundus/hrf/train/images
    profile_labels: ${MMHCL_TASKS}/data/fundus/hrf/train/labels
  wbc:
    config: configs/_base_/models/wbc.py
    checkpoint: ${MMHCL_TASKS}/models/wbc.pth
    images: ${MMHCL_TASKS}/data/wbc/set2/adapt/images
    test_images: ${MMHCL_TASKS}/data/wbc/set2/test/images
    test_labels: ${MMHCL_TASKS}/data/wbc/set2/test/labels
    source_images: ${MMHCL_TASKS}/data/wbc/set1/test/images
    source_labels: ${MMHCL_TASKS}/data/wbc/set1/test/labels
    profile_images: ${MMHCL_TASKS}/data/wbc/set1/train/images
    profile_labels: ${MMHCL_TASKS}/data/wbc/set1/train/labels
  polyps:
    config: configs/_base_/models/kvasir.py
    checkpoint: ${MMHCL_TASKS}/models/kvasir.pth
    images: ${MMHCL_TASKS}/data/polyps/clinicdb/adapt/images
    test_images: ${MMHCL_TASKS}/data/polyps/clinicdb/test/images
    test_labels: ${MMHCL_TASKS}/data/polyps/clinicdb/test/labels
    source_images: ${MMHCL_TASKS}/data/polyps/kvasir/test/images
    source_labels: ${MMHCL_TASKS}/data/polyps/kvasir/test/labels
    profile_images: ${MMHCL_TASKS}/data/polyps/kvasir/train/images
    profile_labels: ${MMHCL_TASKS}/data/polyps/kvasir/train/labels
  cracks:
    config: configs/_base_/models/deepcrack.py
    checkpoint: ${MMHCL_TASKS}/models/deepcrack.pth
    images: ${MMHCL_TASKS}/data/cracks/cfd/adapt/images
    test_images: ${MMHCL_TASKS}/data/cracks/cfd/test/images
    test_labels: ${MMHCL_TASKS}/data/cracks/cfd/test/labels
    source_images: ${MMHCL_TASKS}/data/cracks/deepcrack/test/images
    source_labels: ${MMHCL_TASKS}/data/cracks/deepcrack/test/labels
    profile_images: ${MMHCL_TASKS}/data/cracks/deepcrack/train/images
    profile_labels: ${MMHCL_TASKS}/data/cracks/deepcrack/train/labels
  roads:
    config: configs/_base_/models/cil.py
    checkpoint: ${MMHCL_TASKS}/models/cil.pth
    images: ${MMHCL_TASKS}/data/roads/massachusetts/adapt/images
    test_images: ${MMHCL_TASKS}/data/roads/massachusetts/test/images
    test_labels: ${MMHCL_TASKS}/data/roads/massachusetts/test/labels
    source_images: ${MMHCL_TASKS}/data/roads/cil/test/images
    source_labels: ${MMHCL_TASKS}/data/roads/cil/test/labels
    profile_images: ${MMHCL_TASKS}/data/roads/cil/train/images
    profile_labels: ${MMHCL_TASKS}/data/roads/cil/train/labels
  plants:
    config: configs/_base_/models/carrot.py
    checkpoint: ${MMHCL_TASKS}/models/carrot.pth
    images: ${MMHCL_TASKS}/data/plants/cwfid/adapt/images
    test_images: ${MMHCL_TASKS}/data/plants/cwfid/test/images
    test_labels: ${MMHCL_TASKS}/data/plants/cwfid/test/labels
    source_images: ${MMHCL_TASKS}/data/plants/carrot/test/images
    source_labels: ${MMHCL_TASKS}/data/plants/carrot/test/labels
    profile_images: ${MMHCL_TASKS}/data/plants/carrot/train/images
    profile_labels: ${MMHCL_TASKS}/data/plants/carrot/train/labels
methods:
  default: {seeds: [0, 1, 2]}
  default with a profile: {method: default, profile: true}
  default without a prior: {method: default, prior: none}
  default that remembers: {method: default, remember: true}
  source: {}
  adabn: {}
  tent: {}
  self-training: {}
  mean-teacher: {}
  shot: {}
  hcid: {tasks: [dusk, idd, chase]}
  hccd: {tasks: [dusk, idd, chase]}
  hcl: {}
  hcl at rate 0:
    method: hcl
    tasks: [dusk, idd, chase]
    cfg_options: {optim_wrapper.optimizer.lr: 0.0}
  hcl-reference: {tasks: [dusk, idd, chase]}
  hcl-reference at rate 0:
    method: hcl-reference
    tasks: [dusk, idd, chase]
    iters: 1  # no step changes anything
    cfg_options: {optim_wrapper.optimizer.lr: 0.0}
