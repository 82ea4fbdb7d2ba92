"""What a user's labels show, as plain values."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

from .holdout import NOISE, Estimate

WEAK = 30.0  # IoU of a new class


@dataclass(frozen=True)
class Advice:
    """What a user's labels show, when they put a plan that was made without them to the test."""

    fingerprint: str
    images: Sequence[str]  # whose labels are used
    suspects: Mapping[str, str]  # what seems wrong with a label, by its image
    estimate: Estimate | None = None  # None if no label can be used
    teacher: int | None = None  # a candidate that beats the plan's teachers
    drafts: Sequence[str] = ()  # images whose labels are a model's own, and left out
    #: The held-out IoU of each class that the source lacks, where it can be measured.
    new_classes: Mapping[str, float | None] = field(default_factory=dict)

    @property
    def record(self) -> dict:
        facts = dict(fingerprint=self.fingerprint, images=self.images, suspects=self.suspects)
        facts |= dict(drafts=self.drafts) if self.drafts else {}
        facts |= dict(new_classes=self.new_classes) if self.new_classes else {}
        facts |= asdict(self.estimate) if self.estimate else {}
        return {key: value for key, value in facts.items() if key != 'by_class'}

    @property
    def of_new_classes(self) -> tuple[list[str], list[str]]:
        """What a user is told of them, and what is to be doubted."""
        remarks, doubts = [], []
        for name, score in self.new_classes.items():
            if score is None:
                doubts.append(f'Nothing tested the new class {name}. Label more images in full.')
                continue
            remarks.append(f'Held out, the teachers find the new class {name} at {score:.0f} IoU.')
            if score < WEAK:
                doubts.append(f'The new class {name} is hard to tell. Label more images of it.')
        scores = self.estimate.scores if self.estimate and self.new_classes else {}
        if scores and scores['corrected'] < max(scores.values()) - NOISE:
            doubts.append('On your labels, the new classes cost the others more than they gain.')
        return remarks, doubts
