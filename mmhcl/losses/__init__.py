"""Losses on plain tensors. HCL's two take one row for each place."""

from .class_dice import ClassDiceLoss
from .his_nce import HisNCELoss
from .his_st import HisSTLoss
from .reliability import EntropyReliability, UniformReliability

__all__ = ['ClassDiceLoss', 'EntropyReliability', 'HisNCELoss', 'HisSTLoss', 'UniformReliability']
