_base_ = ['../_base_/tasks/chase.py']

from mmhcl.recipes import recipe_config

model, custom_hooks, optim_wrapper, param_scheduler, train_cfg = recipe_config('default')

# What `mmhcl adapt` chooses for this model and these images.
custom_hooks[0]['view'] = dict(crop_size=(96, 96), scale_range=(0.8, 1.25))
optim_wrapper['optimizer']['lr'] = 2.3e-4
