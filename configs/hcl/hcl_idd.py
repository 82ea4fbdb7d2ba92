_base_ = ['../_base_/tasks/idd.py']

from mmhcl.recipes import recipe_config

model, custom_hooks, optim_wrapper, param_scheduler, train_cfg = recipe_config('hcl')
