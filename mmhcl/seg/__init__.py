"""All that knows mmseg. Importing it registers mmhcl's segmentation classes."""

from mmhcl.compat import patch_stack

patch_stack()
