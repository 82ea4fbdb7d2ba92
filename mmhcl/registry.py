"""mmhcl's own registry. Losses, hooks and other parts go in mmengine's root ones."""

from mmengine.registry import Registry

METHODS = Registry('adaptation method', scope='mmhcl')
