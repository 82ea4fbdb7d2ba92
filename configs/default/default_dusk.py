_base_ = ['../_base_/tasks/dusk.py']

from mmhcl.recipes import recipe_config

model, custom_hooks, optim_wrapper, param_scheduler, train_cfg = recipe_config('default')

# What `mmhcl adapt` chooses for this model and these images.
model['view'] = dict(crop_size=(180, 240), scale_range=(1.0, 1.2))  # whole images
train_dataloader = dict(batch_size=2)
custom_hooks[0]['view'] = dict(crop_size=(160, 160), scale_range=(0.9, 1.6))
optim_wrapper['optimizer']['lr'] = 6.1e-4
