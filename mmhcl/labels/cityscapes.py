"""Cityscapes' two numberings: train ids, which models predict, and its files' label ids."""

#: The label id of each train id.
LABEL_IDS = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)

#: How the name of a file that holds label ids ends, before its extension.
LABEL_IDS_ENDING = '_labelIds'
