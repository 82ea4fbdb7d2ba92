"""A few windows of a folder, and the judges' beliefs about what they show."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmhcl.io.progress import track
from mmhcl.labels.label_space import NO_CLASS
from mmhcl.norms import evaluating
from mmhcl.seg.data.datasets import TargetImages
from mmhcl.seg.models.dense import DenseModel, same_draws
from mmhcl.teaching.evidence.features import Features, see_through
from mmhcl.teaching.evidence.screening import is_blank
from mmhcl.teaching.guidance.user_labels import UserLabels
from mmhcl.teaching.probes import fit_probe
from mmhcl.teaching.profile import Profile
from mmhcl.views import Mirror, TargetSample, Window

from .reading import GRID, Reading, at_grid, expected_areas

SAMPLE, MAX_LABELLED = 24, 48  # windows
VIEW_SCALE = 0.8
PROBE_PATCHES, DECAY, STEPS = 4096, 0.01, 15


def draw(names: Collection[str], count: int, seed: int) -> list[str]:
    """A seeded sample of images."""
    ordered = sorted(names)
    return [ordered[at] for at in np.random.default_rng(seed).permutation(len(ordered))[:count]]


def windows_of(targets: TargetImages, names: Sequence[str], count: int, seed: int) -> list[int]:
    """Up to ``count`` windows of these images, from each in turn."""
    numbers = {file.name: number for number, file in enumerate(targets.files)}
    rng, known = np.random.default_rng(seed), (numbers[name] for name in names if name in numbers)
    each = [rng.permutation(targets.windows_of(number)).tolist() for number in known]
    return [at for turn in itertools.zip_longest(*each) for at in turn if at is not None][:count]


class Labelled(NamedTuple):
    name: str  # of the image
    window: Window
    labels: Tensor  # (H, W), negative where unknown


class Look(NamedTuple):
    """A model's, at a window's points. Half precision bounds the memory of many classes."""

    classes: Tensor
    own: Tensor  # probabilities
    view: Tensor  # those on a smaller, mirrored view


@dataclass
class Survey:
    """Each model is judged by itself, so no other checkpoint's mistakes flatter or slight it."""

    windows: Sequence[Window]
    names: Sequence[str]  # of each one's image
    features: Features | None  # of these windows, and of the labelled ones
    members: Tensor | None = None  # (K, C), where several of a model's classes count as one
    labelled: Sequence[Labelled] = ()

    @classmethod
    def of(
        cls,
        sample: TargetSample,
        indices: Sequence[int],
        prior: dict | None,
        profile: Profile | None,
        labels: UserLabels | None = None,
    ) -> 'Survey | None':
        """None if all of these windows are blank."""
        # In order, the windows of one image share a decode.
        windows = [window for window in sample.windows(sorted(indices)) if not is_blank(window)]
        if not windows:
            return None
        name, labelled = sample.dataset.name, []
        if labels:
            turns = itertools.zip_longest(*labels.windows.values())
            painted = [at for turn in turns for at in turn if at is not None][:MAX_LABELLED]
            labelled = [
                Labelled(name(x.index), x, labels.read(x.index)) for x in sample.windows(painted)
            ]
        seen = [*windows, *(one.window for one in labelled)]
        features, _ = see_through(prior, seen, profile and profile.to(sample.device))
        members = labels.members if labels else None
        return cls(windows, [name(one.index) for one in windows], features, members, labelled)

    @property
    def basis(self) -> str:
        """The best of what judges."""
        return 'bare' if not self.features else 'profile' if self.features.profile else 'prior'

    @torch.no_grad()
    def read(self, model: DenseModel, mirror: Mirror | None, teaching: str | None) -> Reading:
        windows = {x.index: x for x in [*self.windows, *(one.window for one in self.labelled)]}
        with evaluating(model), same_draws(device := self.windows[0].image.device):
            seen = {at: _look(model, x, mirror) for at, x in track(windows.items(), 'Estimating')}
        probe = self._fit_probe(self.features, seen) if self.features else None
        count = len(next(iter(seen.values())).own)
        members = (torch.eye(count) if self.members is None else self.members).float().to(device)

        def judge(window: Window) -> tuple[Tensor, dict[str, Tensor], Tensor]:
            classes, own, view = seen[window.index]
            beliefs = self._beliefs(window, own.float(), view.float(), probe)
            valid = at_grid(window.valid[None], 'nearest-exact')[0]
            merged = {name: torch.tensordot(members, one, 1) for name, one in beliefs.items()}
            return members[:, classes], merged, valid * window.valid.numel() / valid.numel()

        maps, areas, backing = [], defaultdict(list), defaultdict(list)
        for window in self.windows:
            predicted, beliefs, pixels = judge(window)
            maps.append(seen[window.index].classes.masked_fill(pixels == 0, NO_CLASS).cpu().numpy())
            for name, belief in beliefs.items():
                areas[name].append(expected_areas(predicted, belief, pixels))
                backing[name].append((predicted * belief).sum(0).cpu().numpy())
        checked: dict[str, dict] = defaultdict(lambda: defaultdict(int))
        for image, window, labels in self.labelled:
            predicted, beliefs, pixels = judge(window)
            true = at_grid(labels[None], 'nearest-exact').to(device)
            beliefs['labels'] = true == torch.arange(len(members), device=device)[:, None, None]
            for name, belief in beliefs.items():
                checked[name][image] += expected_areas(predicted, belief, pixels * (true[0] >= 0))
        by_image = _stacked({name: list(one.values()) for name, one in checked.items()})
        return Reading(
            self.names, np.stack(maps), _stacked(areas), _stacked(backing), teaching, by_image
        )

    def _fit_probe(self, features: Features, seen: Mapping[int, Look]) -> tuple[Tensor, Tensor]:
        """The model's answers, as far as the prior's features bear them out."""
        inputs, targets = [], []
        for window in self.windows:
            patches, (_, own, view) = features.of(window), seen[window.index]
            maps = torch.cat([(own.float() + view) / 2, at_grid(window.valid[None])])
            pooled = F.adaptive_avg_pool2d(maps, (patches.shape[1], patches.shape[2])).flatten(1)
            is_valid = pooled[-1] >= pooled[-1].max() / 2
            inputs.append(patches.flatten(1).T[is_valid])
            targets.append(pooled[:-1].T[is_valid])
        some = slice(None, None, max(sum(map(len, inputs)) // PROBE_PATCHES, 1))
        with torch.enable_grad():
            return fit_probe(torch.cat(inputs)[some], torch.cat(targets)[some], DECAY, STEPS)

    def _beliefs(
        self, window: Window, own: Tensor, view: Tensor, probe: tuple[Tensor, Tensor] | None
    ) -> dict[str, Tensor]:
        beliefs = dict(own=own, view=view)
        if self.features and probe:
            logits = F.conv2d(self.features.of(window)[None], probe[0][..., None, None], probe[1])
            beliefs['probe'] = at_grid(logits[0]).softmax(0)
        if self.features and self.features.profile:
            beliefs['profile'] = at_grid(self.features.profile_logits(window)).softmax(0)
            for name, one in dict(joint=(own + view) / 2, glance=own).items():
                beliefs[name] = self.features.advise(window, one[None])[0]
        return beliefs


def _look(model: DenseModel, window: Window, mirror: Mirror | None) -> Look:
    images = window.image[None].float()
    own = model.resize(model.infer(images), GRID)
    view = model.resize(model.infer(images, VIEW_SCALE, flip=bool(mirror)), GRID)
    view = mirror.swap_scores(view) if mirror else view
    return Look(model.decide(own)[0], *(x[0].softmax(0).nan_to_num().half() for x in (own, view)))


def _stacked(lists: Mapping[str, list]) -> dict[str, np.ndarray]:
    return {name: np.stack(each) for name, each in lists.items()}
