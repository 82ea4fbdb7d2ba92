# The default's choice and repair of labels, with each part removed where it should matter.
tasks:
  wbc:
    config: configs/_base_/models/wbc.py
    checkpoint: ${MMHCL_TASKS}/models/wbc.pth
    images: ${MMHCL_TASKS}/data/wbc/set2/adapt/images
    test_images: ${MMHCL_TASKS}/data/wbc/set2/test/images
    test_labels: ${MMHCL_TASKS}/data/wbc/set2/test/labels
methods:
  source: {}
  default: {}
  no burden of proof:
    method: default
    cfg_options: {custom_hooks.TeacherHook.rule.type: SupportRule}
  no refinement:  # the safe course still runs, on labels that the probe leaves as they are
    method: default
    cfg_options: {custom_hooks.TeacherHook.refiner: {type: ProbeRefiner, strength: 0.0}}
  no class balance:
    method: default
    cfg_options: {custom_hooks.TeacherHook.balance: 0.0}
  no Dice:
    method: default
    cfg_options: {model.method.dice: null}
