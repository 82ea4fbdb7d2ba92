"""The labels that a user has made of a few target images."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mmhcl.labels.label_space import NO_CLASS, LabelSpace
from mmhcl.teaching.supervision import Supervision, compress, decompress


@dataclass(frozen=True)
class UserLabels:
    """They speak of the classes of ``space``, each of which may stand for several of a model's."""

    windows: Mapping[str, Sequence[int]]  # those with a painted pixel, by their image's name
    read: Callable[[int], Tensor]  # a window's (H, W) classes; NO_CLASS where it is unpainted
    space: LabelSpace
    fingerprint: str  # of what they say
    share: float  # the least part of the training crops that they get
    keep_suspects: bool = False
    known: Collection[str] = ()  # images whose labels the source has been trained on
    drafts: Sequence[str] = ()  # images whose labels are left out, as a model's untouched drafts
    new: Sequence[str] = ()  # the model's last classes, if only these labels can teach them

    @property
    def members(self) -> Tensor:
        """(K, C): which of the model's classes count as each class of the labels."""
        return torch.arange(len(self.space.names))[:, None] == torch.tensor(self.space.from_model)

    @property
    def new_labels(self) -> Sequence[int]:
        """The class of the labels that stands for each ``new`` one."""
        return self.space.from_model[len(self.space.from_model) - len(self.new) :]

    def paint(self, supervision: Supervision, windows: Sequence[int]) -> Supervision:
        """With these windows' labels over the teachers', and drawn often enough for ``share``."""
        windows = [index for index in windows if index in supervision.maps]
        painted = {index: self._painted(supervision, index) for index in windows}
        draws = self.share / (1 - self.share) * (len(supervision.maps) - len(windows))
        repeats = {index: max(round(draws / len(windows)), 1) for index in windows}
        return replace(supervision, maps={**supervision.maps, **painted}, repeats=repeats)

    def _painted(self, supervision: Supervision, index: int) -> Tensor:
        """Where several classes would fit a label, the teachers' stays, or else the commonest."""
        labels, members = self.read(index), self.members
        classes = decompress(supervision.maps[index], labels.shape).long()
        is_wrong = (labels != NO_CLASS) & members.any(1)[labels] & ~members[labels, classes]
        commonest = (members * (1 + supervision.shares.cpu())).argmax(1)
        return compress(torch.where(is_wrong, commonest[labels], classes))
