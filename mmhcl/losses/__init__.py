"""HCL's losses, on flat tensors with one row for each place."""

from .his_nce import HisNCELoss
from .his_st import HisSTLoss
from .reliability import EntropyReliability, UniformReliability

__all__ = ['EntropyReliability', 'HisNCELoss', 'HisSTLoss', 'UniformReliability']
